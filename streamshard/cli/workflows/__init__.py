"""The commands for workflows and their locks."""
