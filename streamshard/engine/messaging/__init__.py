"""Messages on their way into a shard, and out of it."""
