"""Kafka in memory, for tests and the simulator. One contract suite holds it to the real broker.

It has no randomness and no threads of its own, and reads only the clock that it is given.
"""

from streamshard.kafka.memory.cluster import MemoryCluster, named
from streamshard.kafka.memory.connection import Connection
from streamshard.kafka.memory.log import Record
from streamshard.kafka.memory.process import Crashed, Phase
from streamshard.kafka.memory.transactions import Commit, Marker

__all__ = ["Commit", "Connection", "Crashed", "Marker", "MemoryCluster", "Phase", "Record", "named"]
