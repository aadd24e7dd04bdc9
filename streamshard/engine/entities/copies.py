"""Runs a transaction's calls in the workflow's own shard, on a copy that came with the entity's lock.

Nothing else runs on a locked entity, so the copy is as good as the entity. Its work goes back as the write
set that the entity would have kept. An operation that could tell the difference is left to the entity.
"""

from typing import NoReturn

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import has_private
from streamshard.engine.entities.context import Context
from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.entities.invocation import Invoker
from streamshard.engine.entities.outcomes import failure_of, keep
from streamshard.engine.environment import USER_ERRORS, Environment
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.meter import Invokers
from streamshard.engine.time.clock import ShardClock
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode, TryLater
from streamshard.model.entity_type import EntityType
from streamshard.model.retry import NEVER
from streamshard.model.source import RecordParts
from streamshard.wire.messages import Caller, Copy, Reply
from streamshard.wire.options import Options
from streamshard.wire.records import Outgoing
from streamshard.wire.stored import Tentative

COPY_BYTES = 4_096
"""Larger state costs more to send both ways than the commits that it saves."""
_WORK_BYTES = 64_000


def can_copy(entity_type: EntityType) -> bool:
    """Whether an operation of this type depends on nothing but its entity's state."""
    return not (entity_type.hooks or entity_type.remember or entity_type.state.collections)


class WorkingCopy:
    __slots__ = ("copy", "size", "work")

    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self.work = Tentative()
        self.size = 0
        """Of what its operations have sent, in bytes."""

    @property
    def state(self) -> bytes | None:
        return self.work.state if self.work.changed else self.copy.state


class _Elsewhere:
    """Only its own shard knows an entity's event time, so an operation that asks is left to the entity."""

    def watermark_ms(self, *_: object, **__: object) -> NoReturn:
        raise TryLater

    window = timer_event = watermark_ms


class CopyRunner:
    def __init__(self, env: Environment, entity_type: EntityType, intake: Intake, invoker: Invoker) -> None:
        self._env, self._type, self._intake = env, entity_type, intake
        self._clock = ShardClock(0)
        self._context = Context(env, self._clock, entity_type.name)
        self._context.event_time = _Elsewhere() if env.app.stages else None
        methods = entity_type.operations.values() if can_copy(entity_type) else ()
        plain = {
            method: invoker.compile(method, self._context)
            for method in methods
            if not method.policy.is_task and method.policy.retry == NEVER
        }
        self.invokers = Invokers(plain)

    def run(self, working: WorkingCopy, call: Outgoing, options: Options, caller: Caller) -> Reply | None:
        """None leaves the call to the entity, and the copy as it was."""
        env, codec, context, copy = self._env, self._type.state, self._context, working.copy
        (_, value, key, _, headers), state = call, working.state
        if copy.schema != codec.schema.prefix or key is None:
            return None
        if state is not None and not state.startswith(copy.schema):
            return None  # Converting it may run a `default_factory`, whose value only the entity can keep.
        try:
            method, arguments = self._type.decoder.decode(value or b"", env.directory)
            if (invoke := self.invokers.by_method.get(method)) is None:
                return None
            entity = codec.new(context) if state is None else codec.load(state, context, env.directory)
        except (InvalidValue, InvalidData, NeedsNewerCode, TryLater):
            return None
        # The entity's own time, so that its `ctx.now` never goes back.
        self._clock.now_ms = copy.now_ms
        self._clock.set(copy.wall_ms, 0)
        activation = Activation(key, key.decode(), self._clock.stamp)
        activation.exists = state is not None
        origin = RecordParts(key, value, headers or [], -1, copy.wall_ms)
        delivery = Delivery(activation, method, arguments, options, value, origin, self._intake, False, True)
        try:
            is_changed = env.user_context().run(invoke, delivery, entity)
        except TryLater:
            return None
        except USER_ERRORS as error:
            if has_private(entity):
                return None
            env.counters["failures"] += 1
            return Reply(caller.run, caller.step, None, failure_of(error, is_call=True))
        writes, state = context.writes, codec.dump(entity) if is_changed else None
        if has_private(entity) or working.size + writes.size + len(state or b"") > _WORK_BYTES:
            writes.clear()
            return None
        working.size += writes.size
        keep(working.work, writes, state, env.format)
        return Reply(caller.run, caller.step, writes.result, None)
