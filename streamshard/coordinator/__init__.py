"""The coordinator log: its events, and the pure fold that turns them into the cluster's state."""
