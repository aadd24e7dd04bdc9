"""The durable queue of an entity that is locked, busy or waiting. Each message is a record of its own."""

from collections.abc import Callable

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.wire import keys, keyspaces, stored
from streamshard.wire.keyspaces import Keyspace
from streamshard.wire.stored import Envelope, Gate, Lane, Timer, TimerKind

_FOR_PERMIT = "a permit of the limit "


class Mailboxes:
    def __init__(
        self, clock: ShardClock, store: SystemStore, timers: Timers, activations: Activations
    ) -> None:
        self.on_permit_given_up: Callable[[str, bytes], None] | None = None
        """Hears the limit's name and the entity's key."""
        self._clock = clock
        self._store = store
        self._counts = store.counts
        self._timers = timers
        self._activations = activations
        self._changed: dict[bytes, Activation] = {}

    def open(self, activation: Activation) -> Gate:
        """The state of the entity's mailbox, to be changed."""
        if activation.mailbox is None:
            activation.mailbox, activation.is_ready = Gate(), False
            self._counts["$gates"] += 1
            self._store.add(keys.GATE + self._activations.owner(activation.key), b"")
        self._changed[activation.key] = activation
        return activation.mailbox

    def tidy(self, activation: Activation) -> None:
        """Removes a mailbox that holds nothing back."""
        mailbox = activation.mailbox
        if mailbox is not None and mailbox.holder is None and not mailbox.mail and not mailbox.holder_mail:
            activation.mailbox = None
            self._changed.pop(activation.key, None)
            self._counts["$gates"] -= 1
            self._store.discard(keyspaces.MAILBOX, self._activations.owner(activation.key))
        self._activations.refresh(activation)

    def park(self, activation: Activation, envelope: Envelope, *, from_holder: bool) -> None:
        mailbox = self.open(activation)
        lane = mailbox.holder_mail if from_holder else mailbox.mail
        self._store.save(*self._place(activation, lane, lane.next), envelope, is_new=True)
        lane.next += 1
        self._counts["$mail"] += 1

    def hold(self, delivery: Delivery) -> Gate:
        """Keeps a message that has begun to run at the head of its lane."""
        mailbox = self.open(delivery.activation)
        if not delivery.is_parked:
            self.park(delivery.activation, delivery.envelope, from_holder=mailbox.holder is not None)
            delivery.is_parked, delivery.is_routine = True, False
        return mailbox

    def read(self, activation: Activation, lane: Lane, index: int = 0) -> Envelope:
        space, rest = self._place(activation, lane, lane.first + index)
        return self._store.require(space.prefix + rest, stored.ENVELOPE)

    def pop(self, activation: Activation, lane: Lane) -> None:
        mailbox = self.open(activation)
        self._store.discard(*self._place(activation, lane, lane.first))
        lane.first += 1
        self._counts["$mail"] -= 1
        mailbox.failures, mailbox.waiting = 0, ""

    def finish(self, delivery: Delivery) -> None:
        """Takes a message off the head of the running lane, if it is there."""
        if delivery.is_parked and (lane := delivery.activation.lane) is not None:
            self.pop(delivery.activation, lane)
            delivery.is_parked = False

    def wait(self, delivery: Delivery, why: str, wait_ms: int | None) -> None:
        """Without `wait_ms`, the message is tried again only when the shard next starts."""
        mailbox = self.hold(delivery)
        mailbox.failures, mailbox.waiting = delivery.failures, why[:500]
        if wait_ms is not None:
            mailbox.wake_ms = self._clock.wall_ms + wait_ms
            self._counts["$waiting"] += 1
            wake = Timer(TimerKind.WAKE, self._activations.type.name, delivery.activation.key)
            self._timers.set(mailbox.wake_ms, wake)

    def wait_for_permit(self, delivery: Delivery, limit: str) -> None:
        self.wait(delivery, _FOR_PERMIT + limit, None)

    def take_permit(self, activation: Activation) -> bool:
        """Ends the wait for one. False if there was none."""
        if activation.mailbox is None or not activation.mailbox.waiting.startswith(_FOR_PERMIT):
            return False
        self.open(activation).waiting = ""
        return True

    def wake(self, activation: Activation) -> None:
        mailbox = self.open(activation)
        if mailbox.waiting.startswith(_FOR_PERMIT) and self.on_permit_given_up is not None:
            self.on_permit_given_up(mailbox.waiting.removeprefix(_FOR_PERMIT), activation.key)
        if mailbox.wake_ms:
            self._counts["$waiting"] -= 1
        mailbox.wake_ms, mailbox.waiting = 0, ""

    def flush(self) -> None:
        for key, activation in self._changed.items():
            if activation.mailbox is not None:
                self._store.save(keyspaces.MAILBOX, self._activations.owner(key), activation.mailbox)
        self._changed.clear()

    def _place(self, activation: Activation, lane: Lane, sequence: int) -> tuple[Keyspace[Envelope], bytes]:
        is_holders = activation.mailbox is not None and lane is activation.mailbox.holder_mail
        space = keyspaces.HOLDER_MAIL if is_holders else keyspaces.MAIL
        return space, self._activations.owner(activation.key) + keys.number(sequence)
