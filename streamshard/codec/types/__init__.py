"""Type hints as shapes, and the values that each shape accepts."""
