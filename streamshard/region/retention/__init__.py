"""Deleting the input and the dead letters that are done with."""
