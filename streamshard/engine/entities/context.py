"""`self.ctx`. It only collects what an operation asks for; the dispatcher applies it or drops it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, cast

from streamshard.codec.json.text import dump_object
from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.environment import BATCH_BYTES, RECORD_OVERHEAD_BYTES, BatchBudget
from streamshard.engine.messaging import intake, sending
from streamshard.engine.site import Site
from streamshard.errors import InvalidValue, StreamshardError
from streamshard.model.call import Call
from streamshard.model.context import Message, UserHeaders
from streamshard.model.durations import Duration, due_ms, duration_ms, to_datetime
from streamshard.wire.limits import (
    KEY_BYTES,
    NAME_BYTES,
    OPERATION_OUTPUT_BYTES,
    RECORD_BYTES,
    encode_text,
    too_large,
)
from streamshard.wire.options import LATEST_MS, Options
from streamshard.wire.records import BY_KEY, Incoming, Outgoing
from streamshard.wire.stored import NamedTimer, TimerChange

_SURELY_FITS = RECORD_BYTES - KEY_BYTES


@dataclass(slots=True)
class Wishes:
    timers: list[TimerChange] = field(default_factory=list)
    delete: bool = False
    passivate: bool = False


class Context:
    __slots__ = (
        "_budget",
        "_excess",
        "_outputs",
        "_site",
        "_type_name",
        "cell",
        "key",
        "origin",
        "records",
        "trace",
        "wishes",
    )

    def __init__(self, site: Site, type_name: str, records: list[Outgoing], budget: BatchBudget) -> None:
        self.cell: Cell
        self.key = ""
        self.origin: Incoming | Delivery | None = None
        """The message in hand: a bare record on the plain path, and nothing in a hook."""
        self.trace: Any = None
        self.records = records
        self.wishes: Wishes | None = None
        self._site = site
        self._type_name = type_name
        self._outputs = site.env.checked_outputs
        self._budget = budget
        self._excess: tuple[object, int] = (None, 0)

    def enter(self, cell: Cell, origin: Delivery | None) -> None:
        self.cell, self.key, self.origin = cell, cell.name, origin

    @property
    def now(self) -> datetime:
        return to_datetime(self._site.now_ms)

    @property
    def message(self) -> Message:
        origin = self.origin
        if origin is None:
            raise StreamshardError("There is no ctx.message in a hook or a background task.")
        if not isinstance(origin, Delivery):
            topic = self._site.env.topics.inbox(self._type_name)
            origin = Delivery(intake.envelope_of(topic, self._site.number, origin), Options())
        envelope, options = origin.envelope, origin.options
        timestamp_ms = envelope.timestamp_ms if options.timestamp_ms is None else options.timestamp_ms
        headers = dict(envelope.headers)
        return Message(options.id or envelope.id, to_datetime(timestamp_ms), headers, origin.failures + 1)

    def emit(
        self, topic: str, value: Any, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        # The usual emit is on the hot path, so `output_for` and `_add` are spelled out for it.
        # It has no keyword-only parameters because Python calls such functions more slowly.
        if key is None and headers is None and type(value) is dict and topic in self._outputs:
            data = dump_object(value)
            budget, size = self._budget, len(data)
            if (total := budget.size + size + RECORD_OVERHEAD_BYTES) < BATCH_BYTES and size < _SURELY_FITS:
                budget.size = total
                self.records.append((topic, data, self.cell.key, BY_KEY, None))
                return
        key = self.cell.key if key is None else key
        self._add(sending.output_for(self._site.env, topic, value, key, headers))

    def send(
        self,
        call: Call[Any],
        *,
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        every: Duration | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(call, Call):
            call.discard()
        now_ms = self._site.now_ms
        at_ms = due_ms(now_ms, delay, at)
        if every is None and name is None:
            origin = self.origin
            is_carried = at_ms is None and isinstance(origin, Delivery)
            timestamp_ms = cast(Delivery, origin).options.timestamp_ms if is_carried else None
            options = Options(id=id, at_ms=at_ms, timestamp_ms=timestamp_ms, trace=self.trace)
            self._add(sending.message_for(self._site.env, call, options))
            return
        every_ms = 0 if every is None else duration_ms(every, "every", positive=True)
        if every_ms and id is not None:
            raise InvalidValue("A repeating timer cannot have an id: its repeats would count as duplicates.")
        record = sending.message_for(self._site.env, call, Options(id=id, trace=self.trace))
        first_ms = min(now_ms + every_ms, LATEST_MS) if at_ms is None else at_ms
        timer = NamedTimer(first_ms, every_ms, sending.to_send(record))
        self._count(len(record[1] or b""))
        self._change_timer(self._default_name(call) if name is None else _checked(name), timer)

    def cancel_timer(self, name: str) -> None:
        self._change_timer(_checked(name), None)

    def delete(self) -> None:
        self._wish().delete = True

    def passivate(self) -> None:
        self._wish().passivate = True

    def take(self, mark: int) -> tuple[list[Outgoing], Wishes | None]:
        """Removes what was asked for since `records` had that length."""
        records, wishes = self.records[mark:], self.wishes
        del self.records[mark:]
        self.wishes = None
        return records, wishes

    def _default_name(self, call: Call[Any]) -> str:
        if call.type_name == self._type_name and call.key == self.cell.name:
            return call.operation
        return f"{call.type_name}.{call.operation}:{call.key}"

    def _change_timer(self, name: str, timer: NamedTimer | None) -> None:
        self._wish().timers.append(TimerChange(name, timer))

    def _wish(self) -> Wishes:
        if self.wishes is None:
            self.wishes = Wishes()
        return self.wishes

    def _add(self, record: Outgoing) -> None:
        self._count(len(record[1] or b""))
        self.records.append(record)

    def _count(self, size: int) -> None:
        self._budget.add(size)
        if self._budget.size > BATCH_BYTES:
            origin, excess = self._excess
            excess = (excess if origin is self.origin is not None else 0) + size + RECORD_OVERHEAD_BYTES
            self._excess = self.origin, excess
            if excess > OPERATION_OUTPUT_BYTES:
                raise too_large("What this operation sent", excess, OPERATION_OUTPUT_BYTES)


class TaskContext(Context):
    """For code that runs beside the polling thread. It is of no use once that code has ended."""

    __slots__ = ("is_closed", "on_change")

    def __init__(self, site: Site, type_name: str, cell: Cell, origin: Delivery | None) -> None:
        super().__init__(site, type_name, [], BatchBudget())
        self.enter(cell, origin)
        self.is_closed = False
        self.on_change: Callable[[], None] | None = None
        self._outputs = set()

    def delete(self) -> None:
        if self.origin is None:
            raise InvalidValue("A background task cannot delete its entity. Send it an operation that does.")
        super().delete()

    def passivate(self) -> None:
        super().passivate()
        self._changed()

    def _change_timer(self, name: str, timer: NamedTimer | None) -> None:
        super()._change_timer(name, timer)
        self._changed()

    def _add(self, record: Outgoing) -> None:
        super()._add(record)
        self._changed()

    def _changed(self) -> None:
        if self.is_closed:
            raise StreamshardError("This ctx was used after its operation ended, so nothing was sent.")
        if self.on_change is not None:
            self.on_change()


def _checked(name: str) -> str:
    if encode_text(name, "A timer's name", NAME_BYTES + KEY_BYTES).startswith(b"$"):
        raise InvalidValue(f"A timer's name cannot start with $: {name!r}.")
    return name
