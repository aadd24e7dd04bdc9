"""Kafka in memory, for tests and the simulator. One contract suite holds it to the real broker.

It has no randomness and no threads of its own, and reads only the clock that it is given.
"""

from streamshard.testing.kafka.cluster import MemoryCluster
from streamshard.testing.kafka.connection import Connection
from streamshard.testing.kafka.log import Record
from streamshard.testing.kafka.process import Crashed, Phase
from streamshard.testing.kafka.transactions import Commit, Marker

__all__ = ["Commit", "Connection", "Crashed", "Marker", "MemoryCluster", "Phase", "Record"]
