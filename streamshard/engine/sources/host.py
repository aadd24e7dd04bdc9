"""Runs `@app.source` functions on records of other programs' topics."""

import logging
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from streamshard.engine.crash_watch import postpone
from streamshard.engine.environment import TRY_LATER_MS, USER_ERRORS, Environment
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.messaging.intake import UNREADABLE_HEADERS, Intake
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.messaging.sending import Sender
from streamshard.engine.sources import timing
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.shard_time import ShardTime
from streamshard.errors import InvalidValue, TryLater
from streamshard.model.call import Call
from streamshard.model.durations import Duration, due_ms, to_datetime
from streamshard.model.signature import refuse_unrun
from streamshard.model.source import Record, RecordParts
from streamshard.model.source_type import Handler, Source
from streamshard.model.user_context import run_isolated
from streamshard.wire import failures, options
from streamshard.wire.event_time import SOURCES
from streamshard.wire.messages import Failure
from streamshard.wire.options import LATEST_MS, NO_OPTIONS, Options
from streamshard.wire.records import UNREADABLE_HEADER, Incoming, headers_of

log = logging.getLogger("streamshard.engine")


class _Context(Sender):
    __slots__ = ("_clock", "cause", "options", "record")

    record: Record

    def __init__(self, env: Environment, clock: ShardClock) -> None:
        super().__init__(env)
        self.cause = ""
        self.options = NO_OPTIONS
        """What its sends carry on from the record in hand."""
        self._clock = clock

    @property
    def now(self) -> datetime:
        return to_datetime(self._clock.now_ms)

    def send(
        self,
        call: Call[Any],
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
    ) -> None:
        chosen = self.options
        if not (id is None and delay is None and at is None):
            at_ms = None if delay is None and at is None else due_ms(self._clock.delays_from_ms, delay, at)
            event = chosen.event if at_ms is None else None
            chosen = Options(id, at_ms, None, None, chosen.timestamp_ms, False, chosen.trace, None, event)
        self._send(call, chosen, self.cause)


class SourceHost:
    def __init__(
        self, env: Environment, clock: ShardClock, inbox: Inbox, outbox: Outbox, time: ShardTime | None
    ) -> None:
        self._time = time
        self._env = env
        self._clock = clock
        self._inbox = inbox
        self._outbox = outbox
        self._context = _Context(env, clock)
        self._has_warned = False
        self._taken = 0

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        intake, source = self._intake(topic, partition), self._env.app.sources.get(topic)
        self._taken = 0
        try:
            if source is not None:
                self._take(source, intake, records, None)
            else:
                self._redrive(intake, records[0], None)
                self._taken = 1
        except TryLater as error:
            self._inbox.stalled[topic] = self._clock.wall_ms + TRY_LATER_MS
            if self._taken or not self._has_warned:
                log.warning("Shard %d waits to read %s: %s", self._outbox.shard, topic, error)
            self._has_warned = True
        else:
            self._has_warned = False
        return self._taken

    def fail_unrun(self, topic: str, partition: int, record: Incoming, fail_with: Failure) -> bool:
        intake = self._intake(topic, partition)
        if topic in self._env.app.sources:
            self._fail(intake, record, fail_with)
        else:
            self._redrive(intake, record, fail_with)
        return True

    def _take(self, source: Source, intake: Intake, records: Sequence[Incoming], cause: str | None) -> None:
        """Only a record that was redriven has a `cause`."""
        env, time, partition = self._env, self._time, (intake.topic, intake.partition)
        if source.timing is None or time is None:
            run_isolated(
                env.user_context, partial(self._run, timing.typed(env, source), intake, iter(records), cause)
            )
            return
        if env.format < 2:
            raise TryLater("A timed source is read once every region runs this release.")
        own = None if cause else time.partitions.times[partition]
        handler = timing.timed(
            env, self._clock, source, source.timing, partition[1], own, time.watermark_ms(SOURCES)
        )
        try:
            run_isolated(env.user_context, partial(self._run, handler, intake, iter(records), cause))
        finally:
            if own is not None:
                time.took(partition, self._taken)

    def _run(
        self,
        handler: Handler,
        intake: Intake,
        records: Iterator[Incoming],
        cause: str | None,
        variables: object,
        unchanged: object,
    ) -> bool:
        """A loop for `run_isolated`. Without a `cause`, each record's position is that of its sends."""
        context, publish, budget = self._context, self._outbox.publish, self._env.budget
        topic, partition, prefix, registry = (
            intake.topic,
            intake.partition,
            intake.id_prefix,
            self._env.registry,
        )
        if self._env.is_postponing:
            postpone()
        last_stamp, last_trace, timestamp_ms, writes = None, None, 0, context.writes
        for raw in records:
            try:
                trace = options.trace_context(headers) if (headers := raw.headers()) else None
            except UNREADABLE_HEADER:
                self._fail(intake, raw, UNREADABLE_HEADERS)
            else:
                if (stamp := raw.timestamp()[1]) != last_stamp or trace is not last_trace:
                    last_stamp, last_trace, timestamp_ms = stamp, trace, min(intake.time_of(raw), LATEST_MS)
                    context.options = Options(None, None, None, None, timestamp_ms, False, trace)
                context.key_bytes, context.cause = raw.key(), cause or f"{prefix}{raw.offset()}"
                try:
                    context.record = record = Record(raw, topic, partition, registry, timestamp_ms)
                    if (result := handler(context, record)) is not None:
                        refuse_unrun(result, f"The source of {topic}")
                except (*USER_ERRORS, TryLater) as error:
                    writes.clear()
                    if isinstance(error, TryLater):
                        raise
                    self._fail(intake, raw, failures.capture(error))
                else:
                    publish(writes)
            self._taken += 1
            if budget.halt or variables != unchanged:
                return not budget.halt
        return False

    def _redrive(self, intake: Intake, record: Incoming, fail_with: Failure | None) -> None:
        """Every role reads the records that were sent again, and takes those of its own sources."""
        app, cause = self._env.app, f"{intake.id_prefix}{record.offset()}"
        if headers_of(record) is None:
            return self._fail(intake, record, UNREADABLE_HEADERS)
        try:
            topic, partition, original = _original(record)
        except InvalidValue as error:
            return self._fail(intake, record, failures.capture(error, with_traceback=False))
        source, intake = app.sources.get(topic), self._intake(topic, partition)
        if source is None:
            self._fail(intake, original, Failure("InvalidData", f"{app.name} has no source for {topic}."))
        elif source.role == self._env.settings.role and fail_with is not None:
            self._fail(intake, original, fail_with)
        elif source.role == self._env.settings.role:
            self._take(source, intake, [original], cause)

    def _fail(self, intake: Intake, record: Incoming, failure: Failure) -> None:
        self._outbox.dead_letter(record.key(), intake.envelope_of(record), failure)

    def _intake(self, topic: str, partition: int) -> Intake:
        return Intake(self._env, self._clock, self._outbox, topic, partition)


def _original(record: Incoming) -> tuple[str, int, Incoming]:
    """A record that was sent again, as it looked on its own topic and partition."""
    headers = record.headers() or []
    found, ours = dict(headers), (options.SOURCE, options.REDRIVE, options.TIMESTAMP)
    try:
        topic, partition, offset = (found.get(options.SOURCE) or b"").decode().split(":")
        timestamp_ms = int(found.get(options.TIMESTAMP) or record.timestamp()[1])
        own = [header for header in headers if header[0] not in ours]
        return (
            topic,
            int(partition),
            RecordParts(record.key(), record.value(), own, int(offset), timestamp_ms),
        )
    except ValueError:
        raise InvalidValue(f"The header {options.SOURCE} must be topic:partition:offset.") from None
