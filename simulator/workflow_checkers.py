"""The promises of sagas and of retries."""

from collections import Counter
from collections.abc import Iterator

from simulator.history import History
from streamshard.wire import journal, keys


def sagas_undo(history: History) -> Iterator[str]:
    """A saga that failed has undone each booking, the last first, before its answer. Any other has not."""
    for request in history.requests.values():
        booked = [id for id in request.undos.values() if id in history.entries]
        undone = [history.entries[id] for id in request.undos if id in history.entries]
        has_failed = any(answer.error for answer in request.answers)
        for entry in undone:
            if request.undos[entry.id] not in booked:
                yield f"{entry} undoes what never happened"
            elif request.answers and not has_failed:
                yield f"{entry} undoes a saga that completed"
        if has_failed and len(undone) < len(booked):
            yield f"{request.id} failed with {len(booked)} bookings, and undid {len(undone)}"
        if len(undone) == 2 and undone[0].key == undone[1].key and undone[0].position < undone[1].position:
            yield f"{undone[0]} came before {undone[1]}"


def retries_keep_results(history: History) -> Iterator[str]:
    """Every attempt of a retried run has the same draws and the same result of its finished step."""
    for request in history.requests.values():
        if request.stamps:
            entry = history.entries.get(request.id)
            if len(stamps := request.stamps | ({entry.due_ms} if entry else set())) > 1:
                yield f"{request.id} went on with other results than it had: {sorted(stamps)}"


def runs_are_counted(history: History) -> Iterator[str]:
    for shard, table in history.tables.items():
        runs = [journal.RUN.decode(value) for key, value in table.items() if key[:2] == keys.RUN]
        found = Counter("$kept" if run.is_kept else f"${run.state.value}" for run in runs)
        counts = history.checkpoints[shard][-1].counts if history.checkpoints[shard] else {}
        for name, count in {"$kept": found["$kept"], "$workflows": found["$running"]}.items():
            if counts.get(name, 0) != count:
                yield f"shard {shard} counts {counts.get(name, 0)} of {name}, and has {count}"
