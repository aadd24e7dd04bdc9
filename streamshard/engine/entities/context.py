"""`self.ctx`. It only collects what users' code asks for, in a write set."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, Protocol

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.environment import RECORD_OVERHEAD_BYTES, Environment
from streamshard.engine.messaging import sending
from streamshard.engine.state.collections import Collections, ItemRecords
from streamshard.engine.state.write_set import Commands, WriteSet
from streamshard.engine.time.clock import ShardClock
from streamshard.errors import InvalidValue, StreamshardError, TryLater
from streamshard.model import cron as crons
from streamshard.model.call import Call
from streamshard.model.context import Message, UserHeaders
from streamshard.model.durations import Duration, due_ms, duration_ms, to_datetime
from streamshard.model.windows import Window
from streamshard.wire import windows
from streamshard.wire.limits import KEY_BYTES, NAME_BYTES, OPERATION_OUTPUT_BYTES, encode_text
from streamshard.wire.options import LATEST_MS, NO_OPTIONS, Event, Options
from streamshard.wire.records import Headers
from streamshard.wire.repairs import ERASE
from streamshard.wire.stored import NamedTimer, TimerChange


class EventTime(Protocol):
    """What the entities of one type know of it. For the polling thread, but for `timer_event`."""

    def watermark_ms(self, delivery: Delivery | None) -> int: ...

    def window(self, activation: Activation, delivery: Delivery | None) -> Window | None: ...

    def timer_event(self, given: Options, time_ms: int) -> tuple[Event, int]:
        """The event of a timer that a message with those options sets, and when it is due."""


class Context(sending.Sender):
    """Shared by the entities of one type whose code runs on the polling thread, one at a time."""

    __slots__ = (
        "_clock",
        "_collections",
        "_entered",
        "_last_timers",
        "_type_name",
        "delivery",
        "event_time",
        "hook_id",
        "key",
        "span",
    )

    def __init__(
        self, env: Environment, clock: ShardClock, type_name: str, collections: Collections | None = None
    ) -> None:
        super().__init__(env)
        self.key = ""
        self.delivery: Delivery | None = None
        """The message in hand. A hook has none."""
        self.hook_id = ""
        """Stands for the message's id in a hook."""
        self.span: Headers | None = None
        """The trace context of the operation's own span, if it has one."""
        self.event_time: EventTime | None = None
        self._clock = clock
        self._type_name = type_name
        self._collections = collections
        self._last_timers: dict[str | None, NamedTimer | None] = {}

    def enter(self, activation: Activation, delivery: Delivery | None) -> None:
        self.key, self.key_bytes, self.delivery = activation.name, activation.address, delivery
        self._entered = activation

    def for_task(self, activation: Activation, delivery: Delivery | None) -> "TaskContext":
        context = TaskContext(self._env, self._clock, self._type_name, self._collections)
        context.enter(activation, delivery)
        if (time := self.event_time) is not None:
            context.event_time, context.times = (
                time,
                (time.watermark_ms(delivery), time.window(activation, delivery)),
            )
        if delivery is not None and self._collections is not None:
            tentative, writes = activation.tentative, context.writes
            context.records = self._collections.records(activation.key, tentative, writes, is_task=True)
        return context

    def item_records(self, last: ItemRecords | None) -> ItemRecords | None:
        """For the entity's collections. None where they have only their lengths."""
        if self._collections is None:
            return None
        activation = self._entered if self.delivery is None else self.delivery.activation
        if (
            last is not None
            and last.is_plain
            and activation.mailbox is None
            and not self._collections.rewrites
        ):
            return last
        return self._collections.records(activation.key, activation.tentative, self.writes)

    @property
    def now(self) -> datetime:
        return to_datetime(self._clock.now_ms)

    @property
    def message(self) -> Message:
        if self.delivery is None:
            raise StreamshardError("There is no ctx.message in a hook or a background task.")
        return self.delivery.message

    @property
    def watermark(self) -> datetime:
        return to_datetime(self._watermark_ms())

    @property
    def window(self) -> Window:
        if (window := self._window()) is None:
            raise StreamshardError(f"{self._type_name} has no windows. Declare @app.entity(window=...).")
        return window

    def send(
        self,
        call: Call[Any],
        id: str | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        every: Duration | None = None,
        name: str | None = None,
        event_at: datetime | None = None,
        cron: str | None = None,
        tz: object = None,
        catch_up: bool = False,
    ) -> None:
        # It has no keyword-only parameters, because Python calls such functions more slowly.
        if cron is not None or tz is not None or catch_up:
            return self._send_by_cron(call, name, (id, delay, at, every, event_at), cron, tz, catch_up)
        if event_at is not None:
            return self._send_at_event(call, id, name, event_at, (delay, at, every))
        delivery, from_ms = self.delivery, self._clock.delays_from_ms
        given = NO_OPTIONS if delivery is None else delivery.options
        trace = self.span or given.trace
        try:
            at_ms = None if delay is None and at is None else due_ms(from_ms, delay, at)
            every_ms = 0 if every is None else duration_ms(every, "every", positive=True)
            if every_ms and id is not None:
                raise InvalidValue(
                    "A repeating timer cannot have an id: its repeats would count as duplicates."
                )
        except InvalidValue:
            if isinstance(call, Call):
                call.discard()
            raise
        if every is None and name is None:
            if at_ms is None:
                options = Options(id, None, None, None, given.timestamp_ms, False, trace, None, given.event)
            else:
                options = self._delayed(call, Options(id, at_ms, trace=trace))
            self._send(call, options, self.hook_id if delivery is None else delivery.id)
            return
        options = NO_OPTIONS if id is None and trace is None else Options(id=id, trace=trace)
        first_ms = min(from_ms + every_ms, LATEST_MS) if at_ms is None else at_ms
        timer = NamedTimer(
            first_ms, every_ms, sending.send_for(self._env, call, options), 0, 0, at is not None
        )
        self._change_timer(self._default_name(call) if name is None else _checked(name), timer)

    def _send_by_cron(
        self,
        call: Call[Any],
        name: str | None,
        others: tuple[Any, ...],
        cron: str | None,
        tz: object,
        catch_up: bool,
    ) -> None:
        if isinstance(call, Call):
            call.discard()
        if cron is None:
            raise InvalidValue("tz and catch_up are options of a cron timer. Give cron too.")
        if any(each is not None for each in others):
            raise InvalidValue(
                "cron gives a timer all its times: it excludes id, delay, at, every and event_at."
            )
        rule = crons.parse(cron, tz, catch_up)
        if self._env.format < 2:
            raise TryLater("Cron timers wait until every region runs this release.")
        # No trace context: its runs go on for ever, and are no part of the request that set it.
        send = sending.send_for(self._env, call, NO_OPTIONS)
        first_ms = crons.next_ms(rule, self._clock.delays_from_ms)
        timer = None if first_ms is None else NamedTimer(first_ms, 0, send, cron=rule)
        self._change_timer(self._default_name(call) if name is None else _checked(name), timer)

    def _send_at_event(
        self, call: Call[Any], id: str | None, name: str | None, event_at: datetime, others: tuple[Any, ...]
    ) -> None:
        """With no event time in the app, the watermark is the clock."""
        if isinstance(call, Call):
            call.discard()
        if others != (None, None, None):
            raise InvalidValue(
                "A timer goes by the watermark or by the clock: event_at excludes delay, at and every."
            )
        delivery, time_ms, event = self.delivery, due_ms(0, None, event_at) or 0, None
        given = NO_OPTIONS if delivery is None else delivery.options
        if self.event_time is not None:
            if self._env.format < 2:
                raise TryLater("Event timers wait until every region runs this release.")
            event, time_ms = self.event_time.timer_event(given, time_ms)
        options = Options(id, None, None, None, time_ms, False, self.span or given.trace, None, event)
        if event is None and name is None:
            options.at_ms = time_ms
            return self._send(call, options, self.hook_id if delivery is None else delivery.id)
        timer = NamedTimer(time_ms, 0, sending.send_for(self._env, call, options), is_event=event is not None)
        return self._change_timer("" if name is None else _checked(name), timer)

    def _delayed(self, call: Call[Any], options: Options) -> Options:
        """What a window sends itself for later is for that window."""
        if isinstance(call, Call) and (call.type_name, call.key) == (self._type_name, self.key):
            activation = self._entered if self.delivery is None else self.delivery.activation
            if activation.key != activation.address:
                options.window_ms = windows.start_ms(activation.key)
        return options

    def _watermark_ms(self) -> int:
        return self._clock.now_ms if self.event_time is None else self.event_time.watermark_ms(self.delivery)

    def _window(self) -> Window | None:
        if self.event_time is None:
            return None
        return self.event_time.window(
            self._entered if self.delivery is None else self.delivery.activation, self.delivery
        )

    def cancel_timer(self, name: str) -> None:
        self._change_timer(_checked(name), None)

    def delete(self) -> None:
        self.writes.command().delete = True

    def erase(self) -> None:
        self.delete()
        if self._env.format < 2:
            raise TryLater("Erasing waits until every region runs this release.")
        by = f"{self._type_name}.{self.delivery.operation if self.delivery else ''}"
        self.send(Call.named(self._type_name, ERASE, self.key, {"by": by}))

    def passivate(self) -> None:
        self.writes.command().passivate = True

    def _default_name(self, call: Call[Any]) -> str:
        if call.type_name == self._type_name and call.key == self.key:
            return call.operation
        return f"{call.type_name}.{call.operation}:{call.key}"

    def _change_timer(self, name: str, timer: NamedTimer | None) -> None:
        writes, change = self.writes, TimerChange(name, timer)
        if (commands := writes.commands) is None:
            writes.commands = Commands([change])
        else:
            self._check_unset(commands.timers, name, timer)
            commands.timers.append(change)
        writes.size += (len(timer.send.value or b"") if timer else 0) + RECORD_OVERHEAD_BYTES
        if writes.size > OPERATION_OUTPUT_BYTES:
            raise self._too_much()

    def _check_unset(self, earlier: list[TimerChange], name: str, timer: NamedTimer | None) -> None:
        last = self._last_timers
        if len(earlier) <= 1:
            last.clear()
        if earlier:
            last[earlier[-1].name] = earlier[-1].timer
        if name and timer is not None and last.get(name) not in (None, timer):
            raise InvalidValue(
                f"This operation set the timer {name!r} twice, and the second would replace the first. "
                "Give each a name of its own, or call ctx.cancel_timer between them."
            )


class TaskContext(Context):
    """For code that runs beside the polling thread. It is of no use once that code has ended."""

    __slots__ = ("_handed", "is_closed", "on_change", "records", "times")

    def __init__(
        self, env: Environment, clock: ShardClock, type_name: str, collections: Collections | None = None
    ) -> None:
        super().__init__(env, clock, type_name, collections)
        self.records: ItemRecords | None = None
        self.is_closed = False
        self.times: tuple[int, Window | None] | None = None
        """The watermark and the window, as they were when the task was made."""
        self.on_change: Callable[[WriteSet], None] | None = None
        """If set, it takes each request at once, as a background task needs."""
        self._handed = 0

    def item_records(self, last: ItemRecords | None) -> ItemRecords | None:
        return None if self.is_closed else self.records

    def send(self, call: Call[Any], *given: Any, **options: Any) -> None:
        if isinstance(call, Call):
            call.discard()
        self._check_open()
        super().send(call, *given, **options)
        self._changed()

    def emit(
        self, topic: str, value: Any, key: str | bytes | None = None, headers: UserHeaders | None = None
    ) -> None:
        self._check_open()
        super().emit(topic, value, key, headers)
        self._changed()

    def cancel_timer(self, name: str) -> None:
        self._check_open()
        super().cancel_timer(name)
        self._changed()

    def delete(self) -> None:
        if self.delivery is None:
            raise InvalidValue("A background task cannot delete its entity. Send it an operation that does.")
        self._check_open()
        super().delete()

    def passivate(self) -> None:
        self._check_open()
        super().passivate()
        self._changed()

    def _watermark_ms(self) -> int:
        return self._clock.now_ms if self.times is None else self.times[0]

    def _window(self) -> Window | None:
        return None if self.times is None else self.times[1]

    def _check_open(self) -> None:
        if self.is_closed:
            raise StreamshardError("This ctx was used after its operation ended, so nothing was sent.")

    def _changed(self) -> None:
        if self.on_change is not None:
            writes, self.writes = self.writes, WriteSet()
            for signal in writes.signals:
                signal.number = self._handed = self._handed + 1
            self.on_change(writes)


def _checked(name: str) -> str:
    if type(name) is str and 0 < len(name) <= NAME_BYTES and name[0] != "$" and name.isascii():
        return name
    if encode_text(name, "A timer's name", NAME_BYTES + KEY_BYTES).startswith(b"$"):
        raise InvalidValue(f"A timer's name cannot start with $: {name!r}.")
    return name
