"""Values that other programs write and read. Fields that we do not know are ignored."""
