"""Realistic bugs, patched into the production code from outside, to show that the simulator can fail."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partialmethod
from typing import Any
from unittest.mock import patch

from simulator.history import TOPICS
from streamshard.engine.entities.admission import Admission
from streamshard.engine.entities.deduplication import Deduplicator
from streamshard.engine.entities.host import EntityHost
from streamshard.engine.entities.invocation import Invoker
from streamshard.engine.entities.locks import Locks
from streamshard.engine.entities.named_timers import NamedTimers
from streamshard.engine.entities.outcomes import Outcomes
from streamshard.engine.permits import Permit
from streamshard.engine.shard import Shard
from streamshard.engine.state.collections import Collections
from streamshard.engine.state.overlay import Table
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.state.write_set import WriteSet
from streamshard.engine.time.id_expiry import IdExpiry
from streamshard.engine.time.ordering import OrderedHost
from streamshard.engine.time.parked_events import EventMailboxes
from streamshard.engine.time.shard_time import EventOutbox
from streamshard.engine.work_runner import WorkRunner
from streamshard.engine.workflows.acquisition import Acquirer
from streamshard.engine.workflows.carried import Carried
from streamshard.engine.workflows.steps import Fiber
from streamshard.kafka.protocol import MustAbort, TransactorLost
from streamshard.model.limiter import Limiter
from streamshard.region.assignment.feed import Feed
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.commit.committer import Committer
from streamshard.region.commit.local_signals import LocalSignals
from streamshard.region.restore.replica import Replica
from streamshard.region.restore.store_checkpoint import StoreCheckpoint
from streamshard.testing.kafka.admin import MemoryAdmin
from streamshard.testing.kafka.producers import MemoryTransactor
from streamshard.wire import keys

Wrapper = Callable[..., Any]


@dataclass(frozen=True)
class Bug:
    owner: type
    method: str
    wrapper: Wrapper
    """Takes `self`, the real method, and that method's arguments."""
    faults: tuple[str, ...]
    kinds: tuple[str, ...]
    """The faults and the requests that bring it out soonest."""

    def planted(self) -> AbstractContextManager[object]:
        real = getattr(self.owner, self.method)
        return patch.object(self.owner, self.method, partialmethod(self.wrapper, real))


BUGS: dict[str, Bug] = {}


def _bug(owner: type, method: str, faults: str, kinds: str) -> Callable[[Wrapper], Wrapper]:
    def register(wrapper: Wrapper) -> Wrapper:
        BUGS[wrapper.__name__] = Bug(owner, method, wrapper, tuple(faults.split()), tuple(kinds.split()))
        return wrapper

    return register


@_bug(MemoryAdmin, "end_offsets", "handoff_behind_markers", "deposit pay")
def restore_to_the_last_stable_offset(admin: Any, real: Any, partitions: Any) -> Any:
    return {each: admin._broker.log(each).stable_offset for each in real(admin, partitions)}


@_bug(Committer, "_offsets", "zombie", "later arm")
def no_offset_for_a_timer_only_commit(committer: Any, real: Any, effects: Any) -> Any:
    return real(committer, [each for each in effects if each.next_offsets])


@_bug(SystemStore, "state_table", "restart freeze", "deposit")
def cache_kept_across_ownership(store: Any, real: Any, type_name: str) -> Any:
    table, cache = real(store, type_name), vars(store._env).setdefault(f"cache of {type_name}", {})
    get, take = table.get, table.take
    table.get = lambda key: cache[key] if key in cache and key not in table.open else get(key)
    table.take = lambda: cache.update(table.open) or take()
    return table


@_bug(Shard, "take_effects", "crash_in_commit", "deposit")
def store_written_before_the_commit(shard: Any, real: Any) -> Any:
    effects = real(shard)
    shard.store._store.write([(table._prefix, table._flying) for table in shard.store.tables])
    return effects


@_bug(Locks, "accept_release", "", "inspect stale_release deposit")
def stale_release_accepted(locks: Any, real: Any, activation: Any, release: Any) -> Any:
    if activation.mailbox is not None and activation.mailbox.holder is not None:
        release.holder = activation.mailbox.holder
    return real(locks, activation, release)


@_bug(MemoryTransactor, "commit", "unknown_outcome", "deposit")
def unknown_outcome_taken_for_an_abort(transactor: Any, real: Any) -> Any:
    try:
        return real(transactor)
    except TransactorLost as error:
        transactor._lost = None
        raise MustAbort(str(error)) from None


@_bug(MemoryTransactor, "write", "abort crash_in_commit", "deposit read")
def reply_sent_before_the_commit(transactor: Any, real: Any, records: Any) -> None:
    records, producer = list(records), transactor._process.producer()
    for record in records:
        if record[0] == TOPICS.replies:
            producer.write(record)
    real(transactor, [record for record in records if record[0] != TOPICS.replies])


@_bug(StoreCheckpoint, "may_miss_deletion", "long_absence", "close arm settle")
def old_store_trusted_after_compaction(*_: Any) -> bool:
    return False


@_bug(Replica, "_write", "restart", "close")
def deletions_never_reach_the_store(replica: Any, real: Any, changes: Any) -> None:
    kept = {topic: each for topic, each in changes.items() if not topic.endswith(".changelog")}
    states = {topic: {k: v for k, v in each.items() if v is not None} for topic, each in changes.items()}
    real(replica, states | kept)


@_bug(Table, "get", "slow_thread", "deposit close")
def reads_skip_the_batch_in_flight(table: Any, real: Any, key: bytes) -> Any:
    is_hidden = table.topic.endswith(".changelog") and key not in table.open
    return table._store.get(table._prefix + key) if is_hidden else real(table, key)


@_bug(Shard, "pass_markers", "retention", "close")
def checkpoint_stops_before_a_commit_marker(*_: Any) -> None:
    pass


@_bug(WorkRunner, "_due_timer", "", "later deposit")
def timers_rounded_to_the_second(runner: Any, real: Any) -> Any:
    key = runner._timers.first()
    return key if key is not None and keys.due_ms(key) // 1000 <= runner.horizon_ms // 1000 else None


@_bug(NamedTimers, "apply", "", "arm close")
def alarm_outlives_its_entity(timers: Any, real: Any, key: bytes, changes: Any) -> None:
    real(timers, key, [change for change in changes if change.name is not None])


@_bug(Deduplicator, "scheduled", "", "later")
def scheduled_message_not_deduplicated(deduplicator: Any, real: Any, delivery: Any) -> None:
    delivery.envelope.headers = [each for each in delivery.envelope.headers if each[0] != "streamshard.id"]


@_bug(IdExpiry, "expect", "", "deposit later")
def ids_swept_before_their_time(expiry: Any, real: Any, expires_ms: int) -> None:
    expiry.forget = lambda key, data: expiry._store.delete(key)
    real(expiry, expiry._clock.wall_ms)


@_bug(WriteSet, "clear", "", "pay deposit")
def failed_operation_keeps_its_sends(*_: Any) -> None:
    pass


@_bug(Invoker, "compile", "", "pay deposit")
def failed_operation_keeps_its_changes(invoker: Any, real: Any, *arguments: Any) -> Any:
    with patch.object(invoker._codec, "undo", lambda state, before: None):
        return real(invoker, *arguments)


@_bug(LocalSignals, "_is_open", "restart", "pay source")
def local_signal_overtakes_one_in_kafka(*_: Any) -> bool:
    return True


@_bug(Hosting, "_close_run", "store_error", "pay source")
def shard_outlives_one_that_it_signalled(hosting: Any, real: Any, number: int) -> None:
    hosting.linked = set()
    real(hosting, number)


@_bug(EntityHost, "recover", "crash restart", "settle vault")
def mail_and_remembered_entities_not_recovered(*_: Any) -> Any:
    return iter(())


@_bug(Admission, "_is_next", "", "flaky deposit")
def message_overtakes_a_retry(admission: Any, real: Any, delivery: Any) -> Any:
    mailbox, method = delivery.activation.mailbox, delivery.method
    is_waiting = mailbox is not None and mailbox.waiting
    return (is_waiting and method is not None and method.signature.name == "deposit") or real(
        admission, delivery
    )


@_bug(EventOutbox, "note_signals", "", "tick")
def watermark_passes_a_signal_in_flight(*_: Any) -> None:
    pass


@_bug(Feed, "short_of", "", "tick")
def watermark_passes_an_unread_inbox(*_: Any) -> set[Any]:
    return set()


@_bug(EventMailboxes, "holds", "", "tick")
def watermark_passes_parked_mail(*_: Any) -> list[Any]:
    return []


@_bug(OrderedHost, "holds", "", "tick")
def window_closes_before_those_that_feed_it(host: Any, real: Any) -> Any:
    return host._mailboxes.holds()


@_bug(Locks, "release", "", "transfer")
def rollback_publishes_tentative_work(locks: Any, real: Any, delivery: Any, release: Any) -> None:
    release.commit = True
    real(locks, delivery, release)


@_bug(Acquirer, "_give_back", "", "transfer inspect")
def later_locks_kept_while_waiting(*_: Any) -> None:
    pass


@_bug(Acquirer, "take", "", "transfer inspect")
def busy_entity_taken_for_locked(acquirer: Any, real: Any, instance: Any, answer: Any) -> None:
    answer.is_busy = False
    real(acquirer, instance, answer)


@_bug(Locks, "release", "", "retire deposit")
def work_on_a_copy_lost_before_the_next_call(locks: Any, real: Any, delivery: Any, release: Any) -> None:
    release.work = None if release.keeps_lock else release.work
    real(locks, delivery, release)


@_bug(Locks, "_copy", "", "transfer deposit")
def copy_taken_from_the_disk_alone(locks: Any, real: Any, activation: Any) -> Any:
    if (copy := real(locks, activation)) is not None:
        table = locks._activations.table
        copy.state = table._store.get(table._prefix + activation.key)
    return copy


@_bug(Fiber, "_must_finish", "restart", "trip cancel")
def cancel_passes_a_call_that_a_saga_must_undo(fiber: Any, real: Any, awaited: Any, cancellation: Any) -> Any:
    return real(fiber, awaited, cancellation) and (fiber.is_undoing or not awaited.is_entity_call)


@_bug(Carried, "match", "restart", "mend")
def retry_repeats_a_finished_step(carried: Any, real: Any, kind: Any, *request: Any) -> Any:
    return None if kind.value == "run" else real(carried, kind, *request)


@_bug(Limiter, "_is_orphan", "crash", "purchase")
def crash_leaks_its_permits(*_: Any) -> bool:
    return False


@_bug(Permit, "start", "", "purchase")
def permit_used_before_its_time(permit: Any, real: Any, task: Any) -> None:
    real(permit, task)
    task.start_ms = None


@_bug(Outcomes, "_keep", "", "restock shelf")
def rollback_keeps_its_items(outcomes: Any, real: Any, activation: Any, tentative: Any, *others: Any) -> None:
    real(outcomes, activation, tentative, *others)
    outcomes._activations.collections.apply(activation.key, tentative.items)


@_bug(Collections, "delete_all", "", "shelf")
def items_outlive_their_entity(*_: Any) -> None:
    pass
