"""The commands that inspect and administer an app."""
