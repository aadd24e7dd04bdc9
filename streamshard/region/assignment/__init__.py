"""Which shards a region hosts: fencing, handoff and the coordinator log."""
