"""Workflows: coroutines that are driven by hand, and whose every waking is journaled.

`machine` and what it imports run users' code, and touch no store. `host` and the rest decide what to tell
a machine, and carry out what it asks for.
"""
