"""The loop of one region, and the process around it."""
