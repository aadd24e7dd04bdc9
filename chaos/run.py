"""One experiment: storms of load and faults, a recovery after each, and then the checkers.

Without the recoveries the cluster would be down nearly all the time, and faults would meet little work.
"""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from random import Random

from chaos.bank import app
from chaos.nemesis import CLEAN_EXITS, Nemesis
from chaos.proxy import Proxy
from chaos.regions import RegionProcess
from simulator import checkers
from simulator.bank import PAYMENTS, Account
from simulator.history import CHECKED_TOPICS, History, store_prefix
from simulator.teller import Teller
from simulator.ticks import TICK_PARTITIONS, TICKS
from simulator.workload import PAYMENT_PARTITIONS, Workload
from streamshard.catalog.setup import open_app
from streamshard.client.core import Core
from streamshard.clock import SystemClock
from streamshard.devbroker import BrokerCluster
from streamshard.kafka import TopicSpec, connect
from streamshard.region.process import slots
from streamshard.settings import Settings
from streamshard.store.rocks import RocksStores

_ACCOUNTS = 400
_MOST_UNANSWERED = 500
_PATIENCE_S = 300
_STORM_S = 60
_BROKER = {
    "log.cleaner.backoff.ms": "5000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "2000",
}
_COMPACT_OFTEN = {"segment.ms": "60000", "min.cleanable.dirty.ratio": "0.1"}


@dataclass
class Outcome:
    violations: list[str]
    faults: Counter[str]
    requests: int
    effects: int
    epochs: int


class Experiment:
    """`stack` ends every process that it starts."""

    def __init__(self, stack: ExitStack, directory: Path, seed: int, say: Callable[[str], None]) -> None:
        self._clock = clock = SystemClock()
        self._say = say
        proxies = [stack.enter_context(closing(Proxy())) for _ in range(3)]
        cluster = BrokerCluster(
            directory / "kafka", _BROKER, advertised_ports=[each.port for each in proxies]
        )
        for proxy, broker in zip(proxies, cluster.brokers, strict=True):
            proxy.target_port = broker.port
        say("start three brokers")
        stack.enter_context(cluster)

        self._kafka = kafka = stack.enter_context(closing(connect(cluster.address, {})))
        kafka.admin.create([TopicSpec(PAYMENTS, PAYMENT_PARTITIONS), TopicSpec(TICKS, TICK_PARTITIONS)])
        core = Core(open_app(kafka, clock, app, Settings()), kafka.partition_for, app)
        # The limit is left out: its checker watches a provider that must be in the regions' process.
        topics = sorted(kafka.admin.describe(CHECKED_TOPICS))
        for topic in topics:
            if store_prefix(topic) is not None:
                kafka.admin.set_config(topic, _COMPACT_OFTEN)
        self._history = history = History(lambda stored: core.state(Account, stored))
        self._teller = stack.enter_context(closing(Teller(kafka, core, history, clock.now_ms)))
        weights = dict.fromkeys(Workload.KINDS, 1.0) | {"deposit": 5, "pay": 5, "transfer": 3}
        del weights["purchase"]
        self._workload = Workload(Random(seed), self._teller, clock, _ACCOUNTS, weights)
        # The topics are read all along, since compaction would later hide who wrote what.
        self._partitions = [(topic, shard) for topic in topics for shard in range(app.shards)]
        self._partitions += [(TICKS, number) for number in range(TICK_PARTITIONS)]
        self._reader = stack.enter_context(closing(kafka.reader()))
        self._reader.assign(dict.fromkeys(self._partitions, 0))

        self._regions = [RegionProcess(name, directory, cluster.address) for name in "ABC"]
        self._nemesis = Nemesis(seed, cluster, proxies, self._regions, history, say)
        for region in self._regions:
            stack.callback(region.kill)
        stack.callback(self._end_faults)

    def run(self, duration_s: float, rate: float) -> Outcome:
        history, problems = self._history, self._nemesis.problems
        self._say("start three regions")
        for region in self._regions:
            region.start()
        if not self._watch(lambda: len(history.checkpoints) == app.shards):
            problems.append("all_work_finishes: the regions did not start")
        else:
            storms = math.ceil(duration_s / _STORM_S)
            for number in range(1, storms + 1):
                if not problems:
                    self._say(f"storm {number} of {storms}")
                    self._storm(duration_s / storms, rate)
            self._workload.end_ticks()
            self._teller.flush(_PATIENCE_S)
            self._watch(lambda: checkers.is_at_rest(history))
            self._stop_regions()
        # After a problem the topics were not read to their ends, so work would only seem to be missing.
        if not problems:
            self._read_stores()
        at_rest = () if problems else checkers.AT_REST
        found = [*problems, *checkers.violations(history, checkers.ALWAYS + at_rest)]
        epochs = sum(each[-1].epoch for each in history.checkpoints.values() if each)
        return Outcome(found, self._nemesis.struck, len(history.requests), len(history.entries), epochs)

    def _storm(self, duration_s: float, rate: float) -> None:
        self._nemesis.start()
        self._load(duration_s, rate)
        self._say("faults stop")
        self._end_faults()
        has_recovered = self._watch(
            lambda: self._teller.unanswered <= _MOST_UNANSWERED // 10 and not self._on_probation
        )
        self._report()
        if not has_recovered and not self._nemesis.problems:
            self._nemesis.problems.append(f"all_work_finishes: no recovery within {_PATIENCE_S} s of a storm")

    @property
    def _on_probation(self) -> int:
        return sum(each[-1].probation is not None for each in self._history.checkpoints.values() if each)

    def _load(self, duration_s: float, rate: float) -> None:
        clock = self._clock
        now_s = next_s = repeat_s = report_s = clock.monotonic_s()
        end_s = now_s + duration_s
        while (now_s := clock.monotonic_s()) < end_s and not self._nemesis.problems:
            next_s = max(next_s, now_s - 1)
            while next_s < now_s and self._teller.unanswered < _MOST_UNANSWERED:
                self._workload.send()
                next_s += 1 / rate
            if now_s > repeat_s + 2:
                repeat_s = now_s
                self._teller.repeat(5)
            if now_s > report_s + 30:
                report_s = now_s
                self._report()
            self._read()

    def _report(self) -> None:
        history = self._history
        self._say(
            f"{len(history.requests):,} requests, {len(history.entries):,} effects, "
            f"{self._teller.unanswered} calls unanswered, {self._on_probation} shards on probation"
        )

    def _read(self) -> None:
        self._clock.sleep(0.02)
        self._teller.listen()
        for topic, shard, records in self._reader.poll(0, 10_000):
            for record in records:
                self._history.add((topic, shard), record, record.timestamp()[1])

    def _watch(self, condition: Callable[[], bool]) -> bool:
        """Reads on until the condition holds, and says whether it did in time."""
        end_s = self._clock.monotonic_s() + _PATIENCE_S
        while not condition():
            if self._clock.monotonic_s() > end_s or self._nemesis.problems:
                return False
            for _ in range(25):
                self._read()
        return True

    def _stop_regions(self) -> None:
        self._say("stop the regions")
        for region in self._regions:
            region.ask_to_stop()
        for region in self._regions:
            if (code := region.wait()) not in CLEAN_EXITS:
                self._nemesis.problems.append(f"no_region_fails: {region.name} ended with {code}")
        ends = self._kafka.admin.end_offsets(self._partitions)
        self._watch(lambda: all(at >= ends[p] for p, at in self._reader.positions(self._partitions).items()))

    def _read_stores(self) -> None:
        for region in self._regions:
            with slots.claim(region.state_dir, app.name) as slot:
                stores = RocksStores(slot.directory, 32 << 20)
                for shard, checkpoints in self._history.checkpoints.items():
                    if checkpoints[-1].region == slot.name:
                        with closing(stores.open(shard)) as store:
                            self._history.stores[shard] = dict(store.scan(b"", b"\xff\xff", 1 << 30))
        if len(self._history.stores) < app.shards:
            self._nemesis.problems.append("stores_equal_rebuilds: a shard's last owner has no store")

    def _end_faults(self) -> None:
        """A fault that is still being undone could start a process after the others were ended."""
        self._nemesis.stop()
        end_s = self._clock.monotonic_s() + _PATIENCE_S
        while self._nemesis.is_running and self._clock.monotonic_s() < end_s:
            self._clock.sleep(0.1)
