"""The Kafka protocols on confluent-kafka and librdkafka."""
