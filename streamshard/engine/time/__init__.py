"""A shard's clock and its timers."""
