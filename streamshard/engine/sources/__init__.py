"""Other programs' topics, as a shard's input."""
