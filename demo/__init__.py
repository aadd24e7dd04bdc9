"""`make demo`: a year of flights, through Kafka, into one durable entity for each aircraft."""
