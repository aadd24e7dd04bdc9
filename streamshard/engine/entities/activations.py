"""Loads the entities of one type into memory, and writes their state back once for each batch."""

from collections.abc import Callable
from typing import Any

from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.states import ACTIVE, Life
from streamshard.engine.environment import RECORD_OVERHEAD_BYTES, Environment
from streamshard.engine.messaging.intake import Intake
from streamshard.engine.state.activations import ActivationCache
from streamshard.engine.state.collections import Collections
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.model.collections.stored import segment_numbers
from streamshard.model.entity_type import EntityType
from streamshard.wire import keys, keyspaces
from streamshard.wire.limits import RECORD_BYTES

_CODEC_PREFIX = "_streamshard_"


class Activations:
    def __init__(
        self,
        env: Environment,
        entity_type: EntityType,
        clock: ShardClock,
        store: SystemStore,
        collections: Collections,
        intake: Intake,
        context: object,
        release: Callable[[Activation], bool],
    ) -> None:
        """`context` is the `ctx` of every entity here. `release` is asked before one leaves memory."""
        self.type = entity_type
        self.codec = entity_type.state
        self.table = store.state_table(entity_type.name)
        self.collections = collections
        self.cache = ActivationCache(env.active, release)
        self.on_stored: Callable[[bytes], None] | None = None
        """Hears the key of each entity whose state is written."""
        self._prefix = self.codec.schema.prefix
        self._env = env
        self._clock = clock
        self._store = store
        self._intake = intake
        self._context = context

    def owner(self, key: bytes) -> bytes:
        return keys.owner(self.type.name, key)

    def get(self, key: bytes) -> Activation:
        """For a key that is known to be valid and ours."""
        return self.cache.touched.get(key) or self.find(key)

    def find(self, key: bytes) -> Activation:
        """For a key that the open batch has not touched. Raises one of `UNFIT` if it cannot be ours."""
        activation = self.cache.touch(key, self._clock.stamp)
        if activation is None:
            activation = self._new(key)
            store = self._store
            if store.counts.get("$gates"):
                activation.mailbox = store.load(keyspaces.MAILBOX, self.owner(key))
            if self.type.remember and store.get(keys.REMEMBERED + self.owner(key)) is not None:
                activation.is_remembered, activation.life = True, Life.REMEMBERED
            self.cache.add(activation)
        budget = self._env.budget
        budget.size += activation.size + RECORD_OVERHEAD_BYTES
        if budget.size > budget.limit:
            budget.halt = True
        return activation

    def refresh(self, activation: Activation) -> None:
        is_settled = activation.life is ACTIVE and activation.is_remembered == self.type.remember
        activation.is_ready = is_settled and activation.mailbox is None

    def load(self, activation: Activation) -> None:
        """Raises `InvalidData` or `NeedsNewerCode`, and then changes nothing."""
        data = self.table.get(activation.key)
        is_stored = data is not None
        if activation.mailbox is not None and (tentative := activation.tentative) and tentative.changed:
            if (data := tentative.state) is not None:
                data = tentative.state = self.codec.upgrade(data, self._env.directory)[0]
        elif data is not None and not data.startswith(self._prefix):
            data = self.upgrade(activation.key, data)
        if data is None:
            activation.entity = self.codec.new(self._context)
        else:
            activation.entity = self.codec.load(data, self._context, self._env.directory)
            self.cache.resize(activation, len(data))
            self._env.budget.size += len(data)
        activation.exists, activation.is_stored = data is not None, is_stored

    def upgrade(self, key: bytes, stored: bytes) -> bytes:
        """Stored state in our own schema. It is stored again if converting it twice could differ.

        That is no change by an operation, so it does not put off a `ttl`.
        """
        directory = self._env.directory
        data, is_made = self.codec.upgrade(stored, directory)
        dropped = segment_numbers(stored, directory)
        if dropped and self.codec.collections:
            dropped -= segment_numbers(data, directory)
        if (is_made or dropped) and len(data) <= RECORD_BYTES:
            self.table.open[key] = data
            self.collections.delete_segments(key, dropped)
        return data

    def unload(self, activation: Activation) -> None:
        self.write(activation)
        activation.entity = None

    def copy(self, entity: Any, context: object) -> Any:
        """The same state in new objects, and the same private attributes."""
        copy = self.codec.load(self.codec.dump(entity), context, self._env.directory)
        copy_private(entity, copy)
        return copy

    def reload(self, activation: Activation) -> None:
        """Takes up state that was written past an entity in memory."""
        if (old := activation.entity) is not None:
            self.load(activation)
            copy_private(old, activation.entity)

    def committed(self, activation: Activation) -> bytes | None:
        """The state that anyone may see once the open batch commits."""
        self.write(activation)
        return self.table.get(activation.key)

    def write(self, activation: Activation) -> None:
        if activation.is_dirty:
            self._put(activation, self.codec.dump(activation.entity))

    def replace(self, activation: Activation, data: bytes | None) -> None:
        """Stores state, or deletes it, without looking at the entity in memory."""
        if activation.entity is None:
            activation.is_stored = self.table.get(activation.key) is not None
        if data is not None or activation.is_stored:
            self._put(activation, data)
        if data is None:
            self.collections.delete_all(activation.key)
        activation.is_dirty = False

    def flush(self) -> None:
        cache, dump, put = self.cache, self.codec.dump, self._put
        for activation in cache.touched.values():
            if activation.is_dirty:
                put(activation, dump(activation.entity))
            elif activation.entity is None and activation.task is None:
                cache.remove(activation)
        cache.touched.clear()

    def _new(self, key: bytes) -> Activation:
        return Activation(key, self._intake.name_of(key), self._clock.stamp)

    def _put(self, activation: Activation, data: bytes | None) -> None:
        self.table.open[activation.key] = data
        activation.is_dirty = False
        if activation.is_stored is (data is None):
            activation.is_stored = data is not None
            self._store.counts[self.type.name] += -1 if data is None else 1
        if (size := len(data) if data else 0) != activation.size:
            self.cache.resize(activation, size)
        if self.on_stored is not None and data is not None:
            self.on_stored(activation.key)


def copy_private(source: Any, target: Any) -> None:
    """Makes the target's private attributes those of the source."""
    given, taken = source.__dict__, target.__dict__
    for name in [name for name in taken if name not in given and _is_private(name)]:
        del taken[name]
    taken.update({name: value for name, value in list(given.items()) if _is_private(name)})


def has_private(entity: Any) -> bool:
    return any(map(_is_private, entity.__dict__))


def _is_private(name: str) -> bool:
    return name[0] == "_" and not name.startswith(_CODEC_PREFIX)
