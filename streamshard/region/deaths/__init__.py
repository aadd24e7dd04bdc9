"""Evidence of what users' code was doing when a process died. `engine/crash_watch.py` weighs it."""
