"""The host of a windowed type: gives each message to the windows that hold its time, and closes them."""

import base64
import hashlib
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from msgspec import structs

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.decoding import Decoder
from streamshard.engine.entities.delivery import BuiltIn, Delivery, Undecoded
from streamshard.engine.entities.erasure import is_erasure
from streamshard.engine.entities.host import Parts
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.signals import Signal
from streamshard.engine.state.overlay import end_of
from streamshard.engine.state.write_set import Commands
from streamshard.engine.time.event_queue import CLOSINGS
from streamshard.engine.time.ordering import AFTER_TIMERS, OrderedHost, is_fit, with_options
from streamshard.errors import InvalidData, InvalidValue
from streamshard.model.entity_type import EntityType
from streamshard.model.windows import Hopping, Session, Span, Tumbling, Window, window_of
from streamshard.wire import keys, keyspaces, messages, windows
from streamshard.wire.event_time import OpenSession
from streamshard.wire.limits import NAME_BYTES
from streamshard.wire.messages import Failure
from streamshard.wire.options import HARD, SOFT, Event, Options
from streamshard.wire.repairs import ERASE
from streamshard.wire.stored import Envelope, Timer, TimerKind
from streamshard.wire.windows import NO_WINDOW, SUFFIX_BYTES

_ALL = 1 << 30
_PAGE = 200
_PAGE_BYTES = 200_000


class WindowActivations(Activations):
    def _new(self, key: bytes) -> Activation:
        address = key[:-SUFFIX_BYTES]
        activation = Activation(key, self._intake.name_of(address), self._clock.stamp)
        activation.address = address
        return activation


class WindowHost(OrderedHost):
    def __init__(self, env: Environment, entity_type: EntityType, *others: Any, **named: Any) -> None:
        super().__init__(env, entity_type, *others, parts=Parts(activations=WindowActivations), **named)
        if entity_type.window is None or entity_type.close is None:
            raise RuntimeError(f"{entity_type.name} has no window.")
        self._window = entity_type.window
        self._close = entity_type.close
        self._close_value = self._close.signature.arguments.encode(())
        self._decoder = Decoder(env, entity_type, self._intake, {}, self._activation_for)
        self._record_decoder = self._decoder
        # A signal's key needs no check, so it is looked up only once it has its window.
        self._nobody = nobody = Activation(b"", "", self._clock.stamp)
        self._signal_decoder = Decoder(env, entity_type, self._intake, {}, lambda _: nobody)

    def receive_signals(self, signals: Sequence[Signal]) -> int:
        self._decoder = self._signal_decoder
        try:
            return super().receive_signals(signals)
        finally:
            self._decoder = self._record_decoder

    def window(self, activation: Activation, delivery: Delivery | None) -> Window | None:
        start_ms = windows.start_ms(activation.key)
        if delivery is not None and delivery.method is self._close:
            end_ms = (delivery.options.timestamp_ms or 0) + 1
        else:
            end_ms = self._end_ms(activation.address, start_ms) or self._watermark_ms
        return window_of(start_ms, end_ms, self._window.zone)

    def put(self, key: str, state: bytes) -> None:
        raise InvalidValue(f"{self._stage} has windows, whose state only their messages can set.")

    def _erase_events(self, address: bytes) -> bool:
        activations, store, prefix = self._activations, self._store, address + b"@"
        for activation in activations.cache.touched.values():
            if activation.address == address:
                activations.write(activation)
        found = [key for key, _ in activations.table.range(prefix, end_of(prefix), _ALL)]
        owner = activations.owner(address + NO_WINDOW)[: 1 - SUFFIX_BYTES]
        for space in (keys.GATE, keys.NAMED_TIMER):
            found += [keys.split_owner(key)[1] for key, _ in store.each(space + owner)]
        existed, is_busy = False, False
        for key in dict.fromkeys(found):
            if len(key) != len(address) + SUFFIX_BYTES or key.endswith(NO_WINDOW):
                continue
            if (activation := activations.get(key)).mailbox is None:
                existed |= self._eraser.wipe(activation)
                continue
            existed = is_busy = True
            place = self._intake.topic, self._intake.partition, -1, self._clock.wall_ms
            message_id = self._env.message_id(f"{store.topic}:{place[1]}:erase:{store.next_sequence()}")
            envelope = Envelope(message_id, *place, messages.named(ERASE, {"window": True}), [])
            self._mailboxes.park(activation, envelope, from_holder=False)
            self._eraser.expect(activation)
            self._outcomes.move_on(activation)
        if not is_busy and store.get(keys.SESSION + activations.owner(address)) is not None:
            store.discard(keyspaces.SESSION, activations.owner(address))
        return super()._erase_events(address) or existed

    def _activation_for(self, key: bytes) -> Activation:
        if not key:
            self._intake.name_of(key)  # It raises.
        return self._activations.get(key + NO_WINDOW)

    def _route(self, deliveries: Generator[Delivery]) -> Generator[Delivery]:
        # This runs for every message. Most have the window and the stage of the one before.
        touched, nobody, window = self._activations.cache.touched, self._nobody, self._window
        plain = set(self._type.operations.values()) - self._ordered - {self._close}
        start_ms, end_ms, suffix = 0, 0, b""
        usual: Any = self
        with closing(deliveries):
            for delivery in deliveries:
                options: Any = delivery.options
                origin: Any = delivery.origin
                address = origin.key if delivery.activation is nobody else delivery.activation.address
                if options.event is not usual and type(window) is Tumbling and self._is_usual(options):
                    usual = options.event
                if options.event is usual and delivery.is_routine and delivery.method in plain:
                    if not start_ms <= options.timestamp_ms < end_ms:
                        start_ms, end_ms = self._open_span(options.timestamp_ms)
                        suffix = windows.suffix(start_ms)
                    if end_ms:
                        key = address + suffix
                        delivery.activation = touched.get(key) or self._open(key, end_ms, options.event)
                        yield delivery
                        continue
                delivery.activation = self._activation_for(address)
                yield from self._place(delivery)

    def _is_usual(self, options: Options) -> bool:
        event = options.event
        return event is not None and event.kind == HARD and event.stage not in self._not_earlier

    def _open_span(self, time_ms: int) -> Span:
        """That of the one tumbling window for this time, or zeros if it has closed."""
        span = (
            self._window.span(time_ms) if isinstance(self._window, Tumbling) and is_fit(time_ms) else (0, 0)
        )
        return span if span[1] > self._watermark_ms else (0, 0)

    def _is_unplaced(self, delivery: Delivery) -> bool:
        return delivery.activation.key.endswith(NO_WINDOW)

    def _place(self, delivery: Delivery) -> list[Delivery]:
        payload = delivery.payload
        if delivery.method is self._close:
            return self._close_again(delivery)
        if delivery.method is None and isinstance(payload, BuiltIn) and payload.name == windows.QUERY:
            self._answer(delivery, payload.arguments.get("after"))
            return []
        if is_erasure(payload):
            return [delivery]
        if delivery.method is None and not isinstance(payload, Undecoded):
            return self._refuse(delivery, "InvalidValue", windows.needs_a_window(self._stage))
        if delivery.method is None and isinstance(payload.error, InvalidValue | InvalidData):
            return [delivery]
        return super()._place(delivery)

    def _waits(self, delivery: Delivery) -> bool:
        is_pinned = delivery.options.window_ms is not None
        return not is_pinned and (isinstance(self._window, Session) or delivery.method in self._ordered)

    def _now(self, delivery: Delivery, time_ms: int) -> list[Delivery]:
        return self._to_windows(delivery, time_ms, self._watermark_ms)

    def _run_released(self, delivery: Delivery, fail_with: Failure | None) -> None:
        for each in self._to_windows(delivery, delivery.options.timestamp_ms or 0, None):
            super()._run_released(each, fail_with)

    def _run_timer(self, delivery: Delivery, fail_with: Failure | None) -> None:
        activation, time_ms = delivery.activation, delivery.options.timestamp_ms or 0
        if time_ms < self._end_ms(activation.address, windows.start_ms(activation.key)) and self._has(
            activation
        ):
            super()._run_timer(delivery, fail_with)
        else:
            self._refuse_late(delivery, time_ms, "the window that set this timer has closed")

    def _to_windows(self, delivery: Delivery, time_ms: int, closed_ms: int | None) -> list[Delivery]:
        """Windows that end by `closed_ms` are left out. A message that was queued in time has none."""
        address, options, window = delivery.activation.address, delivery.options, self._window
        if (start_ms := options.window_ms) is not None:
            is_one = isinstance(window, Session) or (is_fit(start_ms) and window.is_start(start_ms))
            spans = [(start_ms, self._end_ms(address, start_ms))] if is_one else []
        elif isinstance(window, Session):
            spans = self._join_session(delivery, time_ms, window.gap_ms, may_start=closed_ms is None)
        else:
            spans = window.spans(time_ms)
        if not (spans := [span for span in spans if span[1] > (closed_ms or 0)]):
            return self._refuse_late(delivery, time_ms, f"its window of {self._stage} has closed")
        return [self._copy(delivery, time_ms, span, index) for index, span in enumerate(spans)]

    def _copy(self, delivery: Delivery, time_ms: int, span: Span, index: int) -> Delivery:
        """For one window. Its options name that, so that as a dead letter it goes to no other."""
        key = delivery.activation.address + windows.suffix(span[0])
        options, payload = structs.replace(delivery.options, timestamp_ms=time_ms), delivery.payload
        message_id = delivery.id
        if isinstance(self._window, Hopping) and options.window_ms is None:
            options.window_ms, message_id = span[0], _numbered(message_id, index)
        if index:
            options.id, options.reply, options.caller = (
                options.id and _numbered(options.id, index),
                None,
                None,
            )
            if delivery.method is not None:  # An operation may keep or change its arguments.
                payload = self._type.decoder.decode(delivery.value or b"", self._env.directory)[1]
        origin: Signal | Envelope
        if isinstance(delivery.origin, Signal):
            options.derived_id = message_id
            origin = structs.replace(delivery.origin, options=options)
        else:
            origin = with_options(delivery, options)
            origin.id = message_id
        is_routine = delivery.is_routine and options.caller is None
        activation = self._open(key, span[1], options.event)
        return structs.replace(
            delivery,
            activation=activation,
            options=options,
            payload=payload,
            origin=origin,
            is_routine=is_routine,
        )

    def _open(self, key: bytes, end_ms: int, cause: Event | None) -> Activation:
        activation = self._activations.get(key)
        if isinstance(self._window, Session):
            self._must_pass(end_ms - 1, cause)
        elif activation.entity is None:
            self._must_pass(end_ms - 1, cause)
            self._close_at(key, end_ms, _note_of(cause))
        return activation

    def _close_at(self, key: bytes, end_ms: int, note: str) -> None:
        place = self._queue.key_of(end_ms - 1, CLOSINGS, 0, key)
        self._queue.add(place, Timer(TimerKind.WAKE, self._stage, key, note), may_exist=True)

    def _join_session(self, delivery: Delivery, time_ms: int, gap_ms: int, *, may_start: bool) -> list[Span]:
        """Messages come in order, so a key has at most one session, and it only ever grows at its end."""
        address = delivery.activation.address
        owner = self._activations.owner(address)
        session = self._store.load(keyspaces.SESSION, owner)
        if session is None and may_start:
            session = OpenSession(time_ms, time_ms + gap_ms)
            self._close_at(
                address + windows.suffix(time_ms), session.end_ms, _note_of(delivery.options.event)
            )
        elif session is None or not session.start_ms <= time_ms < session.end_ms:
            return []
        session.end_ms = max(session.end_ms, time_ms + gap_ms)
        self._store.save(keyspaces.SESSION, owner, session)
        return [(session.start_ms, session.end_ms)]

    def _end_ms(self, address: bytes, start_ms: int) -> int:
        """Zero for a session that is not open."""
        if not isinstance(self._window, Session):
            return self._window.end_ms(start_ms)
        session = self._store.load(keyspaces.SESSION, self._activations.owner(address))
        return session.end_ms if session is not None and session.start_ms == start_ms else 0

    def _run_entry(self, entry: Timer, key: bytes, fail_with: Failure | None) -> None:
        if entry.kind is not TimerKind.WAKE:
            return super()._run_entry(entry, key, fail_with)
        last_ms, address = self._queue.time_ms(key), entry.key[:-SUFFIX_BYTES]
        start_ms = windows.start_ms(entry.key)
        if isinstance(self._window, Session):
            if (end_ms := self._end_ms(address, start_ms)) > last_ms + 1:
                return self._close_at(entry.key, end_ms, entry.name)
            self._store.discard(keyspaces.SESSION, self._activations.owner(address))
        name, place = entry.key.decode(), (self._intake.topic, self._intake.partition, -1)
        event = Event(entry.name[0], self._stage, f"{entry.name[1:]}|{name}")
        options = Options(timestamp_ms=last_ms, event=event, window_ms=start_ms)
        message_id, value = self._env.message_id(f"{place[0]}:{name}"), self._close_value
        envelope = Envelope(message_id, *place, last_ms, value, options.headers() or [])
        activation = self._activations.get(entry.key)
        self._env.counters["windows_closed"] += 1
        return self._run_stored(
            Delivery(activation, self._close, (), options, value, envelope, self._intake, False, False),
            fail_with,
        )

    def _run_stored(self, delivery: Delivery, fail_with: Failure | None) -> None:
        activation = delivery.activation
        is_next = delivery.is_parked or activation.mailbox is None
        if (
            delivery.method is self._close
            and is_next
            and not self._is_unplaced(delivery)
            and not self._has(activation)
        ):
            # Every message for it failed, or it deleted itself.
            self._outcomes.carry_out(activation, Commands(delete=True))
            self._outcomes.skip(delivery)
        else:
            super()._run_stored(delivery, fail_with)

    def _close_again(self, delivery: Delivery) -> list[Delivery]:
        """A window whose `on_close` failed keeps its state, for its dead letter to be redriven."""
        options, address = delivery.options, delivery.activation.address
        if options.redrive and (start_ms := options.window_ms) is not None and is_fit(start_ms):
            end_ms, activation = (
                self._end_ms(address, start_ms),
                self._activations.get(address + windows.suffix(start_ms)),
            )
            is_closed = end_ms == 0 if isinstance(self._window, Session) else end_ms <= self._watermark_ms
            if is_closed and self._has(activation) and activation.mailbox is None:
                delivery.activation = activation
                return [delivery]
        why = f"Only the watermark closes a window of {self._stage}, and only once."
        return self._refuse(delivery, "InvalidValue", why)

    def _has(self, activation: Activation) -> bool:
        if activation.entity is not None:
            return activation.exists
        return self._activations.table.get(activation.key) is not None

    def _answer(self, delivery: Delivery, after: object) -> None:
        """A page of `[start, end, state]`, and where the next one starts."""
        activations, address = self._activations, delivery.activation.address
        for activation in activations.cache.touched.values():
            if activation.address == address:
                activations.write(activation)
        prefix, rows, size = address + b"@", list[tuple[int, int, str]](), 0
        start = prefix + (after[:2_000].encode(errors="replace") + b"\0" if isinstance(after, str) else b"")
        page, last = activations.table.range(start, end_of(prefix), _PAGE), None
        for index, (key, data) in enumerate(page):
            if rows and size + len(data) > _PAGE_BYTES:
                last = page[index - 1][0]
                break
            if len(key) == len(address) + SUFFIX_BYTES:
                start_ms = windows.start_ms(key)
                if end_ms := self._end_ms(address, start_ms):
                    rows.append((start_ms, end_ms, base64.b64encode(data).decode()))
                    size += len(data)
        else:
            last = page[-1][0] if len(page) == _PAGE else None
        outbox = self._time.outbox
        result = {"windows": rows, "after": last and last[len(prefix) :].decode()}
        try:
            outbox.answer_client(delivery.options, outbox.json_reply(result))
        except InvalidValue as error:
            self._refuse(delivery, "InvalidValue", str(error))


def _note_of(cause: Event | None) -> str:
    """The kind of what a window sends as it closes, and the start of its origin."""
    if cause is None:
        return SOFT
    return (HARD if cause.kind == HARD else SOFT) + (
        AFTER_TIMERS if cause.origin.startswith(AFTER_TIMERS) else ""
    )


def _numbered(name: str, index: int) -> str:
    if index and len(name) > NAME_BYTES // 5:
        name = hashlib.blake2b(name.encode(), digest_size=16).hexdigest()
    return f"{name}#{index}" if index else name
