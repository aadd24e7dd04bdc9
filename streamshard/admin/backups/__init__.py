"""One consistent copy of an app in a file, and a new app from it."""
