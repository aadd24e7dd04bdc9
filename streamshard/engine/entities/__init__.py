"""The entities of one type in one shard. `host` takes their messages, and the rest serve it."""
