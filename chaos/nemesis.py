"""Real faults, one after another. Each is undone before it returns."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from random import Random

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from chaos.proxy import Proxy
from chaos.regions import SESSION_S, RegionProcess
from simulator.history import ENGINE, TOPICS, History
from streamshard.devbroker import BrokerCluster

CLEAN_EXITS = (0, 3)
"""The second says that there were dead letters, which the workload makes on purpose."""


class Nemesis:
    """Each method named in a lane is one fault. Lanes run side by side, so their faults overlap."""

    LANES = (
        ("kill_region", "kill_region_and_disk", "freeze_region", "restart_region"),
        ("kill_leader", "kill_group_coordinator", "kill_transaction_coordinator"),
        ("delay_connections", "stall_connections", "cut_connections", "isolate_broker"),
    )
    _PAUSES_S = (15, 45, 20)

    def __init__(
        self,
        seed: int,
        cluster: BrokerCluster,
        proxies: Sequence[Proxy],
        regions: Sequence[RegionProcess],
        history: History,
        say: Callable[[str], None],
    ) -> None:
        self.struck: Counter[str] = Counter()
        self.problems: list[str] = []
        self._random = Random(seed)
        self._cluster = cluster
        self._proxies = proxies
        self._regions = regions
        self._history = history
        self._say = say
        self._is_over = threading.Event()
        self._threads: list[threading.Thread] = []

    @property
    def is_running(self) -> bool:
        return any(thread.is_alive() for thread in self._threads)

    def start(self) -> None:
        """Also after `stop`, once it is no longer running."""
        self._is_over.clear()
        self._threads = [
            threading.Thread(target=self._run, args=lane, daemon=True)
            for lane in zip(self.LANES, self._PAUSES_S, strict=True)
        ]
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Cuts the current faults short. They are undone once it is no longer running."""
        self._is_over.set()

    def _run(self, faults: tuple[str, ...], pause_s: float) -> None:
        try:
            while True:
                for fault in self._random.sample(faults, len(faults)):
                    if self._is_over.wait(self._random.uniform(0.2, 1) * pause_s):
                        return
                    getattr(self, f"_{fault}")()
                    self.struck[fault] += 1
        except Exception as error:
            self.problems.append(f"A fault could not be made or undone: {error!r}")

    def _kill_region(self) -> None:
        region = self._region("kill")
        region.kill()
        self._lasts(0, 2 * SESSION_S)
        region.start()

    def _kill_region_and_disk(self) -> None:
        region = self._region("kill, and take the stores of")
        region.kill()
        region.lose_stores()
        self._lasts(0, 2 * SESSION_S)
        region.start()

    def _freeze_region(self) -> None:
        region = self._region("freeze")
        region.freeze()
        self._lasts(1, 5 * SESSION_S)
        region.thaw()

    def _restart_region(self) -> None:
        region = self._region("restart")
        region.ask_to_stop()
        if (code := region.wait()) not in CLEAN_EXITS:
            self.problems.append(f"no_region_fails: {region.name} ended with {code} when asked to stop")
        region.start()

    def _kill_leader(self) -> None:
        self._kill_broker(ENGINE, self._random.randrange(1_000), "a changelog's leader")

    def _kill_group_coordinator(self) -> None:
        self._kill_broker("__consumer_offsets", _java_hash(TOPICS.group("")), "the group's coordinator")

    def _kill_transaction_coordinator(self) -> None:
        owners = [each[-1].region for each in list(self._history.checkpoints.values()) if each]
        transactional_id = TOPICS.transactional_id(self._random.choice(owners or [""]))
        self._kill_broker("__transaction_state", _java_hash(transactional_id), "a transaction coordinator")

    def _delay_connections(self) -> None:
        proxy = self._random.choice(self._proxies)
        proxy.delay_s = self._random.choice([0.02, 0.1, 0.5])
        self._say(f"delay connections to broker {self._proxies.index(proxy)} by {proxy.delay_s} s")
        self._lasts(2, 10)
        proxy.delay_s = 0

    def _stall_connections(self) -> None:
        duration_s = self._random.uniform(1, 20)
        count = sum(proxy.stall(0.15, duration_s, self._random) for proxy in self._proxies)
        self._say(f"stall {count} connections for {duration_s:.0f} s")
        self._is_over.wait(duration_s)

    def _cut_connections(self) -> None:
        count = 0
        for _ in range(self._random.randint(1, 8)):
            count += self._random.choice(self._proxies).cut(0.5, self._random)
            self._lasts(0, 0.5)
        self._say(f"cut {count} connections")

    def _isolate_broker(self) -> None:
        proxy = self._random.choice(self._proxies)
        self._say(f"cut every client off from broker {self._proxies.index(proxy)}")
        proxy.is_refusing = True
        proxy.cut(1, self._random)
        self._lasts(1, 8)
        proxy.is_refusing = False

    def _kill_broker(self, topic: str, choice: int, role: str) -> None:
        try:
            admin = AdminClient({"bootstrap.servers": self._cluster.address, "log_level": 0})
            partitions = admin.list_topics(topic, timeout=15).topics[topic].partitions
        except KafkaException:
            partitions = {}
        leader = partitions[choice % len(partitions)].leader if partitions else -1
        if leader < 0:
            leader, role = self._random.randrange(len(self._proxies)), "as no leader is known"
        self._say(f"kill broker {leader}, {role}")
        self._cluster.brokers[leader].kill()
        self._lasts(2, 12)
        self._cluster.brokers[leader].start()

    def _region(self, verb: str) -> RegionProcess:
        region = self._random.choice(self._regions)
        if (code := region.exit_code) is not None:
            self.problems.append(f"no_region_fails: {region.name} exited with {code}")
        self._say(f"{verb} region {region.name}")
        return region

    def _lasts(self, least_s: float, most_s: float) -> None:
        self._is_over.wait(self._random.uniform(least_s, most_s))


def _java_hash(text: str) -> int:
    """Picks the partition of an internal topic whose leader coordinates this group or transactional id."""
    value = 0
    for char in text:
        value = (31 * value + ord(char)) % 2**32
    return abs(value - 2**32 if value >= 2**31 else value)
