"""Repairs: fields set, or an entity deleted, from outside its operations and in order with its messages.

A repair runs on a copy, with no hook and no middleware, since those may be what the bad state breaks. The
entity then stops, so nothing that it derived from the old state outlives the repair.
"""

from typing import Any

from streamshard.codec import dump_json
from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.context import Context
from streamshard.engine.entities.deduplication import Deduplicator
from streamshard.engine.entities.delivery import BuiltIn, Delivery
from streamshard.engine.entities.lifecycle import Lifecycle
from streamshard.engine.entities.mailbox import Mailboxes
from streamshard.engine.entities.outcomes import Outcomes
from streamshard.engine.environment import USER_ERRORS, Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.state.write_set import Commands
from streamshard.engine.time.clock import ShardClock
from streamshard.errors import DataLoss, InvalidValue, RepairConflict, StoreError, TryLater
from streamshard.model.repairs import Request, parse_request, values_of
from streamshard.model.retry import NEVER
from streamshard.wire import keys, keyspaces, messages
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.repairs import Change

_KEPT_BYTES = 10_000
"""Of each value, in the record of a repair."""
_ALL_KEPT_BYTES = 200_000


class Repairs:
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        store: SystemStore,
        outbox: Outbox,
        context: Context,
        activations: Activations,
        mailboxes: Mailboxes,
        deduplicator: Deduplicator,
        lifecycle: Lifecycle,
        outcomes: Outcomes,
    ) -> None:
        self._env, self._clock, self._store, self._outbox = env, clock, store, outbox
        self._context, self._activations, self._mailboxes = context, activations, mailboxes
        self._deduplicator, self._lifecycle, self._outcomes = deduplicator, lifecycle, outcomes
        self._codec = activations.codec

    def check(self, delivery: Delivery, message: BuiltIn) -> None:
        """Raises `InvalidValue` for one that can never run."""
        parse_request(message.name, message.arguments)
        if self._env.format < 2:
            raise InvalidValue(f"{message.name} needs format 2, which waits until every region is upgraded.")
        if delivery.options.caller is not None:
            raise InvalidValue(f"A workflow cannot call {message.name}. Have it call an operation.")

    def run(self, delivery: Delivery, message: BuiltIn) -> None:
        if self._deduplicator.is_repeat(delivery):
            return self._outcomes.skip(delivery)
        request = parse_request(message.name, message.arguments)
        result = (
            self._delete(delivery, request)
            if message.name == messages.DELETE
            else self._set(delivery, request)
        )
        if result is not None:
            reply = self._outbox.json_reply(result)
            self._deduplicator.record(delivery, reply, None)
            self._outbox.answer_client(delivery.options, reply)
            self._outcomes.skip(delivery)
        return None

    def _delete(self, delivery: Delivery, request: Request) -> bool:
        activation = delivery.activation
        exists = self._activations.committed(activation) is not None
        self._mailboxes.finish(delivery)
        self._outcomes.carry_out(activation, Commands(delete=True))
        if exists:
            self._record(activation, Change("delete", request.by, self._clock.now_ms))
        return exists

    def _set(self, delivery: Delivery, request: Request) -> dict[str, Any] | None:
        """None if it failed, or waits."""
        activation, writes = delivery.activation, self._context.writes
        try:
            data, before, after = self._env.user_context().run(self._changed, delivery, request)
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater) as error:
            writes.clear()
            self._outcomes.fail(delivery, error, NEVER, is_ours=True)
            return None
        commands, writes.commands = writes.commands or Commands(), None
        writes.clear()
        self._mailboxes.finish(delivery)
        self._activations.replace(activation, data)
        self._outcomes.carry_out(activation, commands)
        self._lifecycle.roll_back(activation)
        self._lifecycle.remember(activation)
        self._lifecycle.passivate(activation)
        old = "" if before is None else dump_json(before).decode()
        action = "load" if request.file else "set"
        self._record(
            activation,
            Change(action, request.by, self._clock.now_ms, old, dump_json(after).decode(), request.file),
        )
        return {"created": before is None, "before": before, "after": after}

    def _changed(
        self, delivery: Delivery, request: Request
    ) -> tuple[bytes, dict[str, Any] | None, dict[str, Any]]:
        """The new state, and the named fields before and after. Changes to items are in the write set."""
        activation, codec, directory = delivery.activation, self._codec, self._env.directory
        values, expected = values_of(codec, request.set), values_of(codec, request.expect, is_expected=True)
        if (data := self._activations.committed(activation)) is not None:
            data = self._activations.upgrade(activation.key, data)
        old = None if data is None else codec.detach(data, directory)
        self._compare(activation, old, expected)
        self._context.enter(activation, delivery)
        entity = codec.new(self._context) if data is None else codec.load(data, self._context, directory)
        state = vars(entity)
        unchanged = state.copy()
        for name, value in values.items():
            setattr(entity, name, value)
        codec.settle(state, unchanged, RECORD_BYTES)
        data = codec.dump(entity)
        before = None if old is None else self._shown(old, values)
        return data, before, self._shown(codec.detach(data, directory), values)

    def _compare(self, activation: Activation, entity: Any, expected: dict[str, Any]) -> None:
        who = f"{self._codec.name} {activation.name!r}"
        if expected and entity is None:
            raise RepairConflict(f"{who} does not exist, so nothing was changed.")
        for name, value in expected.items():
            field, found = self._codec.plain.codecs[name], getattr(entity, name)
            if found != value and field.encode(found) != field.encode(value):
                has, wanted = (dump_json(field.to_json(each)).decode()[:200] for each in (found, value))
                raise RepairConflict(f"{who} has {name} = {has}, not {wanted}, so nothing was changed.")

    def _shown(self, entity: Any, names: dict[str, Any]) -> dict[str, Any]:
        everything, most = (
            self._codec.to_json(entity),
            min(_KEPT_BYTES, _ALL_KEPT_BYTES // max(len(names), 1)),
        )
        sizes = {name: len(dump_json(everything[name])) for name in names}
        return {
            name: everything[name] if size <= most else f"({size:,} bytes)" for name, size in sizes.items()
        }

    def _record(self, activation: Activation, change: Change) -> None:
        place = keys.number(change.at_ms) + keys.number(self._store.next_sequence())
        self._store.save(
            keyspaces.REPAIR, self._activations.owner(activation.key) + place, change, is_new=True
        )
