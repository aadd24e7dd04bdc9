"""Tools for testing an app without a broker."""
