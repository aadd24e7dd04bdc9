"""What a shard stores, and what it keeps in memory."""
