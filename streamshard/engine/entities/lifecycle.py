"""Starts and stops entities: hooks, background tasks and remembering."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from streamshard.engine.effects import Task
from streamshard.engine.entities.cell import Cell
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.context import TaskContext, Wishes
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.states import Life, transition
from streamshard.engine.environment import USER_ERRORS
from streamshard.errors import DataLoss, InvalidData, InvalidValue, NeedsNewerCode, StoreError, TryLater
from streamshard.wire import keys, stored
from streamshard.wire.limits import RECORD_BYTES
from streamshard.wire.records import Outgoing
from streamshard.wire.stored import Remembered, Timer, TimerKind

log = logging.getLogger("streamshard.engine")

RESTART = "restart"


class Lifecycle:
    def __init__(self, cells: Cells, timers: NamedTimers, on_stopped: Callable[[Cell], None]) -> None:
        self._cells = cells
        self._site = cells.site
        self._type = cells.type
        self._timers = timers
        self._on_stopped = on_stopped
        self._restart_ms: dict[bytes, int] = {}

    def start(self, cell: Cell) -> None:
        """Raises what reading its state or `on_start` raised, and then the entity is not active."""
        if cell.life is Life.ACTIVE:
            return
        try:
            self._cells.load(cell)
            self._hook(cell, "on_start")
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater):
            cell.entity = None
            if cell.is_remembered:
                self._restart_later(cell)
            raise
        self._restart_ms.pop(cell.key, None)
        self._move(cell, Life.ACTIVE)
        if "background" in self._type.hooks and not self._site.is_stopping:
            self._start_background(cell)

    def revive(self, cell: Cell, due_ms: int | None = None) -> None:
        """Starts a remembered entity with no message: at recovery, or at the end of a backoff."""
        is_early = cell.key in self._restart_ms and (due_ms or 0) < self._restart_ms[cell.key]
        if not cell.is_remembered or cell.entity is not None or is_early:
            return
        try:
            self.start(cell)
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater) as error:
            self._warn(cell, "did not start", error)

    def remember(self, cell: Cell) -> None:
        if self._type.remember and not cell.is_remembered:
            cell.is_remembered = True
            value = stored.REMEMBERED.encode(Remembered(self._site.now_ms), self._site.env.format)
            self._site.ledger.add(keys.REMEMBERED + self._cells.owner(cell.key), value)
            self._cells.refresh(cell)
            if cell.life is Life.STOPPED:
                self._move(cell, Life.REMEMBERED)
                self._restart_later(cell)

    def forget(self, cell: Cell) -> None:
        """Unless messages are waiting for it."""
        if cell.is_remembered and not (cell.gate is not None and cell.gate.mail):
            cell.is_remembered = False
            self._restart_ms.pop(cell.key, None)
            self._site.ledger.delete(keys.REMEMBERED + self._cells.owner(cell.key))
            if cell.life in (Life.REMEMBERED, Life.WAITING_FOR_RESTART):
                self._move(cell, Life.STOPPED)

    def passivate(self, cell: Cell) -> None:
        if cell.life is Life.ACTIVE:
            self._move(cell, Life.PASSIVATING)
            if cell.background is None:
                self._stopped(cell)
            else:
                cell.background.cancel()

    def roll_back(self, cell: Cell) -> None:
        """Returns an entity in memory to its stored state, or stops it if this code cannot read that."""
        try:
            self._cells.reload(cell)
        except (InvalidData, NeedsNewerCode):
            self.passivate(cell)

    def release(self, cell: Cell) -> bool:
        """Stops an entity that is idle or in the way, and says whether its cell can go now."""
        if cell.is_plain and not self._type.hooks and not cell.is_remembered:
            return True
        if cell.task is not None or (cell.is_remembered and cell.entity is not None):
            return False
        self.passivate(cell)
        return cell.entity is None and cell.key not in self._cells.residents.touched

    def _move(self, cell: Cell, life: Life) -> None:
        cell.life = transition(cell.life, life)
        self._cells.refresh(cell)

    def _stopped(self, cell: Cell) -> None:
        self._unload(cell)
        self._move(cell, Life.REMEMBERED if cell.is_remembered else Life.STOPPED)
        self._on_stopped(cell)

    def _unload(self, cell: Cell) -> None:
        try:
            self._hook(cell, "on_stop")
        except (StoreError, DataLoss):
            raise
        except (*USER_ERRORS, TryLater) as error:
            self._warn(cell, "failed in on_stop", error)
        self._cells.unload(cell)

    def _restart_later(self, cell: Cell) -> None:
        site = self._site
        self._move(cell, Life.WAITING_FOR_RESTART)
        due_ms = self._restart_ms[cell.key] = site.now_ms + round(site.env.settings.restart_backoff * 1000)
        site.set_timer(due_ms, Timer(TimerKind.WAKE, self._type.name, cell.key, RESTART))

    def _hook(self, cell: Cell, name: str) -> None:
        if name not in self._type.hooks:
            return
        context, codec, state = self._cells.context, self._cells.codec, vars(cell.entity)
        context.enter(cell, None)
        before, mark = state.copy(), len(context.records)
        try:
            getattr(cell.entity, name)()
            if codec.settle(state, before, RECORD_BYTES) or (context.wishes and context.wishes.delete):
                raise InvalidValue(
                    f"{self._type.name}.{name} changed state, which a hook may not. "
                    "Send the entity an operation instead."
                )
        except BaseException:
            codec.undo(state, before)
            context.take(mark)
            raise
        self._apply(cell, *context.take(mark))

    def _apply(self, cell: Cell, records: list[Outgoing], wishes: Wishes | None) -> None:
        for record in records:
            self._site.outbox.add(record)
        if wishes is not None:
            self._timers.apply(cell, wishes.timers)

    def _start_background(self, cell: Cell) -> None:
        context = TaskContext(self._site, self._type.name, cell, None)
        twin = self._cells.copy(cell.entity, context)

        def apply(records: list[Outgoing], wishes: Wishes | None) -> None:
            self._cells.get(cell.key)
            self._apply(cell, records, wishes)
            if wishes is not None and wishes.passivate:
                self.forget(cell)
                self.passivate(cell)

        def hand_over() -> None:
            taken = context.take(0)
            if task.post is not None:
                task.post(lambda: apply(*taken))

        def done(_: Any, error: BaseException | None) -> None:
            context.is_closed = True
            self._background_ended(self._cells.get(cell.key), error)

        context.on_change = hand_over
        task = cell.background = Task(f"{self._type.name}.background", twin.background, done)
        self._site.start(task)

    def _background_ended(self, cell: Cell, error: BaseException | None) -> None:
        cell.background = None
        is_asked = cell.life is Life.PASSIVATING
        if error is not None and not (is_asked and isinstance(error, asyncio.CancelledError)):
            self._warn(cell, "failed in background", error)
        if is_asked:
            self._stopped(cell)
        elif error is not None:
            self._unload(cell)
            if cell.is_remembered:
                self._restart_later(cell)
            else:
                self._move(cell, Life.STOPPED)

    def _warn(self, cell: Cell, what: str, error: BaseException) -> None:
        counters = self._site.env.counters
        count = counters["hook_failures"] = counters["hook_failures"] + 1
        if count <= 10 or count.bit_count() == 1:
            log.warning("%s %r %s.", self._type.name, cell.name, what, exc_info=error)
