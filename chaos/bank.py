"""The simulator's bank, with two shards for each of three regions."""

from simulator.bank import app

app.shards = 6

__all__ = ["app"]
