"""Starts and stops entities: hooks, background tasks and remembering."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from streamshard.engine.effects import Task
from streamshard.engine.entities.activation import Activation
from streamshard.engine.entities.activations import Activations
from streamshard.engine.entities.context import Context
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.read_only import seal, watch
from streamshard.engine.entities.states import ACTIVE, Life, transition
from streamshard.engine.environment import USER_ERRORS, Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.state.write_set import Commands, WriteSet
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.engine.work import WorkQueue
from streamshard.errors import DataLoss, InvalidData, InvalidValue, NeedsNewerCode, StoreError, TryLater
from streamshard.model.signature import refuse_unrun
from streamshard.wire import keyspaces
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.stored import Remembered, Timer, TimerKind

log = logging.getLogger("streamshard.engine")

RESTART = "restart"


class Lifecycle:
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        outbox: Outbox,
        work: WorkQueue,
        context: Context,
        activations: Activations,
        named_timers: NamedTimers,
        on_stopped: Callable[[Activation], None],
    ) -> None:
        self._env = env
        self._clock = clock
        self._store = store
        self._timers = timers
        self._outbox = outbox
        self._work = work
        self._context = context
        self._activations = activations
        self._type = activations.type
        self._named_timers = named_timers
        self._on_stopped = on_stopped
        self._restart_ms: dict[bytes, int] = {}

    def start(self, activation: Activation) -> None:
        """Raises what reading its state or `on_start` raised, and then the entity is not active."""
        if activation.life is ACTIVE:
            return
        if not self._type.hooks and not self._type.remember:
            # None of users' code runs, and nothing but a message ever starts it.
            self._activations.load(activation)
            activation.life, activation.is_ready = ACTIVE, activation.mailbox is None
            return
        try:
            if self._work.watch is not None:
                self._work.watch.run_hook(self._name(activation, "on_start"), self._load, activation)
            else:
                self._load(activation)
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater):
            activation.entity = None
            if activation.is_remembered:
                self._restart_later(activation)
            raise
        if self._restart_ms:
            self._restart_ms.pop(activation.key, None)
        self._move(activation, ACTIVE)
        if "background" in self._type.hooks and not self._work.is_stopping:
            self._start_background(activation)

    def revive(self, activation: Activation, due_ms: int | None = None) -> None:
        """Starts a remembered entity with no message: at recovery, or at the end of a backoff."""
        is_early = activation.key in self._restart_ms and (due_ms or 0) < self._restart_ms[activation.key]
        if not activation.is_remembered or activation.entity is not None or is_early:
            return
        try:
            self.start(activation)
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater) as error:
            self._warn(activation, "did not start", error)

    def remember(self, activation: Activation) -> None:
        if self._type.remember and not activation.is_remembered:
            activation.is_remembered = True
            since = Remembered(self._clock.now_ms)
            self._store.save(
                keyspaces.REMEMBERED, self._activations.owner(activation.key), since, is_new=True
            )
            self._activations.refresh(activation)
            if activation.life is Life.STOPPED:
                self._move(activation, Life.REMEMBERED)
                self._restart_later(activation)

    def forget(self, activation: Activation) -> None:
        """Unless messages are waiting for it."""
        if activation.is_remembered and not (activation.mailbox is not None and activation.mailbox.mail):
            activation.is_remembered = False
            self._restart_ms.pop(activation.key, None)
            self._store.discard(keyspaces.REMEMBERED, self._activations.owner(activation.key))
            if activation.life in (Life.REMEMBERED, Life.WAITING_FOR_RESTART):
                self._move(activation, Life.STOPPED)

    def passivate(self, activation: Activation) -> None:
        if activation.life is ACTIVE:
            self._move(activation, Life.PASSIVATING)
            if activation.background is None:
                self._stopped(activation)
            else:
                activation.background.cancel()

    def settle(self, activation: Activation) -> None:
        """Once it has no more mail: where its type remembers, only a remembered entity is active."""
        if self._type.remember and not activation.is_remembered:
            self.passivate(activation)
        elif activation.life is Life.REMEMBERED and not self._work.is_stopping:
            # It stayed remembered for the sake of its mail, and none of that started it.
            self.revive(activation)

    def roll_back(self, activation: Activation) -> None:
        """Returns an entity in memory to its stored state, or stops it if this code cannot read that."""
        try:
            self._activations.reload(activation)
        except (InvalidData, NeedsNewerCode):
            self.passivate(activation)

    def release(self, activation: Activation) -> bool:
        """Stops an entity that is idle or in the way, and says whether it can leave memory now."""
        if activation.is_ready and not self._type.hooks and not activation.is_remembered:
            return True
        if activation.task is not None or (activation.is_remembered and activation.entity is not None):
            return False
        self.passivate(activation)
        return activation.entity is None and activation.key not in self._activations.cache.touched

    def _load(self, activation: Activation) -> None:
        self._activations.load(activation)
        if "on_start" in self._type.hooks:
            self._hook(activation, "on_start")

    def _name(self, activation: Activation, hook: str) -> str:
        return f"{self._type.name}.{hook}:{activation.name}"

    def _move(self, activation: Activation, life: Life) -> None:
        activation.life = transition(activation.life, life)
        self._activations.refresh(activation)

    def _stopped(self, activation: Activation) -> None:
        self._unload(activation)
        self._move(activation, Life.REMEMBERED if activation.is_remembered else Life.STOPPED)
        self._on_stopped(activation)

    def _unload(self, activation: Activation) -> None:
        try:
            if "on_stop" in self._type.hooks and self._work.watch is not None:
                self._work.watch.run_hook(
                    self._name(activation, "on_stop"), self._hook, activation, "on_stop"
                )
            elif "on_stop" in self._type.hooks:
                self._hook(activation, "on_stop")
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater) as error:
            self._warn(activation, "failed in on_stop", error)
        self._activations.unload(activation)

    def _restart_later(self, activation: Activation) -> None:
        self._move(activation, Life.WAITING_FOR_RESTART)
        due_ms = self._restart_ms[activation.key] = self._clock.wall_ms + round(
            self._env.settings.restart_backoff * 1000
        )
        self._timers.set(due_ms, Timer(TimerKind.WAKE, self._type.name, activation.key, RESTART))

    def _hook(self, activation: Activation, name: str) -> None:
        context, codec, state = self._context, self._activations.codec, vars(activation.entity)
        context.enter(activation, None)
        context.hook_id, writes, where = self._hook_id(), context.writes, f"{self._type.name}.{name}"
        before = state.copy()
        try:
            refuse_unrun(self._env.user_context().run(getattr(activation.entity, name)), where)
            if codec.settle(state, before, RECORD_BYTES) or (writes.commands and writes.commands.delete):
                raise InvalidValue(
                    f"{where} changed state, which a hook may not. Send the entity an operation instead."
                )
        except BaseException:
            codec.undo(state, before)
            writes.clear()
            raise
        self._apply(activation, writes)

    def _hook_id(self) -> str:
        """A hook has no message, and may not run again, so the ids of its sends need only be new."""
        store = self._store
        place = f"{store.topic}:{self._outbox.shard}:hook:{store.checkpoint.epoch}:{store.next_sequence()}"
        return self._env.message_id(place)

    def _apply(self, activation: Activation, writes: WriteSet) -> Commands:
        commands, writes.commands = writes.commands or Commands(), None
        self._outbox.publish(writes)
        self._named_timers.apply(activation.key, commands.timers)
        return commands

    def _start_background(self, activation: Activation) -> None:
        context = self._context.for_task(activation, None)
        context.hook_id = self._hook_id()
        copy = self._activations.copy(activation.entity, context)
        seal(copy)
        watch(copy, self._activations.codec, activation.name)

        def apply(writes: WriteSet) -> None:
            if self._apply(self._activations.get(activation.key), writes).passivate:
                self.forget(activation)
                self.passivate(activation)

        def hand_over(writes: WriteSet) -> None:
            if task.post is not None:
                task.post(lambda: apply(writes))

        def done(_: Any, error: BaseException | None) -> None:
            context.is_closed = True
            self._background_ended(self._activations.get(activation.key), error)

        context.on_change = hand_over
        task = activation.background = Task(f"{self._type.name}.background", copy.background, done)
        self._work.start(task)
        if (watching := self._work.watch) is not None:
            watching.adopt(task, watching.suspect(self._name(activation, "background"), is_hook=True))

    def _background_ended(self, activation: Activation, error: BaseException | None) -> None:
        activation.background = None
        is_asked = activation.life is Life.PASSIVATING
        if error is not None and not (is_asked and isinstance(error, asyncio.CancelledError)):
            self._warn(activation, "failed in background", error)
        if is_asked:
            self._stopped(activation)
        elif error is not None:
            self._unload(activation)
            if activation.is_remembered:
                self._restart_later(activation)
            else:
                self._move(activation, Life.STOPPED)

    def _warn(self, activation: Activation, what: str, error: BaseException) -> None:
        counters = self._env.counters
        count = counters["hook_failures"] = counters["hook_failures"] + 1
        if count <= 10 or count.bit_count() == 1:
            log.warning("%s %r %s.", self._type.name, activation.name, what, exc_info=error)
