"""Giving an app's records to other shards, for a restore and for a reshard."""
