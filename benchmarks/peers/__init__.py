"""The other contenders: their programs, and how each is installed and started."""
