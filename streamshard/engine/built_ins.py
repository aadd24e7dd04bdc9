"""One shard's dealings with the built-in entities."""

from typing import Any

from streamshard.engine.environment import Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.system_store import SystemStore
from streamshard.errors import InvalidData, NeedsNewerCode, StoreError, TryLater
from streamshard.model import schedules
from streamshard.wire import messages
from streamshard.wire.reports import LimitReport, ScheduleReport
from streamshard.wire.topics import LIMITS, SCHEDULES


def declare_schedules(env: Environment, outbox: Outbox) -> None:
    """As a shard starts."""
    declared = env.app.entities.get(SCHEDULES)
    if declared is not None and declared.role == env.settings.role and not env.pauses.is_whole:
        crons = {name: each.cron for name, each in env.app.schedules.items()}
        arguments = {"shard": outbox.shard, "crons": crons}
        outbox.tell(SCHEDULES, schedules.KEY, messages.named("declare", arguments))


def schedule_reports(env: Environment, store: SystemStore) -> list[ScheduleReport]:
    scheduler = _stored(env, store, SCHEDULES, schedules.KEY)
    return [] if scheduler is None else list(scheduler.reports())


def limit_reports(env: Environment, store: SystemStore) -> list[LimitReport]:
    limiters = ((name, _stored(env, store, LIMITS, name)) for name in env.app.limits)
    return [limiter.report(name) for name, limiter in limiters if limiter is not None]


def _stored(env: Environment, store: SystemStore, type_name: str, key: str) -> Any:
    """None unless it lives in this shard."""
    if (declared := env.app.entities.get(type_name)) is None:
        return None
    topic = env.topics.changelog(type_name)
    try:
        data = next((table.get(key.encode()) for table in store.tables if table.topic == topic), None)
        return None if data is None else declared.state.detach(data, env.directory)
    except (StoreError, InvalidData, NeedsNewerCode, TryLater):
        return None  # The shard's own work meets that too, and says so. A report must not stop the region.
