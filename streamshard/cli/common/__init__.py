"""What every command stands on: options, settings, logs, output and exit codes."""
