"""The commands that send to entities and read their state."""
