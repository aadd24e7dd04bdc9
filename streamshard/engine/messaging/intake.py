"""The checks that every record of one input passes on its way to an entity, a workflow or a source."""

from streamshard.engine.environment import Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.time.clock import ShardClock
from streamshard.errors import InvalidValue
from streamshard.wire import failures
from streamshard.wire.ids import partition_prefix
from streamshard.wire.limits import INPUT_BYTES, KEY_BYTES, decode_text, record_size, too_large
from streamshard.wire.messages import Failure
from streamshard.wire.options import DERIVED_ID, NO_OPTIONS, Options, parse_options, reply_options
from streamshard.wire.records import UNREADABLE_HEADER, Headers, Incoming, headers_of
from streamshard.wire.stored import Envelope

SURELY_SMALL = INPUT_BYTES // 8
"""Neither a value nor headers of this length need their size worked out exactly."""

UNREADABLE_HEADERS = Failure("InvalidData", "The name of one of the record's headers is not UTF-8.")


class Misplaced(Exception):
    """The key belongs to another shard."""

    def __init__(self, partition: int) -> None:
        self.partition = partition


UNFIT = (InvalidValue, Misplaced, *UNREADABLE_HEADER)
"""What the checks raise for a record that `turn_away` must deal with."""


class Intake:
    def __init__(
        self, env: Environment, clock: ShardClock, outbox: Outbox, topic: str, partition: int
    ) -> None:
        self.topic = topic
        self.partition = partition
        self.id_prefix = partition_prefix(env.incarnation, topic, partition)
        self._env = env
        self._clock = clock
        self._outbox = outbox

    def name_of(self, key: bytes | None) -> str:
        name, env = decode_text(key, "The key", KEY_BYTES), self._env
        if (partition := env.partition_for(name, env.app.shards)) != self.partition:
            raise Misplaced(partition)
        return name

    def options_of(self, key: bytes | None, value: bytes | None, headers: Headers | None) -> Options:
        """May raise `TryLater` too."""
        length = len(value) if value else 0
        for name, content in headers or ():
            length += len(name) + (len(content) if content else 0) + 8
        if length > SURELY_SMALL and (size := record_size(key, value, headers)) > INPUT_BYTES:
            raise too_large("The record", size, INPUT_BYTES)
        if not headers:
            return NO_OPTIONS
        options = parse_options(headers)
        if options.reply is not None or options.caller is not None:
            self._outbox.check_reply(options)
        return options

    def admit(self, record: Incoming) -> tuple[bytes, Envelope, Options] | None:
        """All the checks at once. None if the record was forwarded, refused or made a dead letter."""
        key = record.key()
        try:
            self.name_of(key)
            options = self.options_of(key, record.value(), record.headers())
        except UNFIT as error:
            self.turn_away(record, error)
            return None
        return key or b"", self.envelope_of(record, options), options

    def turn_away(self, record: Incoming, error: Exception) -> None:
        key, envelope, outbox = record.key(), self.envelope_of(record), self._outbox
        if headers_of(record) is None:
            outbox.dead_letter(key, envelope, UNREADABLE_HEADERS)
            return
        try:
            self.name_of(key)
        except Misplaced as misplaced:
            try:
                return outbox.forward(key or b"", envelope, misplaced.partition)
            except InvalidValue as too_large_to_forward:
                error = too_large_to_forward
        except InvalidValue as bad_key:
            # Even a call leaves a dead letter, since no entity's status could show it.
            outbox.dead_letter(key, envelope, _failure(bad_key))
            self._refuse_caller(envelope, bad_key)
            return
        if not self._refuse_caller(envelope, error):
            outbox.dead_letter(key, envelope, _failure(error))

    def id_of(self, origin: Incoming | Signal | Envelope, options: Options) -> str:
        """The same on a rerun, and never used for another message."""
        if isinstance(origin, Signal | Envelope):
            return origin.id
        if (caller := options.caller) is not None:
            # A workflow's call may reach its entity with no offset.
            return f"{self._env.app.name}.{caller.workflow}:{caller.id}:{caller.run}:{caller.step}"
        return options.derived_id or f"{self.id_prefix}{origin.offset()}"

    def time_of(self, record: Incoming) -> int:
        """A record with no timestamp has the time at which it is read."""
        timestamp_ms = record.timestamp()[1]
        return timestamp_ms if timestamp_ms >= 0 else self._clock.wall_ms

    def envelope_of(self, origin: Incoming | Signal, options: Options = NO_OPTIONS) -> Envelope:
        value: bytes | None
        if isinstance(origin, Signal):
            offset, timestamp_ms = -1, self._clock.wall_ms
            value, headers = origin.value, origin.options.headers()
        else:
            offset, timestamp_ms = origin.offset(), self.time_of(origin)
            value, headers = origin.value(), headers_of(origin)
        if headers and options.derived_id is not None:
            headers = [header for header in headers if header[0] != DERIVED_ID]
        message_id = self.id_of(origin, options)
        return Envelope(message_id, self.topic, self.partition, offset, timestamp_ms, value, headers or [])

    def _refuse_caller(self, envelope: Envelope, error: Exception) -> bool:
        options = reply_options(envelope.headers)
        try:
            self._outbox.check_reply(options)
        except InvalidValue:
            return False
        self._outbox.refuse(options, _failure(error))
        return options.is_call


def _failure(error: Exception) -> Failure:
    return failures.capture(error, with_traceback=False)
