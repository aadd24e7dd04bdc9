"""The commands that run a server: `run`, `dev`, `proxy` and `broker`."""
