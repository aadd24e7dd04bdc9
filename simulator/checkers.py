"""One function for each promise. Each reads a `History`, and yields what breaks that promise."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import pairwise

from simulator.bank import Account, app, receipt
from simulator.history import Entry, History, Request
from simulator.limits import limits_hold, no_permit_leaks
from simulator.tick_checkers import results_follow_from_partitions, windows_close_once
from simulator.workflow_checkers import retries_keep_results, runs_are_counted, sagas_undo
from streamshard.codec import NO_SCHEMAS
from streamshard.wire import keys, stored
from streamshard.wire.topics import LIMITS

Checker = Callable[[History], Iterator[str]]


def each_effect_once(history: History) -> Iterator[str]:
    """No effect repeats, comes from nowhere, or outlives its request's failure."""
    failures = history.failures()
    for entries in history.accounts.values():
        for entry in entries:
            request = history.requests.get(entry.id.partition("/")[0])
            if (first := history.entries[entry.id]) is not entry:
                yield f"{entry} repeats {first}"
            elif request is None or (
                entry.kind != "ring"
                and request.effects.get(request.undos.get(entry.id, entry.id)) != entry.key
            ):
                yield f"nobody asked for {entry}"
            elif request.id in failures and request.is_atomic:
                yield f"{entry} took effect, but its request failed with {failures[request.id][0]}"


def effects_in_order(history: History) -> Iterator[str]:
    """From one client or one account, to one account."""
    latest: dict[tuple[str, str], Entry] = {}
    sent = [(r.sender, r.id) for r in history.requests.values() if r.sender and r.is_delivered]
    for key, entries in history.accounts.items():
        sent += [(key, f"{entry.id}/credit") for entry in entries if entry.kind in ("pay", "close")]
    for sender, id in sent:
        if (entry := history.entries.get(id)) is not None and not entry.due_ms:
            earlier = latest.get((sender, entry.key))
            if earlier is not None and earlier.position > entry.position:
                yield f"{entry} overtook {earlier}, though {sender} sent it later"
            latest[sender, entry.key] = entry


def state_follows_effects(history: History) -> Iterator[str]:
    """Each operation saw the state that the last one left, and the changelog has the last state."""
    states = history.states()
    for key in sorted({*history.accounts, *states}):
        number, balance, now_ms = 0, 0, 0
        for entry in history.accounts.get(key, ()):
            if (entry.number, entry.balance) != (number + 1, balance + entry.amount):
                yield (
                    f"{entry} is number {entry.number} and started from {entry.balance - entry.amount}, "
                    f"but number {number} left {balance}"
                )
            if entry.now_ms < now_ms:
                yield f"time went back by {now_ms - entry.now_ms} ms at {entry}"
            number, balance, now_ms = (
                0 if entry.kind == "close" else entry.number,
                entry.balance,
                entry.now_ms,
            )
        state = states.get(key)
        found = state and (state.entries, state.balance)
        if found != ((number, balance) if number else None):
            yield f"{key} is stored as {found}, but its ledger ends at {(number, balance)}"


def one_writer(history: History) -> Iterator[str]:
    """Each epoch of a shard has one region, and no owner starts from behind the last."""
    for shard, checkpoints in history.checkpoints.items():
        for old, new in pairwise(checkpoints):
            who = f"{new.region} in epoch {new.epoch} of shard {shard}"
            if new.epoch < old.epoch or (new.epoch == old.epoch and new.region != old.region):
                yield f"{who} committed after {old.region} in epoch {old.epoch}"
            elif new.next_sequence < old.next_sequence or any(
                new.next_offsets.get(name, 0) < offset for name, offset in old.next_offsets.items()
            ):
                yield f"{who} committed a checkpoint that is behind the one before it"


def stores_equal_rebuilds(history: History) -> Iterator[str]:
    for shard, store in history.stores.items():
        table = history.tables[shard]
        # A store also keeps notes of its own, such as how far it has read each changelog.
        ours = {key for key in store if key.startswith((keys.VERSION, b"\xff"))}
        for key in sorted(key for key in {*ours, *table} if store.get(key) != table.get(key)):
            yield f"shard {shard} has {key!r} as {store.get(key)!r} on disk, and {table.get(key)!r} in Kafka"


def replies_are_true(history: History) -> Iterator[str]:
    """A result is its effect's own, comes only once that has committed, and is the same for a repeat."""
    for request in history.requests.values():
        for answer in request.answers:
            if request.kind == "read":
                yield from _read_is_true(history, request, answer.value, answer.moment)
            elif answer.error != request.answers[0].error:
                yield f"{request.id} was answered in two ways: {request.answers[0]} and {answer}"
            elif not answer.error:
                entry = history.entries.get(next(iter(request.effects), ""))
                if entry is None or entry.moment > answer.moment:
                    yield f"{request.id} was answered before its effect was committed"
                elif answer.value != receipt(entry.id, entry.balance):
                    yield f"{request.id} was answered {answer.value!r}, but {entry} left {entry.balance}"


def _read_is_true(history: History, request: Request, state: object, moment: int) -> Iterator[str]:
    least = history.entries[request.after].position if request.after in history.entries else -1
    if isinstance(state, Account):
        entry = history.entries.get(state.last)
        if entry is None or entry.moment > moment or entry.balance != state.balance:
            yield f"the read {request.id} showed {state.last} with {state.balance}, which was not committed"
        elif entry.position < least:
            yield f"the read {request.id} showed {entry}, and missed {request.after}, which had returned"
    elif least >= 0 and all(entry.kind != "close" for entry in history.accounts[request.key][least:]):
        yield f"the read {request.id} found no {request.key}, though {request.after} had returned"


def failures_are_deserved(history: History) -> Iterator[str]:
    for id, errors in history.failures().items():
        if len(errors) > 1 or errors[0] not in history.requests[id].errors:
            yield f"{id} failed with {', '.join(errors)}"
    for letter in history.dead_letters:
        if history.request_of(letter) is None:
            yield f"a dead letter came from {letter.topic} {letter.key!r}: {letter.type_name}: {letter.cause}"


def no_early_timer(history: History) -> Iterator[str]:
    """Nor does an alarm ring once it was replaced, cancelled or deleted."""
    for entries in history.accounts.values():
        alarm = ""
        for entry in entries:
            if (early_ms := entry.due_ms - min(entry.now_ms, entry.written_ms + history.lead_ms)) > 0:
                yield f"{entry} came {early_ms} ms early"
            if entry.kind == "ring" and not entry.id.startswith(f"{alarm}/"):
                yield f"{entry} rang, but the alarm that was set is {alarm or 'none'}"
            if entry.kind in ("arm", "close") or entry.id.endswith("/ring0"):
                alarm = entry.id if entry.kind == "arm" else ""


def locks_exclude(history: History) -> Iterator[str]:
    """Nothing comes between the two entries that a workflow makes under one lock."""
    for entries in history.accounts.values():
        for before, entry in pairwise(entries):
            if "/shut" in entry.id and before.id != entry.id.replace("/shut", "/open"):
                yield f"{before} ran while the account was locked for {entry.id}"


def money_is_conserved(history: History) -> Iterator[str]:
    held = sum(state.balance for state in history.states().values())
    income = sum(r.income for r in history.requests.values() if r.id in history.entries)
    if held != income:
        yield f"the accounts hold {held}, but {income} came in"


def all_work_finishes(history: History) -> Iterator[str]:
    """Every request has its answer, and its effects or its failure."""
    failures = history.failures()
    for request in history.requests.values():
        missing = [id for id in request.effects if id not in history.entries]
        if not request.is_delivered and len(missing) == len(request.effects):
            continue
        if request.is_call and not request.answers:
            yield f"{request.id} got no answer"
        elif request.id in failures or request.kind == "read":
            continue
        elif missing or not request.effects:
            yield f"{request.id} did not fail, and lacks {', '.join(missing) or 'its dead letter'}"
    for entries in history.accounts.values():
        last = next((entry for entry in reversed(entries) if entry.kind in ("arm", "close")), None)
        alarm = history.requests.get(last.id) if last else None
        if alarm and alarm.rings and f"{alarm.id}/ring0" not in history.entries:
            yield f"the alarm {alarm.id} has not rung {alarm.rings} times"


def nothing_is_left(history: History) -> Iterator[str]:
    """No lock, mail, alarm, scheduled message or remembered entity, and each shard's counts are true."""
    waiting = {keys.GATE: "a lock or a mailbox", keys.MAIL: "mail", keys.HOLDER_MAIL: "a holder's mail"}
    waiting |= {keys.NAMED_TIMER: "an alarm", keys.REMEMBERED: "a remembered entity"}
    for shard, table in history.tables.items():
        for key, value in table.items():
            if key[:2] in waiting:
                yield f"shard {shard} still has {waiting[key[:2]]}: {keys.split_owner(key)[:2]}"
            elif key[:2] == keys.TIMER and stored.TIMER.decode(value).kind is stored.TimerKind.DELIVER:
                yield f"shard {shard} still has a scheduled message"
        found = Counter("$timers" if key[:2] == keys.TIMER else key.partition(b"\0")[0] for key in table)
        counts = history.checkpoints[shard][-1].counts if history.checkpoints[shard] else {}
        for name, count in {
            "$timers": found["$timers"],
            "Account": found[b"\xffAccount"],
            "$mail": 0,
        }.items():
            if counts.get(name, 0) != count:
                yield f"shard {shard} counts {counts.get(name, 0)} of {name}, and has {count}"


def items_are_cleaned_up(history: History) -> Iterator[str]:
    """The items that are stored are just those that shelves have."""
    for shard, table in history.tables.items():
        states = [value for key, value in table.items() if key.startswith(keys.state_prefix("Shelf"))]
        shelves = [app.entities["Shelf"].state.detach(state, NO_SCHEMAS) for state in states]
        held = sum(len(shelf.places) + len(shelf.lines) for shelf in shelves)
        kinds = Counter(key[:2] for key in table if not key.startswith(LIMITS.encode(), 2))
        if (kinds[keys.ITEM], kinds[keys.GARBAGE]) != (held, 0):
            yield f"shard {shard} stores {kinds[keys.ITEM]} items, and its shelves have {held}"


ALWAYS: tuple[Checker, ...] = (
    each_effect_once,
    effects_in_order,
    state_follows_effects,
    one_writer,
    stores_equal_rebuilds,
    replies_are_true,
    failures_are_deserved,
    no_early_timer,
    locks_exclude,
    sagas_undo,
    retries_keep_results,
    windows_close_once,
    limits_hold,
)
"""These hold after every commit."""

AT_REST: tuple[Checker, ...] = (
    all_work_finishes,
    nothing_is_left,
    items_are_cleaned_up,
    money_is_conserved,
    runs_are_counted,
    no_permit_leaks,
    results_follow_from_partitions,
)
"""These hold once faults have stopped and the regions have had time."""


def is_at_rest(history: History) -> bool:
    unfinished = (
        all_work_finishes,
        nothing_is_left,
        items_are_cleaned_up,
        results_follow_from_partitions,
        no_permit_leaks,
    )
    return not any(next(checker(history), None) for checker in unfinished)


def violations(history: History, checkers: tuple[Checker, ...] = ALWAYS + AT_REST) -> list[str]:
    """The first few of each checker, after its name."""
    return [
        f"{checker.__name__}: {found}"
        for checker in checkers
        for _, found in zip(range(3), checker(history), strict=False)
    ]
