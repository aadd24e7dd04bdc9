"""The dead letters of a test's cluster. One that the test never reads fails it."""

from collections.abc import Mapping
from typing import Any

from streamshard.admin.dead_letters import DeadLetters, Filter
from streamshard.admin.letter_rows import mending
from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.kafka import Kafka
from streamshard.model.app import App
from streamshard.testing.driver import Driver
from streamshard.testing.records import CommitOrder
from streamshard.wire.dead_letters import DeadLetter

_SHOWN = 10


class Letters:
    def __init__(
        self, driver: Driver, order: CommitOrder, kafka: Kafka, clock: Clock, catalog: Catalog
    ) -> None:
        self._driver = driver
        self._order = order
        self._catalog = catalog
        self._stored = DeadLetters(kafka, clock, catalog)
        self._read: set[tuple[int, int]] = set()

    def read(self) -> list[DeadLetter]:
        self._driver.settle()
        with self._driver.inside():
            letters = [letter.dead for letter in self._stored.list()]
        self._read.update(letter.position for letter in letters)
        topic = self._catalog.topics.dead_letters
        return sorted(letters, key=lambda letter: self._order.rank(topic, letter.position))

    def redrive(self, only: Filter, arguments: Mapping[str, Any] | None, app: App) -> int:
        self._driver.settle()
        with self._driver.inside():
            mend = None if arguments is None else mending(dict(arguments), self._catalog, app)
            outcomes = list(self._stored.redrive(only, mend=mend))
        self._driver.settle()
        return sum(outcome.obstacle is None for outcome in outcomes)

    def discard(self, only: Filter) -> int:
        self._driver.settle()
        with self._driver.inside():
            return len(list(self._stored.discard(only)))

    def check(self) -> None:
        __tracebackhide__ = True
        known = set(self._read)
        if unread := [letter for letter in self.read() if letter.position not in known]:
            lines = [f"{len(unread)} dead letter(s) that the test never read with cluster.dead_letters():"]
            for letter in unread[:_SHOWN]:
                key = (letter.key or b"").decode(errors="replace")[:80]
                lines.append(f"  {letter.topic} {key!r}: {letter.type_name}: {letter.cause}")
            raise AssertionError("\n".join([*lines, unread[0].traceback]).rstrip())
