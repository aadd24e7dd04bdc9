"""Counts and times messages while someone watches `top`.

It is put around the functions that run them, and taken off again, so that it costs nothing otherwise.
"""

import heapq
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.work import Receiver
from streamshard.wire.messages import Failure
from streamshard.wire.records import Incoming

Loads: TypeAlias = dict[tuple[str, str], list[float]]
"""The count and the seconds, by a type and a key, or a type and an operation."""

_MOST_KEYS = 50_000
"""Past that the quieter half is forgotten, so the counts of quiet keys may be too low."""


class Meter:
    def __init__(self, now_s: Callable[[], float]) -> None:
        self.keys: Loads = {}
        self.operations: Loads = {}
        self.now_s = now_s

    def add(self, type_name: str, operation: str, key: str | None, count: int, busy_s: float) -> None:
        _add(self.operations, (type_name, operation), count, busy_s)
        if key is not None:
            _add(self.keys, (type_name, key), count, busy_s)

    def absorb(self, other: "Meter") -> None:
        for own, theirs in ((self.keys, other.keys), (self.operations, other.operations)):
            for name, (count, busy_s) in theirs.items():
                _add(own, name, count, busy_s)

    def around(self, type_name: str, operation: str, invoke: Callable[[Delivery, Any], Any]) -> Any:
        def metered(delivery: Delivery, entity: Any) -> Any:
            activation, start_s = delivery.activation, self.now_s()
            try:
                return invoke(delivery, entity)
            finally:
                self.add(type_name, operation, activation.name, 1, self.now_s() - start_s)
                if (task := activation.task) is not None:
                    task.done = self._until_done(type_name, operation, activation.name, task.done)

        return metered

    def _until_done(self, type_name: str, operation: str, key: str, done: Callable[..., None]) -> Any:
        start_s = self.now_s()

        def metered(result: Any, error: BaseException | None) -> None:
            self.add(type_name, operation, key, 0, self.now_s() - start_s)
            done(result, error)

        return metered


class Invokers:
    """The function that runs each operation of a type."""

    def __init__(self, plain: dict[Any, Any]) -> None:
        self.by_method = self._plain = plain

    def measure(self, meter: Meter | None) -> None:
        self.by_method = self._plain
        if meter is not None:
            self.by_method = {
                method: meter.around(method.signature.type_name, method.signature.name, invoke)
                for method, invoke in self._plain.items()
            }


class MeteredReceiver:
    """For a workflow, whose keys count, or for the sources, which go by their topics."""

    def __init__(self, meter: Meter, receiver: Receiver, workflow: str | None) -> None:
        self._meter, self._receiver, self._workflow = meter, receiver, workflow

    def receive(self, topic: str, partition: int, records: Sequence[Incoming]) -> int:
        meter, start_s = self._meter, self._meter.now_s()
        count = self._receiver.receive(topic, partition, records)
        busy_s = meter.now_s() - start_s
        if self._workflow is None:
            meter.add(topic, "(source)", None, count, busy_s)
            return count
        for record in records[:count]:
            key = (record.key() or b"")[:1_024].decode(errors="replace")
            meter.add(self._workflow, "(workflow)", key, 1, busy_s / count)
        return count

    def fail_unrun(self, topic: str, partition: int, record: Incoming, fail_with: Failure) -> bool:
        return self._receiver.fail_unrun(topic, partition, record, fail_with)


def busiest(loads: Loads, count: int) -> Loads:
    return dict(heapq.nlargest(count, loads.items(), key=lambda pair: pair[1]))


def _add(loads: Loads, name: tuple[str, str], count: float, busy_s: float) -> None:
    if (load := loads.get(name)) is None:
        if len(loads) >= _MOST_KEYS:
            kept = busiest(loads, _MOST_KEYS // 2)
            loads.clear()
            loads.update(kept)
        loads[name] = [count, busy_s]
    else:
        load[0] += count
        load[1] += busy_s
