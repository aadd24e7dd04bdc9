"""One processor: the loop that polls, commits, restores and hands off, and the process around it."""
