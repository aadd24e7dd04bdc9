"""Batches, and the transactions that commit them."""
