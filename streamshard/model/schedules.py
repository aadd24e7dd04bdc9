"""`app.schedule`: one built-in entity keeps a cron timer for each schedule.

Whenever a shard of its role starts, it tells that entity which schedules its code declares. The newest
declaration that any shard still runs is in force. So old code cannot undo a deploy, and a rollback works.
"""

import dataclasses
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from streamshard.errors import DeclarationError, InvalidValue
from streamshard.model import cron
from streamshard.model.built_in import context_of
from streamshard.model.call import Call
from streamshard.model.durations import due_ms as time_ms
from streamshard.model.durations import to_datetime
from streamshard.model.entity import Entity, field
from streamshard.model.names import check_name
from streamshard.model.operation import op
from streamshard.model.signature import is_async
from streamshard.wire.reports import ScheduleReport
from streamshard.wire.stored import Cron

KEY = "all"
_MOST_OWED = 10_000


@dataclass(frozen=True)
class Schedule:
    cron: Cron
    make_call: Callable[[datetime], Call[Any] | None]

    @classmethod
    def declared(cls, name: str, expression: str, make_call: Any, tz: object, catch_up: bool) -> "Schedule":
        where = f"The schedule {check_name(name, 'The name of a schedule')}"
        if isinstance(make_call, Call):
            make_call.discard()
        if not _takes_due_time(make_call):
            raise DeclarationError(
                f"{where} needs a plain function that takes the due time and returns a call, "
                'such as lambda due: close_books(f"books-{due:%F}").'
            )
        try:
            return cls(cron.parse(expression, tz, catch_up), make_call)
        except InvalidValue as error:
            raise DeclarationError(f"{where}: {error}") from None


def _takes_due_time(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return not is_async(function)


@dataclass
class Declaration:
    crons: dict[str, Cron]
    shards: list[int]
    """Those whose code has it."""


@dataclass
class Series:
    cron: Cron
    next_ms: int | None
    last_ms: int | None = None
    owed_ms: list[int] = dataclasses.field(default_factory=list)
    """Runs that wait for code that has this schedule."""


class Scheduler(Entity):
    declarations: list[Declaration] = field(default_factory=list)
    """The oldest first."""
    series: dict[str, Series] = field(default_factory=dict)

    @op
    def declare(self, shard: int, crons: dict[str, Cron]) -> None:
        ctx = context_of(self)
        ctx.require_format("Schedules")
        if shard != ctx.shard:
            self._note(shard, crons)
        self._update()

    @op
    def fall_due(self, name: str) -> None:
        # After an outage this may come before any shard has declared what the new code has.
        before = self.series[name].cron
        self._update()
        due_ms, series = time_ms(0, None, self.ctx.message.timestamp) or 0, self.series.get(name)
        if series is not None and series.cron == before:
            series.next_ms = cron.next_ms(series.cron, due_ms)
            if series.last_ms is None or due_ms > series.last_ms:
                series.last_ms = due_ms
                self._start(name, due_ms)

    @op
    def run(self, name: str, due: datetime) -> None:
        """A message of its own, so that a failure is one dead letter, which can be redriven."""
        if (series := self.series.get(name)) is None:
            return
        if (schedule := context_of(self).app.schedules.get(name)) is None:
            kept = series.owed_ms[-_MOST_OWED:] if series.cron.catch_up else []
            series.owed_ms = [*kept, time_ms(0, None, due) or 0]
        elif isinstance(call := schedule.make_call(due.astimezone(ZoneInfo(series.cron.tz))), Call):
            self.ctx.send(call)
        elif call is not None:
            raise InvalidValue(
                f"The schedule {name} must return a call, such as Report.write(key), or None. "
                f"It returned a {type(call).__name__}."
            )

    def reports(self) -> list[ScheduleReport]:
        return [
            ScheduleReport(name, each.cron.expression, each.cron.tz, each.last_ms, each.next_ms)
            for name, each in sorted(self.series.items())
        ]

    def _note(self, shard: int, crons: dict[str, Cron]) -> None:
        count = context_of(self).app.shards
        # Until a shard says otherwise, it runs code from before there were schedules.
        declarations = list(self.declarations) or [Declaration({}, list(range(count)))]
        if all(each.crons != crons for each in declarations):
            declarations.append(Declaration(crons, []))
        for each in declarations:
            others = [number for number in each.shards if number != shard and number < count]
            each.shards = [*others, shard] if each.crons == crons else others
        self.declarations = [each for each in declarations if each.shards]

    def _update(self) -> None:
        ctx = context_of(self)
        self._note(ctx.shard, {name: each.cron for name, each in ctx.app.schedules.items()})
        crons = self.declarations[-1].crons
        for name in sorted(self.series.keys() - crons.keys()):
            del self.series[name]
            ctx.cancel_timer(name)
        for name, wanted in crons.items():
            series = self.series.get(name)
            if series is None or series.cron != wanted:
                series = dataclasses.replace(series or Series(wanted, None), cron=wanted)
                series.next_ms, self.series[name] = cron.next_ms(wanted, ctx.wall_ms), series
                call = type(self).fall_due(KEY, name)
                ctx.send(call, cron=wanted.expression, tz=wanted.tz, catch_up=wanted.catch_up, name=name)
            if series.owed_ms and name in ctx.app.schedules:
                for due_ms in series.owed_ms:
                    self._start(name, due_ms)
                series.owed_ms = []

    def _start(self, name: str, due_ms: int) -> None:
        self.ctx.send(type(self).run(KEY, name, to_datetime(due_ms)))
