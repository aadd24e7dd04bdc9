"""Hands a workflow's messages to the entities of this region, and their answers back, within one batch.

A region's batch commits as a whole, so such a message never has to reach Kafka: a transfer takes one commit
and not nine. A request is handed over only if Kafka would have given it to its entity next: no batch is in
flight, the shard has taken all that its partition holds, and no earlier record of this batch is for that
key. So nobody can tell the difference, except that an answer may pass other input to its workflow.
"""

from collections import deque
from concurrent.futures import Future
from typing import Literal

from streamshard.engine.environment import RECORD_OVERHEAD_BYTES, Environment
from streamshard.errors import StoreError, StreamshardError, TryLater
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.commit.local_signals import LocalSignals
from streamshard.region.world import Job, World
from streamshard.wire import messages
from streamshard.wire.options import CALLER
from streamshard.wire.records import Headers, Outgoing, Partition

_LOCKING = messages.LOCK_REQUEST.prefixes + messages.RELEASE.prefixes
_ANSWERS = messages.REPLY.prefixes + messages.LOCK_GRANTED.prefixes

_LOOK_TIMEOUT_S = 0.5
"""Long, since a broker that is slow to answer is slower still at the commits that this saves."""
_MOST_HOLDS = 10
_SKIPS = 50
"""Commits without a look at the ends, once other regions have been seen to keep this one behind."""
_HOPS_EACH = 100
"""For each request that sets them off, so that a workflow's long loop delays no commit."""
_MOST_HOPS = 30_000


class Handed:
    """A record that was never in Kafka."""

    __slots__ = ("_record", "_time_ms")

    def __init__(self, record: Outgoing, time_ms: int) -> None:
        self._record = record
        self._time_ms = time_ms

    def key(self) -> bytes | None:
        return self._record[2]

    def value(self) -> bytes | None:
        return self._record[1]

    def headers(self) -> Headers | None:
        return self._record[4]

    def offset(self) -> int:
        return -1

    def timestamp(self) -> tuple[int, int]:
        return 1, self._time_ms


class LocalRequests:
    def __init__(self, world: World, env: Environment, hosting: Hosting, signals: LocalSignals) -> None:
        self.holds = 0
        """Turns for which the open batch has waited for its shards to take the last one's requests."""
        self._world = world
        self._env = env
        self._hosting = hosting
        self._signals = signals
        app, inbox, role = env.app, env.topics.inbox, env.settings.role
        self._entities = {inbox(name) for name, each in app.entities.items() if each.role == role}
        self._workflows = {inbox(name) for name, each in app.workflows.items() if each.role == role}
        self._look: Future[dict[Partition, int]] | None = None
        self._awaited: dict[Partition, int] = {}
        self._has_left_requests = False
        self._skips = 0
        self._was_watched = False

    def take(self, room: int, *, may_hold: bool) -> Literal["none", "taken", "hold"]:
        """Just before a commit. `room` is how many tasks the batch may ask for."""
        runs = self._hosting.awake.runs
        if not self._workflows or not self._entities:
            return "none"
        if self.holds and self.holds < _MOST_HOLDS and may_hold and self._hosting.feed.behind(self._awaited):
            self.holds += 1
            return "hold"
        # A crash watch finds a message that kills its process by that message's place in Kafka.
        was_watched = self._was_watched
        self._was_watched = any(run.shard.queue.is_watched for run in runs.values())
        entities, outboxes = self._entities, [run.shard.outbox.records for run in runs.values()]
        requests = [r for records in outboxes for r in records if r[0] in entities and self._is_request(r)]
        may_hold &= self._has_left_requests and not self.holds
        self.holds, self._has_left_requests = 0, bool(requests)
        if self._skips:
            self._skips -= 1
            return "none"
        if not requests or was_watched or self._was_watched or (ends := self._ends(requests)) is None:
            return "none"
        behind = self._hosting.feed.behind(ends)
        is_alone = len(self._hosting.runs) == self._env.app.shards
        if behind and not is_alone:
            self._skips = _SKIPS
        elif may_hold and behind:
            # Otherwise each batch's requests would send the next one's through Kafka too.
            self.holds, self._awaited = 1, {partition: ends[partition] for partition in behind}
            return "hold"
        clear = ends.keys() - behind
        if not any((topic, number) in clear for topic, _, _, number, _ in requests):
            return "none"
        self._env.is_all_local = is_alone and not behind
        try:
            self._deliver(clear, min(_HOPS_EACH * len(requests), _MOST_HOPS), room)
        finally:
            self._env.is_all_local = False
        return "taken"

    def _is_request(self, record: Outgoing) -> bool:
        topic, value, _, number, headers = record
        if topic not in self._entities or number not in self._hosting.runs or value is None:
            return False
        return headers[-1][0] == CALLER if headers else value.startswith(_LOCKING)

    def _ends(self, requests: list[Outgoing]) -> dict[Partition, int] | None:
        """As of now, which is after every input that led to the open batch was written."""
        if self._look is not None and not self._look.done():
            return None
        runs = self._hosting.runs
        # Among many shards, only those that are asked first: the next steps may have to go through Kafka.
        numbers = sorted({request[3] for request in requests}) if self._hosting.awake.is_many else runs
        partitions = [each for number in numbers for each in runs[number].inputs if each[0] in self._entities]
        self._look = look = self._world.runner.submit("requests", self._ask(partitions))
        self._world.runner.wait(look, _LOOK_TIMEOUT_S)
        try:
            return look.result() if look.done() else None
        except StreamshardError:
            return None

    def _ask(self, partitions: list[Partition]) -> Job[dict[Partition, int]]:
        yield
        return self._world.kafka.admin.end_offsets(partitions)

    def _deliver(self, clear: set[Partition], hops: int, room: int) -> None:
        runs, budget, workflows = self._hosting.runs, self._env.budget, self._workflows
        now_ms = self._world.clock.now_ms()
        queue: deque[Outgoing] = deque()
        awake = self._hosting.awake.runs
        self._hosting.linked |= awake.keys()
        for run in awake.values():
            queue += run.shard.outbox.take()
            room -= len(run.shard.queue.new_tasks)
        # Only an answer to what is handed over here is itself handed over.
        earlier = len(queue)
        left: list[Outgoing] = []
        passed: set[tuple[str, bytes | None]] = set()
        handed, home = 0, next(iter(awake.values()))
        while queue and handed < hops and room > 0 and not budget.halt:
            topic, value, key, number, headers = record = queue.popleft()
            earlier -= 1
            if topic in workflows:
                is_near = (
                    earlier < 0 and number in runs and not headers and (value or b"").startswith(_ANSWERS)
                )
            elif topic in self._entities:
                is_near = (topic, number) in clear and self._is_request(record)
            else:
                left.append(record)
                continue
            if is_near and not (passed and (topic, key) in passed):
                shard = runs[number].shard
                if number not in awake:
                    shard.set_time(now_ms)
                    self._hosting.linked.add(number)
                tasks = len(shard.queue.new_tasks)
                try:
                    is_near = shard.take_directly(topic, Handed(record, now_ms))
                except (StoreError, TryLater) as error:
                    self._hosting.fail(number, error)
                    return
                if shard.outbox.signals:
                    queue += self._signals.through_kafka(shard.outbox)
                queue += shard.outbox.take()
                room -= len(shard.queue.new_tasks) - tasks
                if is_near:
                    handed += 1
                    budget.size -= RECORD_OVERHEAD_BYTES
                    continue
            passed.add((topic, key))
            left.append(record)
        left += queue
        # In one list, an effect never comes before its cause, whichever shards they stem from.
        home.shard.outbox.records += left
        self._has_left_requests = any(map(self._is_request, left))
        self._env.counters["shortcuts"] += handed
