"""An entity's side of a lock, and of a transaction."""

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations, has_private
from streamshard.engine.entities.copies import COPY_BYTES, can_copy
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.entities.lifecycle import Lifecycle
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.outcomes import Outcomes
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.time.clock import ShardClock
from streamshard.errors import InvalidValue
from streamshard.wire import messages, stored
from streamshard.wire.limits import encode_key
from streamshard.wire.messages import Caller, Copy, Failure, LockGranted, LockRequest, Release
from streamshard.wire.options import check_caller, parse_options
from streamshard.wire.stored import Tentative

NOT_HELD = Failure("LockLost", "The workflow no longer holds this entity's lock.")


def holds(activation: Activation, caller: Caller) -> bool:
    mailbox = activation.mailbox
    return mailbox is not None and mailbox.holder is not None and mailbox.holder.same_section(caller)


class Locks:
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        outbox: Outbox,
        activations: Activations,
        mailboxes: Mailboxes,
        lifecycle: Lifecycle,
        outcomes: Outcomes,
    ) -> None:
        self._env = env
        self._clock = clock
        self._outbox = outbox
        self._activations = activations
        self._mailboxes = mailboxes
        self._lifecycle = lifecycle
        self._outcomes = outcomes

    def check(self, delivery: Delivery, message: LockRequest | Release) -> None:
        """Anyone can write to an entity's topic, so only what never left this region is trusted."""
        if delivery.options.is_call or delivery.options.at_ms is not None:
            raise InvalidValue("A lock message takes no options.")
        if delivery.is_from_kafka:
            check_caller(message.holder)
            self._outbox.check_type(message.holder.workflow, "workflow")
        if isinstance(message, LockRequest):
            here = message.entities[message.index : message.index + 2]
            own = (self._activations.type.name, delivery.activation.name)
            if message.index < 0 or not here or (here[0].type_name, here[0].key) != own:
                raise InvalidValue("The lock request is addressed to another entity.")
            for following in here[1:]:
                self._outbox.check_type(following.type_name, "entity")
                encode_key(following.key)
        elif message.work is not None and holds(delivery.activation, message.holder):
            mailbox = delivery.activation.mailbox
            if mailbox is None or not mailbox.ticket or mailbox.ticket != message.ticket:
                raise InvalidValue("The release brings work on a copy that this entity did not give.")

    def acquire(self, delivery: Delivery, request: LockRequest) -> None:
        activation, format = delivery.activation, self._env.format
        self._mailboxes.finish(delivery)
        mailbox = self._mailboxes.open(activation)
        mailbox.holder, mailbox.locked_ms = request.holder, self._clock.now_ms
        if request.transaction:
            # From here on the entity in memory is tentative, and the table has what others may see.
            self._activations.write(activation)
            mailbox.tentative = Tentative()
        request.index += 1
        if request.index < len(request.entities):
            following = request.entities[request.index]
            self._outbox.tell(
                following.type_name, following.key, messages.LOCK_REQUEST.encode(request, format)
            )
        else:
            # A copy saves commits, and costs more work than a call that is handed over does.
            gives_copy = request.wants_copy and request.transaction and not self._env.is_all_local
            copy = self._copy(activation) if gives_copy else None
            mailbox.ticket = b"" if copy is None else copy.ticket
            self._answer(LockGranted(request.holder, request.entities, request.place, False, copy))

    def refuse(self, request: LockRequest) -> None:
        """For a request that may not wait, at an entity that is not free."""
        self._answer(LockGranted(request.holder, request.entities, request.place, is_busy=True))

    def accept_release(self, activation: Activation, release: Release) -> bool:
        """False if it is stale. Otherwise the holder's call before it no longer waits for a retry."""
        if not holds(activation, release.holder):
            self._env.counters["stale_releases"] += 1
            self._confirm(release, NOT_HELD)
            return False
        if activation.mailbox is not None and activation.mailbox.waiting:
            self._mailboxes.wake(activation)
        return True

    def release(self, delivery: Delivery, release: Release) -> None:
        activation, mailboxes, holder = delivery.activation, self._mailboxes, release.holder
        mailboxes.finish(delivery)
        mailbox = mailboxes.open(activation)
        if release.work is not None and mailbox.ticket:
            mailbox.tentative = stored.TENTATIVE.decode(release.work)
            self._lifecycle.roll_back(activation)
        mailbox.ticket = b""
        if release.keeps_lock:
            self._outcomes.move_on(activation)
            return
        # Whatever the holder queued behind its own release must not run under the next holder's lock.
        while mailbox.holder_mail:
            self._outbox.refuse(
                parse_options(mailboxes.read(activation, mailbox.holder_mail).headers), NOT_HELD
            )
            mailboxes.pop(activation, mailbox.holder_mail)
        tentative, mailbox.holder, mailbox.tentative, mailbox.locked_ms = mailbox.tentative, None, None, 0
        if tentative is not None and release.commit:
            cause = f"{holder.workflow}:{holder.id}:{holder.run}:{holder.section}:{activation.name}"
            self._outcomes.publish(activation, tentative, cause)
        elif tentative is not None and tentative.changed:
            self._lifecycle.roll_back(activation)
        self._confirm(release, None)
        self._outcomes.move_on(activation)

    def _copy(self, activation: Activation) -> Copy | None:
        activations, clock = self._activations, self._clock
        if not can_copy(activations.type) or (
            activation.entity is not None and has_private(activation.entity)
        ):
            return None
        if len((state := activations.committed(activation)) or b"") > COPY_BYTES:
            return None
        return Copy(state, activations.codec.schema.prefix, clock.now_ms, clock.wall_ms, self._env.ticket)

    def _answer(self, answer: LockGranted) -> None:
        holder = answer.holder
        self._outbox.tell(holder.workflow, holder.id, messages.LOCK_GRANTED.encode(answer, self._env.format))

    def _confirm(self, release: Release, failure: Failure | None) -> None:
        if release.confirm_step >= 0:
            self._outbox.answer_step(release.holder, release.confirm_step, None, failure)
