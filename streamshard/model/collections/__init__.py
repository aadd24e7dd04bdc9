"""`Map` and `Log`: fields whose items are stored one by one. `wire/items.py` has their stored form."""
