"""One simulation: work and faults together, then calm, then the checkers."""

import traceback
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from random import Random

from simulator import bounds, checkers, limits
from simulator.bank import LEDGER, PAYMENTS, Account, app
from simulator.history import ENGINE, TOPICS, History, store_prefix
from simulator.nemesis import DAY_S, Nemesis
from simulator.operations import NAME as OPERATOR
from simulator.operations import OPERATIONS, Operator
from simulator.process import Machine, Process, Stage
from simulator.scheduler import Scheduler
from simulator.teller import Teller
from simulator.ticks import TICK_PARTITIONS, TICKS, use_event_time
from simulator.trace import Trace
from simulator.traps import Traps
from simulator.workload import PAYMENT_PARTITIONS, Workload
from streamshard.catalog.setup import open_app
from streamshard.client.core import Core
from streamshard.kafka.protocol import TopicSpec
from streamshard.settings import Settings
from streamshard.testing.kafka import Commit, Connection, MemoryCluster, Phase
from streamshard.wire import formats, keys
from streamshard.wire.records import Partition

_PATIENCE_S = 120
_MAX_STEPS = 30_000


@dataclass
class Outcome:
    seed: int
    violations: list[str]
    digest: str
    reached: Counter[str]
    trace: list[str]


def simulate(
    seed: int,
    faults: Collection[str] = Nemesis.FAULTS,
    kinds: Collection[str] = Workload.KINDS,
    operation: str | None = None,
) -> Outcome:
    """The seed picks among `faults`, and among `kinds` of request. With all of both, also an `operation`."""
    if operation is None and faults is Nemesis.FAULTS and kinds is Workload.KINDS:
        operation = Random(f"operation {seed}").choice([*OPERATIONS, *[None] * 8])
    return _Simulation(seed, list(faults), list(kinds), operation).run()


class _Simulation:
    def __init__(self, seed: int, faults: list[str], kinds: list[str], operation: str | None) -> None:
        self._seed = seed
        self._operation = operation
        self._random = random = Random(seed)
        # Each run has only some kinds, so that each of them comes often enough to meet the others.
        self._faults = random.sample(faults, min(len(faults), random.randint(1, 6)))
        self._kinds = {
            kind: random.random() for kind in random.sample(kinds, min(len(kinds), random.randint(2, 9)))
        }
        self._scheduler = scheduler = Scheduler(random)
        self._trace = Trace(scheduler)
        self._cluster = cluster = MemoryCluster(
            scheduler.clock, heartbeat_lag_s=random.choice([0, 0.05, 0.3])
        )
        self._traps = Traps(scheduler)
        self._violations: list[str] = []
        self._committed: set[tuple[int, bytes, bytes | None]] = set()
        self._first_letters: dict[tuple[str, int], int] = {}
        self._is_over = False
        settings, preemption = _settings(random), random.choice([0, 0.02, 0.1])
        self._stage = stage = Stage(
            random, scheduler, cluster, self._trace, settings, preemption, self._traps.reach, self._on_write
        )
        self._machines = [Machine(stage, name) for name in "ABC"[: random.choice([1, 2, 2, 2, 3])]]
        self._processes: dict[Connection, Process] = {}

        app.shards = random.choice([2, 2, 3, 4])
        self._history = History(lambda stored: core.state(Account, stored))
        has_limit = "purchase" in self._kinds and settings.max_format == formats.LATEST
        limits.arrange(
            limits.Provider(self._history, scheduler.clock.now_ms, self._locate) if has_limit else None
        )
        use_event_time("tick" in self._kinds)
        self._kafka = kafka = cluster.connect("teller")
        kafka.admin.create([TopicSpec(PAYMENTS, PAYMENT_PARTITIONS), TopicSpec(TICKS, TICK_PARTITIONS)])
        self._ticks = kafka.reader()
        self._ticks.assign({(TICKS, number): 0 for number in range(TICK_PARTITIONS)})
        core = Core(open_app(kafka, scheduler.clock, app, settings), kafka.partition_for, app)
        self._teller = Teller(kafka, core, self._history, lambda: scheduler.steps)
        self._workload = Workload(
            random, self._teller, scheduler.clock, random.choice([2, 4, 8]), self._kinds
        )
        self._nemesis = Nemesis(stage, self._traps, self._machines, self._history)
        self._operator = Operator(stage, self._machines, self._nemesis, self._teller, self._history)
        self._is_poll_partial = random.random() < 0.5
        scheduler.next_deadline_ms = cluster.next_deadline_ms
        cluster.on_call, cluster.on_poll = self._on_call, self._on_poll
        cluster.observe(self._on_commit)
        self._trace.note(
            f"{app.shards} shards, {len(self._machines)} machines, faults: {', '.join(self._faults)}"
        )

    def run(self) -> Outcome:
        scheduler, trace = self._scheduler, self._trace
        threads = [
            scheduler.spawn("scenario", self._scenario),
            scheduler.spawn("supervisor", self._nemesis.supervise),
            scheduler.spawn("teller", self._listen, weight=0.5),
        ]
        with trace.capturing(), bounds.shrunk(self._random) as small:
            trace.note(f"small bounds: {', '.join(small) or 'none'}", reached="small bounds" * bool(small))
            try:
                scheduler.run(lambda: self._is_over or bool(self._violations) or scheduler.steps > _MAX_STEPS)
                if scheduler.steps > _MAX_STEPS:
                    self._violations.append(f"all_work_finishes: the run took over {_MAX_STEPS} steps")
            except Exception as error:
                trace.lines += "".join(traceback.format_exception(error)).splitlines()
                self._violations.append(f"no_region_fails: {type(error).__name__}: {error}")
            self._violations += checkers.violations(self._history, checkers.ALWAYS)
            self._count_branches()
            for machine in self._machines:
                for process in machine.history:
                    process.close()
            for thread in threads:
                scheduler.unwind(thread)
        return Outcome(self._seed, self._violations, trace.digest, trace.reached, trace.lines)

    def _scenario(self) -> None:
        random, scheduler = self._random, self._scheduler
        acts = ["work"] * random.randint(4, 10) + ["fault"] * random.randint(2, 7) * bool(self._faults)
        if "crash" in self._faults and random.random() < 0.1:
            acts.append("poison")
        if self._stage.settings.max_format < formats.LATEST and random.random() < 0.8:
            acts.append("upgrade")
        random.shuffle(acts)
        if self._operation is not None:
            acts.insert(random.randint(len(acts) // 3, len(acts)), self._operation)
        pause_s = random.choice([0.05, 0.4, 1.5])
        patience = random.choice([0, 0.3, 1])
        if random.random() < 0.8:
            self._wait_until(self._is_hosted)
        for act in acts:
            if act == "fault":
                self._nemesis.strike(random.choice(self._faults))
            elif act == "reshard":
                self._nemesis.beside(self._operator.reshard)
            elif act == "restore":
                self._operator.restore()
                self._stage.settings = replace(self._stage.settings, max_format=formats.LATEST)
                letters = [(TOPICS.dead_letters, number) for number in range(self._operator.shards)]
                self._first_letters = {each: 0 for each in letters if self._kafka.broker.log(each).records}
            elif act == "upgrade":
                self._upgrade()
            else:
                self._send(["poison"] if act == "poison" else [None] * random.randint(1, 8))
            scheduler.sleep(pause_s * random.random())
            if random.random() < patience:
                self._wait_until(self._is_hosted, 2)
        self._workload.end_ticks()
        for topic, number, records in self._ticks.poll(0, 10_000):
            for record in records:
                self._history.add((topic, number), record, 0)
        self._wait_until(lambda: checkers.is_at_rest(self._history), 3)
        self._trace.note("faults stop")
        self._traps.clear()
        self._come_to_rest()
        if "retention" in self._faults and random.random() < 0.6 and not self._violations:
            self._quiet_month()
        self._is_over = True

    def _send(self, kinds: list[str] | list[None]) -> None:
        if self._random.random() < 0.3:
            self._teller.repeat(3)
        self._trace.note("sends " + ", ".join(f"{r.id} to {r.key}" for r in map(self._workload.send, kinds)))

    def _upgrade(self) -> None:
        """Restarts every region without `max_format`, so that the format rises among the later acts."""
        self._trace.note("an upgrade begins", reached="an upgrade")
        self._stage.settings = replace(self._stage.settings, max_format=formats.LATEST)
        for machine in self._machines:
            if machine.process is not None:
                machine.process.stop()
            self._scheduler.sleep(self._random.random() / 2)

    def _has_its_format(self) -> bool:
        regions = [machine.process and machine.process.region for machine in self._machines]
        return all(region and region.env.format == self._stage.settings.max_format for region in regions)

    def _come_to_rest(self) -> None:
        history = self._history
        self._scheduler.wait(lambda: not self._nemesis.in_progress, 5 * _PATIENCE_S)
        self._wait_until(self._has_its_format)
        if not self._has_its_format():
            self._violations.append("all_work_finishes: a region's format is not the one that all agree to")
        self._wait_until(lambda: checkers.is_at_rest(history) and self._is_hosted() and self._has_landed())
        history.stores = {shard: dict(store) for shard, store in self._owners_stores().items()}
        self._violations += checkers.violations(history, (*checkers.AT_REST, checkers.stores_equal_rebuilds))
        history.stores = {}
        if not self._is_hosted():
            self._violations.append("all_work_finishes: a region is not ready, though faults have stopped")

    def _quiet_month(self) -> None:
        """Ids and results expire, retention empties the inputs, and a restart still finds its place."""
        self._scheduler.sleep(15)
        self._trace.note("a quiet month passes", reached="a quiet month")
        self._scheduler.advance(40 * DAY_S)
        own = (keys.CHECKPOINT, keys.ORIGINS, keys.EVENT_PROGRESS, keys.MOVES)
        lasting = (*own, keys.ITEM, keys.SEGMENT_COUNT, b"\xff")

        def expired() -> list[bytes]:
            return [
                key for table in self._history.tables.values() for key in table if not key.startswith(lasting)
            ]

        self._wait_until(lambda: not expired())
        if expired():
            self._violations.append(f"nothing_is_left: {expired()[0]!r} has not expired")
        # As for an account that may not delete. Kafka's retention, unlike a region, also removes the markers.
        for name in app.types:
            self._kafka.admin.set_config(TOPICS.inbox(name), {"retention.ms": str(7 * DAY_S * 1000)})
        self._cluster.expire()
        self._nemesis.strike("crash")
        self._send(["deposit"] * 4)
        self._come_to_rest()

    def _wait_until(self, condition: Callable[[], bool], timeout_s: float = _PATIENCE_S) -> None:
        waited_s, step_s = 0.0, 0.1
        while waited_s < timeout_s and not condition():
            self._scheduler.sleep(step_s)
            waited_s, step_s = waited_s + step_s, step_s * 1.3

    def _is_hosted(self) -> bool:
        regions = [machine.process and machine.process.region for machine in self._machines]
        running = sum(len(region.shards) for region in regions if region)
        return all(region and region.is_ready for region in regions) and running == self._operator.shards

    def _owners_stores(self) -> dict[int, dict[bytes, bytes]]:
        disks = {machine.name: machine.disk.stores.contents for machine in self._machines}
        return {
            shard: disks[each[-1].region].get(shard, {}) for shard, each in self._history.checkpoints.items()
        }

    def _has_landed(self) -> bool:
        tables = self._history.tables
        return all(
            store.get(keys.CHECKPOINT) == tables[shard].get(keys.CHECKPOINT)
            for shard, store in self._owners_stores().items()
        )

    def _listen(self) -> None:
        def ends() -> list[int]:
            return [log.stable_offset for log in self._kafka.broker.topic(TOPICS.replies).logs]

        heard: list[int] = []
        while True:
            self._scheduler.wait(lambda: not self._stage.is_closed and heard != ends())  # noqa: B023
            heard = ends()
            self._teller.listen()

    def _on_call(self, connection: Connection, operation: str, phase: Phase) -> None:
        if connection.name == OPERATOR:
            self._operator.on_call(connection, operation, phase)
        elif process := self._process_of(connection):
            if (phase, operation) == ("after", "admin.delete_before"):
                self._check_trimming(connection)
            process.point(f"{phase} {operation}")

    def _check_trimming(self, connection: Connection) -> None:
        """Nobody deals with dead letters here, so all of them must stay."""
        for shard in range(self._operator.shards):
            checkpoints = self._history.checkpoints.get(shard)
            processed = checkpoints[-1].next_offsets if checkpoints else {}
            for topic in (*map(TOPICS.inbox, app.types), TOPICS.dead_letters):
                if first := connection.broker.log((topic, shard)).first_offset:
                    self._trace.note(f"{topic}[{shard}] starts at {first}", reached="trimmed input")
                done = first if topic == TOPICS.dead_letters else processed.get(f"{topic}:{shard}", 0)
                if first > self._first_letters.get((topic, shard), done):
                    self._violations.append(
                        f"nothing_that_waits_is_deleted: {topic}[{shard}] starts at {first}"
                    )

    def _on_poll(
        self, connection: Connection, ready: dict[Partition, int], most: int
    ) -> dict[Partition, int]:
        process, random = self._process_of(connection), self._random
        if process is not None and process.is_cut_off:
            return {}
        if process is None or not self._is_poll_partial:
            return ready
        chosen = random.sample(list(ready), random.randint(1, len(ready)))
        return {partition: random.randint(1, ready[partition] * 2) for partition in chosen}

    def _process_of(self, connection: Connection) -> Process | None:
        if connection not in self._processes and "." in connection.name:
            self._processes = {p.connection: p for machine in self._machines for p in machine.history}
        return self._processes.get(connection)

    def _locate(self, key: str) -> tuple[int, int]:
        """The key's shard, and its epoch in the process that runs now."""
        thread = self._scheduler.current
        processes = (process for machine in self._machines for process in machine.history)
        region = next(process.region for process in processes if thread in process.threads)
        number = self._kafka.partition_for(key, region.env.app.shards if region else self._operator.shards)
        shard = region.shards.get(number) if region else None
        return number, shard.epoch if shard else 0

    def _on_commit(self, commit: Commit) -> None:
        history, trace, said = self._history, self._trace, []
        for (topic, shard), records in commit.records.items():
            prefix = store_prefix(topic)
            if topic == TOPICS.dead_letters:
                self._first_letters.setdefault((topic, shard), records[0].offset())
            for record in records:
                history.add((topic, shard), record, self._scheduler.steps)
                trace.absorb(record.value())
                if prefix is not None:
                    self._committed.add((shard, prefix + (record.key() or b""), record.value()))
                elif topic == LEDGER:
                    said.append(history.accounts[(record.key() or b"").decode()][-1].id)
            if topic == ENGINE and history.checkpoints[shard]:
                said.append(f"[shard {shard}, epoch {history.checkpoints[shard][-1].epoch}]")
        trace.note(f"commits {' '.join(said)}")

    def _on_write(self, shard: int, key: bytes, value: bytes) -> None:
        if key.startswith((keys.VERSION, b"\xff")) and (shard, key, value) not in self._committed:
            self._violations.append(
                f"stores_are_never_ahead: shard {shard} stored {key!r} before Kafka had it"
            )

    def _count_branches(self) -> None:
        reached, history = self._trace.reached, self._history
        for machine in self._machines:
            for process in machine.history:
                counters = process.region.env.counters if process.region else Counter()
                reached.update({f"counter {name}": count for name, count in counters.items() if count})
        for request in history.requests.values():
            reached[f"request {request.kind}"] += 1
        for id, errors in history.failures().items():
            reached[f"request {history.requests[id].kind} fails with {errors[0]}"] += 1
        if any(c.probation for each in history.checkpoints.values() for c in each):
            reached["a watched shard"] += 1


def _settings(random: Random) -> Settings:
    return Settings(
        session_timeout=random.choice([0.6, 1, 2]),
        transaction_timeout=random.choice([2, 5]),
        handoff_timeout=random.choice([0, 0.2, 1]),
        assignor=random.choice(["cooperative-sticky"] * 5 + ["range"]),
        standby=random.random() < 0.15,
        keep_files=random.choice([0, 3_600, 3_600, 30 * DAY_S]),
        shard_backoff=0.2,
        restart_backoff=0.5,
        keep_input=random.choice([0, 2, 7 * DAY_S]),
        snapshot_every=random.choice([5, 1_000]),
        max_active=random.choice([1, 100_000]),
        max_tasks=random.choice([2, 10_000]),
        remember_batch=random.choice([None, 1]),
        remember_interval=0.2,
        max_format=random.choice([formats.FIRST, *[formats.LATEST] * 3]),
    )
