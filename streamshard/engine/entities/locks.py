"""An entity's side of a lock, and of a transaction."""

from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.context import Wishes
from streamshard.engine.entities.dispatcher import Dispatcher
from streamshard.engine.messaging import sending
from streamshard.errors import InvalidValue
from streamshard.wire import messages
from streamshard.wire.limits import encode_key
from streamshard.wire.messages import Caller, Failure, LockGranted, LockRequest, Release
from streamshard.wire.options import check_caller
from streamshard.wire.stored import Tentative

NOT_HELD = Failure("LockLost", "The workflow no longer holds this entity's lock.")


def holds(cell: Cell, caller: Caller) -> bool:
    return cell.gate is not None and cell.gate.holder is not None and cell.gate.holder.same_section(caller)


class Locks:
    def __init__(self, cells: Cells, dispatcher: Dispatcher) -> None:
        self._cells = cells
        self._outbox = cells.site.outbox
        self._dispatcher = dispatcher
        self._mailboxes = dispatcher.mailboxes

    def check(self, cell: Cell, message: LockRequest | Release, *, is_direct: bool) -> None:
        """Anyone can write to an entity's topic, so only what never left this region is trusted."""
        if not is_direct:
            check_caller(message.holder)
            self._outbox.check_type(message.holder.workflow, "workflow")
        if isinstance(message, LockRequest):
            here = message.entities[message.index : message.index + 2]
            own = (self._cells.type.name, cell.name)
            if message.index < 0 or not here or (here[0].type_name, here[0].key) != own:
                raise InvalidValue("The lock request is addressed to another entity.")
            for following in here[1:]:
                self._outbox.check_type(following.type_name, "entity")
                encode_key(following.key)

    def acquire(self, cell: Cell, delivery: Delivery, request: LockRequest) -> None:
        self._mailboxes.finish(cell, delivery)
        gate = self._mailboxes.gate(cell)
        gate.holder, gate.locked_ms = request.holder, self._cells.site.now_ms
        if request.transaction:
            # From here on the entity in memory is tentative, and the table has what others may see.
            self._cells.write(cell)
            gate.tentative = Tentative()
        request.index += 1
        if request.index < len(request.entities):
            following = request.entities[request.index]
            self._outbox.tell(
                following.type_name,
                following.key,
                messages.LOCK_REQUEST.encode(request, self._cells.site.env.format),
            )
        else:
            granted = messages.LOCK_GRANTED.encode(
                LockGranted(request.holder, request.entities), self._cells.site.env.format
            )
            self._outbox.tell(request.holder.workflow, request.holder.id, granted)

    def ignore(self, release: Release) -> None:
        self._cells.site.env.counters["stale_releases"] += 1
        self._confirm(release, NOT_HELD)

    def release(self, cell: Cell, release: Release) -> None:
        gate = self._mailboxes.gate(cell)
        tentative, gate.holder, gate.tentative, gate.locked_ms = gate.tentative, None, None, 0
        if tentative is not None and release.commit:
            self._publish(cell, tentative)
        elif tentative is not None and tentative.changed:
            self._dispatcher.lifecycle.roll_back(cell)
        self._confirm(release, None)
        self._dispatcher.move_on(cell)

    def _publish(self, cell: Cell, tentative: Tentative) -> None:
        dispatcher = self._dispatcher
        for send in tentative.sends:
            self._outbox.add(sending.from_send(send))
        dispatcher.timers.apply(cell, tentative.timers)
        is_deleted = tentative.changed and tentative.state is None
        if tentative.changed and not is_deleted:
            self._cells.replace(cell, tentative.state)
            dispatcher.timers.renew_ttl(cell)
            dispatcher.lifecycle.remember(cell)
        if is_deleted or tentative.passivate:
            dispatcher.grant(cell, Wishes(delete=is_deleted, passivate=tentative.passivate))

    def _confirm(self, release: Release, failure: Failure | None) -> None:
        if release.confirm_step >= 0:
            self._outbox.answer_step(release.holder, release.confirm_step, None, failure)
