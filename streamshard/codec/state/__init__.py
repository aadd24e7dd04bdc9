"""An entity's state: in memory while operations change it, and as stored."""
