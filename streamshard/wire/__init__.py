"""What travels through Kafka and rests there: topic names, headers, keys and the engine's records."""
