"""A shard as a state machine.

Nothing here does I/O or reads a clock. A shard is given records and the time, reads through the
interfaces in `environment`, and returns `Effects` for the region to commit.
"""
