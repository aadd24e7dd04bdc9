"""Decides from the failures of its commits when a region cannot commit at all."""

from dataclasses import dataclass

from streamshard.clock import Clock
from streamshard.engine.effects import Effects
from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.kafka.protocol import ClockRefused
from streamshard.wire.records import Outgoing

_LEAST_FAILURES = 3


@dataclass(frozen=True)
class Obstacle:
    cause: str
    is_refusal: bool
    """Kafka refuses this region's clock or its account. Otherwise it did not answer, or kept aborting."""
    samples: list[Outgoing]
    """A record for each topic of the batch that failed."""


class Obstacles:
    def __init__(self, clock: Clock, patience_s: float) -> None:
        self.found: Obstacle | None = None
        """Whoever acts on it clears it."""
        self._clock = clock
        self._patience_s = patience_s
        self._has_committed = False
        self._failures, self._failing_since_s = 0, 0.0

    def note_commit(self) -> None:
        self._has_committed, self._failures = True, 0

    def note_failure(self, error: StreamshardError, effects: list[Effects]) -> None:
        """A right that was missing from the start is a wrong configuration, and is raised."""
        if isinstance(error, ConfigurationError) and not self._has_committed:
            raise error
        now_s = self._clock.monotonic_s()
        if not self._failures:
            self._failing_since_s = now_s
        self._failures += 1
        is_lasting = self._failures >= _LEAST_FAILURES and now_s - self._failing_since_s >= self._patience_s
        if is_about_region(error) or is_lasting:
            self.found, self._failures = Obstacle(str(error), is_about_region(error), _samples(effects)), 0


def is_about_region(error: BaseException | None) -> bool:
    return isinstance(error, ClockRefused | ConfigurationError)


def _samples(effects: list[Effects]) -> list[Outgoing]:
    samples = {record[0]: record for each in effects for record in each.records}
    for each in effects:
        for topic, changes in each.changes.items():
            key, value = next(iter(changes.items()))
            samples[topic] = topic, value, key, each.shard, None
    return list(samples.values())
