"""Apache Kafka's own broker, run on loopback for development and tests."""

from streamshard.devbroker.broker import Broker
from streamshard.devbroker.cluster import BrokerCluster
from streamshard.devbroker.jars import KAFKA_VERSION, classpath
from streamshard.devbroker.java import java_problem
from streamshard.devbroker.ports import free_port

__all__ = ["KAFKA_VERSION", "Broker", "BrokerCluster", "classpath", "free_port", "java_problem"]
