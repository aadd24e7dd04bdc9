"""What a region does when its group gives it shards, or takes them."""

import functools
import logging
from collections.abc import Callable, Collection, Sequence

from streamshard.engine.environment import Environment
from streamshard.kafka.protocol import Member
from streamshard.region.assignment.coordinator_log import CoordinatorLog
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.commit.batches import Batches
from streamshard.region.process.scheduler import Scheduler
from streamshard.region.world import World

log = logging.getLogger("streamshard.region")

_PAUSE_S = 0.002
_MOST_DRAIN_S = 10


class Handoff:
    """Kafka's callbacks may not raise, so an error waits in `error` for the poll to return."""

    member: Member
    keep_working: Callable[[], bool]
    """A pass of the region's loop that does not wait. It says whether there was anything to do."""

    def __init__(
        self,
        world: World,
        env: Environment,
        hosting: Hosting,
        batches: Batches,
        scheduler: Scheduler,
        coordinator_log: CoordinatorLog,
    ) -> None:
        self.has_joined = False
        self.is_leaving = False
        self.changes = 0
        self.error: BaseException | None = None
        self._clock = world.clock
        self._env = env
        self._hosting = hosting
        self._batches = batches
        self._scheduler = scheduler
        self._coordinator_log = coordinator_log

    def metadata(self) -> object:
        return self.member.metadata()

    def assigned(self, numbers: Sequence[int]) -> None:
        self.has_joined = True
        self.changes += 1
        self._env.counters["rebalances"] += 1
        if not self.is_leaving:
            self._hosting.assign(numbers)
            if numbers:
                log.info("Taking %s.", _named(numbers))

    def revoked(self, numbers: Sequence[int]) -> None:
        self.changes += 1
        try:
            self.hand_off(numbers)
        except BaseException as error:
            self.error = self.error or error
            self._batches.abandon()
            self._hosting.unassign(numbers)

    def lost(self, numbers: Sequence[int]) -> None:
        log.warning(
            "The group took %s away: this region was frozen, or could not reach Kafka, for too long. What it "
            "had not committed is dropped, and it joins again.",
            _named(numbers),
        )
        self.drop(numbers)

    def drop(self, numbers: Sequence[int]) -> None:
        """The region is out of its group."""
        self.has_joined = False
        self.changes += 1
        self._batches.abandon()
        self._hosting.unassign(numbers)

    @property
    def assigned_numbers(self) -> list[int]:
        return [number for number, each in self._hosting.assignments.items() if each.is_assigned]

    def leave(self) -> None:
        """Hands off every shard and leaves the group, which makes it rebalance."""
        self.is_leaving = True
        self.hand_off(self.assigned_numbers)
        self.member.leave()
        self.is_leaving = self.has_joined = False

    def hand_off(self, numbers: Collection[int]) -> None:
        """Stops their entities, and commits everything or drops everything."""
        hosting, settings = self._hosting, self._env.settings
        runs = [hosting.runs[number] for number in numbers if number in hosting.runs]
        for run in runs:
            hosting.assignments[run.shard.number].state = "handing off"
        hosting.unassign([number for number in numbers if number not in hosting.runs])
        self._stop(runs, settings.handoff_timeout)
        for run in runs:
            run.shard.release(forget_crashes=self.is_leaving)
        # A shard that failed a moment ago has no run, and may still have a batch in flight.
        if not self._batches.drain(self, min(settings.transaction_timeout, _MOST_DRAIN_S)):
            log.warning(
                "The last commit before a handoff did not finish. The next owner does that work again."
            )
            self._batches.abandon()
        if released := [run.shard for run in runs if run.is_open]:
            for shard in released:
                self._coordinator_log.deallocated(shard.number, shard.epoch)
            self._coordinator_log.flush()
            log.info("Handed off %s.", _named([shard.number for shard in released]))
        hosting.unassign(numbers)

    def _stop(self, runs: list[RunningShard], timeout_s: float) -> None:
        """Gives tasks that are running until the timeout. The rest run on the next owner.

        The group waits for this callback to return, so the shards that stay get their turns from here.
        """
        deadline_s = self._clock.monotonic_s() + timeout_s
        while runs:
            now_ms = self._clock.now_ms()
            self._scheduler.deliver(now_ms, is_handoff=True)
            for run in runs:
                if run.is_open:
                    self._scheduler.guard(run, functools.partial(_stop_entities, run, now_ms))
            is_running = any(
                task.post is not None for r in runs if r.is_open for task in r.shard.queue.running
            )
            if not is_running or self._clock.monotonic_s() >= deadline_s:
                return
            self._hosting.unassign([run.shard.number for run in runs if not run.is_open])
            do_others_stay = len(self.assigned_numbers) > sum(run.is_open for run in runs)
            # A pass that only waits for signals to catch up counts as work, and would spin.
            if not (do_others_stay and self.keep_working()) or self._batches.signals.is_catching_up:
                self._clock.sleep(_PAUSE_S)


def _stop_entities(run: RunningShard, now_ms: int) -> None:
    run.shard.set_time(now_ms)
    run.shard.stop()
    # One that has not started never will, and its entity can stop without it.
    for task in [task for task in run.shard.queue.running if task.post is None and not task.cancelled]:
        task.cancel()


def _named(numbers: Collection[int]) -> str:
    return f"shard{'s' * (len(numbers) != 1)} {', '.join(map(str, numbers))}"
