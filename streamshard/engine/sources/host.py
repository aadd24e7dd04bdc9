"""Runs `@app.source` functions on records of other programs' topics."""

import logging
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from streamshard.engine.environment import USER_ERRORS
from streamshard.engine.messaging import intake, sending
from streamshard.engine.site import Site
from streamshard.errors import InvalidValue, TryLater
from streamshard.model.call import Call
from streamshard.model.context import UserHeaders
from streamshard.model.durations import Duration, due_ms, to_datetime
from streamshard.model.source import Record, RecordParts
from streamshard.wire import failures, options
from streamshard.wire.limits import OPERATION_OUTPUT_BYTES, too_large
from streamshard.wire.messages import Failure
from streamshard.wire.options import LATEST_MS, Options
from streamshard.wire.records import Headers, Incoming, Outgoing, headers_of
from streamshard.wire.stored import Envelope

log = logging.getLogger("streamshard.engine")

_STALL_MS = 1_000


class _Context:
    def __init__(self, site: Site, key: bytes | None, timestamp_ms: int, trace: Headers | None) -> None:
        self.records: list[Outgoing] = []
        self._site = site
        self._key = key
        self._timestamp_ms = timestamp_ms
        self._trace = trace
        self._size = 0

    @property
    def now(self) -> datetime:
        return to_datetime(self._site.now_ms)

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
    ) -> None:
        at_ms = due_ms(self._site.now_ms, delay, at)
        chosen = Options(id=id, at_ms=at_ms, timestamp_ms=self._timestamp_ms, trace=self._trace)
        self._add(sending.message_for(self._site.env, call, chosen))

    def emit(
        self, topic: str, value: Any, *, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        self._add(
            sending.output_for(self._site.env, topic, value, self._key if key is None else key, headers)
        )

    def _add(self, record: Outgoing) -> None:
        self._size += len(record[1] or b"") + 100
        if self._size > OPERATION_OUTPUT_BYTES:
            raise too_large("What the source sent for one record", self._size, OPERATION_OUTPUT_BYTES)
        self.records.append(record)


class SourceHost:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._has_warned = False

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        site = self._site
        for index, record in enumerate(records):
            try:
                self._route(record, intake.envelope_of(topic, partition, record))
            except TryLater as error:
                site.stalled[topic] = site.wall_ms + _STALL_MS
                if not self._has_warned:
                    log.warning("Shard %d waits to read %s: %s", site.number, topic, error)
                self._has_warned = True
                return index
            self._has_warned = False
            if site.env.budget.halt:
                return index + 1
        return len(records)

    def _route(self, record: Incoming, envelope: Envelope) -> None:
        site, key = self._site, record.key()
        failure = site.verdict or (intake.UNREADABLE_HEADERS if headers_of(record) is None else None)
        if envelope.topic == site.env.topics.redriven:
            try:
                _restore_origin(envelope)
            except InvalidValue as error:
                failure = failures.capture(error, with_traceback=False)
        source = site.env.app.sources.get(envelope.topic)
        if source is not None and source.role != site.env.settings.role:
            return
        if failure is None:
            missing = Failure("InvalidData", f"{site.env.app.name} has no source for {envelope.topic}.")
            failure = missing if source is None else self._run(key, envelope)
        if failure is not None:
            site.outbox.dead_letter(key, envelope, failure)

    def _run(self, key: bytes | None, envelope: Envelope) -> Failure | None:
        site, env = self._site, self._site.env
        trace = options.trace_context(envelope.headers) if envelope.headers else None
        timestamp_ms = min(max(envelope.timestamp_ms, 0), LATEST_MS)
        context = _Context(site, key, timestamp_ms, trace)
        parts = RecordParts(key, envelope.value, envelope.headers, envelope.offset, envelope.timestamp_ms)
        record = Record(parts, envelope.topic, envelope.partition, env.registry, site.now_ms)
        try:
            env.app.sources[envelope.topic].handler(context, record)
        except USER_ERRORS as error:
            return failures.capture(error)
        for outgoing in context.records:
            site.outbox.add(outgoing)
        return None


def _restore_origin(envelope: Envelope) -> None:
    """Makes a redriven record look as it did on its own topic."""
    found = dict(envelope.headers)
    try:
        topic, partition, offset = (found.get(options.SOURCE) or b"").decode().split(":")
        position = int(partition), int(offset), int(found.get(options.TIMESTAMP) or envelope.timestamp_ms)
    except ValueError:
        raise InvalidValue(f"The header {options.SOURCE} must be topic:partition:offset.") from None
    envelope.topic = topic
    envelope.partition, envelope.offset, envelope.timestamp_ms = position
    ours = (options.SOURCE, options.REDRIVE, options.TIMESTAMP)
    envelope.headers = [header for header in envelope.headers if header[0] not in ours]
