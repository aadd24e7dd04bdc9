"""Loading people's files: one message a row, checked first and sent exactly once."""
