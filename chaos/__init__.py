"""Runs the simulator's bank on real brokers and real regions, under real faults, with the same checkers."""
