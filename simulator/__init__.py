"""Runs the production region code on the in-memory Kafka and a virtual clock, under seeded faults."""
