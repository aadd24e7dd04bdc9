"""A message from a source or an entity to an entity, which its region may hand over with no trip to Kafka.

Whether it does can differ on a rerun, so such a message takes its id from its cause and not from a position.
"""

import hashlib
import zlib

import msgspec

from streamshard.wire.options import DERIVED_ID, Options, parse_options
from streamshard.wire.records import Outgoing, Partition

_LONGEST_CAUSE = 120


class Signal(msgspec.Struct, gc=False):
    target: Partition
    key: bytes
    value: bytes
    options: Options
    cause: str
    """The id of the message whose code sent it."""
    number: int
    """Among the signals of that code."""

    @property
    def id(self) -> str:
        """Code that sends something else on a rerun gives it another id."""
        if self.options.derived_id is not None:
            return self.options.derived_id
        cause = self.cause
        if len(cause) > _LONGEST_CAUSE:
            cause = hashlib.blake2b(cause.encode(), digest_size=16).hexdigest()
        return f"{cause}/{self.number}.{zlib.crc32(self.value, zlib.crc32(self.key)):x}"

    def record(self, format: int) -> Outgoing:
        headers = self.options.headers()
        if format >= 2 and self.options.derived_id is None:
            headers = [*(headers or ()), (DERIVED_ID, self.id.encode())]
        return self.target[0], self.value, self.key, self.target[1], headers


def signal_of(record: Outgoing, cause: str) -> Signal:
    """For one that was stored. `cause` counts only if it has no id yet."""
    topic, value, key, partition, headers = record
    return Signal((topic, partition), key or b"", value or b"", parse_options(headers or []), cause, 0)
