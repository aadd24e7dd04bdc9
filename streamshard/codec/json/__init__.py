"""Shapes as JSON."""
