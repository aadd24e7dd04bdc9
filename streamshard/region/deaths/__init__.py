"""Evidence of what users' code was doing when a process died. `engine/probation.py` weighs it."""
