"""The faults. Each runs on a thread of its own, and leaves no lasting harm when it ends."""

from collections.abc import Callable
from functools import partial

from simulator.bank import PAYMENTS, app
from simulator.history import TOPICS, History
from simulator.process import Machine, Process, Stage
from simulator.traps import Spring, Traps
from streamshard.errors import StoreError, Unavailable
from streamshard.kafka.protocol import MustAbort

DAY_S = 86_400

_GROUP = TOPICS.group("")
_COMMIT = (
    *("after transactor.begin", "after transactor.write", "after transactor.write_tracked"),
    *("after transactor.send_offsets", "before transactor.commit", "after transactor.commit"),
    *("before store.write", "after store.write"),
)
_MAY_TIME_OUT = (
    *("before kafka.transactor", "after kafka.transactor", "before transactor.abort"),
    *("after transactor.send_offsets", "before admin.group_offsets", "before admin.end_offsets"),
    *("before admin.first_offsets", "before admin.describe", "before admin.group_members"),
    *("before admin.configs", "before admin.delete_before", "before producer.flush"),
)
_STORE = (
    *("before store.open", "before store.get", "before store.scan", "before store.write"),
    *("after store.write", "before store.flush", "before store.remove"),
)


class Nemesis:
    """Each method named in `FAULTS` is one fault."""

    FAULTS = (
        *("crash", "crash_in_commit", "crash_in_restore", "crash_in_handoff", "freeze", "freeze_in_commit"),
        *("cut_off", "slow_thread", "restart", "impostor", "rebalance", "expel", "abort", "unknown_outcome"),
        *("timeout", "late_markers", "compaction", "retention", "drop_offsets", "long_absence"),
        *("clock_jump", "store_error", "zombie", "handoff_behind_markers"),
        "refused_clock",
    )

    def __init__(self, stage: Stage, traps: Traps, machines: list[Machine], history: History) -> None:
        self.in_progress = 0
        self._stage = stage
        self._traps = traps
        self._machines = machines
        self._history = history
        self._random = stage.random
        self._scheduler = stage.scheduler
        self._cluster = stage.cluster
        self._admin = stage.cluster.connect("nemesis").admin
        self._held_down: list[Machine] = []
        self._leaps = 0

    def strike(self, fault: str) -> None:
        self.beside(getattr(self, f"_{fault}"))

    def supervise(self) -> None:
        """Starts a process on every machine that has none, for ever."""
        while True:
            self._scheduler.wait(lambda: any(map(self._is_vacant, self._machines)))
            for machine in filter(self._is_vacant, self._machines):
                self._held_down.append(machine)
                self.beside(partial(self._start_later, machine))

    def _crash(self) -> None:
        if process := self._victim():
            self._kill(process, "while it waits")

    def _crash_in_commit(self) -> None:
        self._traps.set_at(self._random.choice(_COMMIT), self._kill)

    def _crash_in_restore(self) -> None:
        if process := self._victim():
            machine, starts = process.machine, len(process.machine.history)
            self._kill(process, "while it waits")
            self._scheduler.wait(
                lambda: len(machine.history) > starts and machine.history[-1].region is not None, 9
            )
            self._traps.set_in(machine.history[-1], self._random.randrange(50), self._labelled("a restore"))

    def _crash_in_handoff(self) -> None:
        if process := self._victim():
            self._traps.set_in(process, self._random.randrange(25), self._labelled("a handoff"))
            self._stop(process)

    def _freeze(self) -> None:
        if process := self._victim():
            self._stun(process, "while it waits")

    def _freeze_in_commit(self) -> None:
        self._traps.set_at(self._random.choice(_COMMIT), self._stun)

    def _zombie(self) -> None:
        """A region freezes with a batch in hand until others have its shards, and nobody can fence it."""
        self._note("fencing fails from now on", "a region that cannot be fenced")
        self._traps.is_fencing_refused = True
        self._scheduler.sleep(self._random.random())
        point = self._random.choice(["after transactor.begin"] * 3 + ["before transactor.commit"])
        self._traps.set_at(point, partial(self._stun, duration_s=self._stage.settings.session_timeout + 1.5))

    def _cut_off(self) -> None:
        if process := self._victim():
            duration_s = self._outage_s()
            self._note(f"{process.name} is cut off for {duration_s:.1f} s", "a cut network")
            process.is_cut_off = True
            process.connection.freeze()
            self._scheduler.sleep(duration_s)
            process.is_cut_off = False
            process.connection.thaw()

    def _slow_thread(self) -> None:
        if process := self._victim():
            thread, duration_s = self._random.choice(process.threads), self._outage_s()
            self._note(f"{thread.name} stalls for {duration_s:.1f} s", "a stalled thread")
            thread.held_until_s = max(thread.held_until_s, self._scheduler.now_s + duration_s)
            self._scheduler.sleep(duration_s)

    def _restart(self) -> None:
        if process := self._victim():
            self._stop(process)

    def _impostor(self) -> None:
        """A second process takes the name of one that still runs, on another disk."""
        if process := self._victim():
            self._note(f"another process takes the identity of {process.name}", "a taken identity")
            process.is_replaced = True
            machine = process.machine
            machine.disk = type(machine.disk)()
            successor = machine.start()
            successor.is_replaced = True  # If it loses contact for a moment, the older one may stay.
            self._scheduler.wait(lambda: not (process.is_alive and successor.is_alive), 10)
            if process.is_alive:
                process.crash("as its successor has the identity")

    def _rebalance(self) -> None:
        self._note("the group rebalances", "a rebalance")
        self._cluster.rebalance(_GROUP)

    def _expel(self) -> None:
        if members := self._admin.group_members(_GROUP):
            name = self._random.choice(members).instance_id or ""
            self._note(f"the group expels {name}", "an expelled member")
            self._cluster.expel(_GROUP, name)

    def _abort(self) -> None:
        point = self._random.choice(
            [p for p in _COMMIT if "transactor" in p and p != "after transactor.commit"]
        )
        self._traps.set_at(point, self._raising(MustAbort, "an abort"))

    def _unknown_outcome(self) -> None:
        phase, outcome = self._random.choice([("before", "did not commit"), ("after", "committed")])
        spring = self._raising(Unavailable, f"an unknown outcome that {outcome}")
        self._traps.set_at(f"{phase} transactor.commit", spring)

    def _timeout(self) -> None:
        for point in self._random.sample(_MAY_TIME_OUT, 3):
            self._traps.set_at(point, self._raising(Unavailable, "a request that times out"))

    def _handoff_behind_markers(self) -> None:
        """The last owner's commit shows in the group's offsets long before it does in the changelogs."""
        self.beside(self._restart)
        self._late_markers(only_offsets=True)

    def _late_markers(self, only_offsets: bool = False) -> None:
        cluster, lag_s = self._cluster, 0.1 if only_offsets else self._random.choice([0.02, 0.3, 1.5])
        if cluster.late_markers:
            return
        self._note("markers are late", "late markers")
        cluster.late_markers, end_s = True, self._scheduler.now_s + self._random.uniform(1, 3)
        while self._scheduler.now_s < end_s:
            self._scheduler.sleep(lag_s * self._random.random())
            for marker in cluster.pending_markers():
                if marker.target == _GROUP if only_offsets else self._random.random() < 0.5:
                    cluster.write_marker(marker)
        cluster.late_markers = False
        for marker in cluster.pending_markers():
            cluster.write_marker(marker)

    def _compaction(self) -> None:
        for _ in range(self._random.randint(1, 8)):
            self._note("the log cleaner runs", "compaction")
            self._cluster.compact()
            self._scheduler.sleep(self._random.random())

    def _retention(self) -> None:
        """Deletes all the input that has taken effect."""
        inputs = {PAYMENTS, *map(TOPICS.inbox, app.types)}
        self._note("retention deletes processed input", "retention")
        for checkpoints in self._history.checkpoints.values():
            for name, offset in checkpoints[-1].next_offsets.items() if checkpoints else ():
                topic, _, number = name.rpartition(":")
                if topic in inputs:
                    self._admin.delete_before({(topic, int(number)): offset})

    def _drop_offsets(self) -> None:
        self._note("the group's offsets expire", "expired group offsets")
        self._cluster.drop_offsets(_GROUP)

    def _long_absence(self) -> None:
        """A machine stays down until compaction has dropped tombstones that it never saw."""
        if (process := self._victim()) and self._leaps < 2:
            self._leaps += 1
            self._held_down.append(process.machine)
            self._stop(process)
            self._scheduler.sleep(self._random.uniform(1, 3))
            self._cluster.compact()
            self._note("two days pass", "a disk older than its tombstones")
            self._scheduler.advance(2 * DAY_S)
            self._cluster.compact()
            self._held_down.remove(process.machine)

    def _clock_jump(self) -> None:
        machine, sign = self._random.choice(self._machines), self._random.choice([-1, 1])
        machine.skew_ms = sign * self._random.choice([20, 500, 4_000])
        self._history.lead_ms = max(self._history.lead_ms, machine.skew_ms)
        self._history.lag_ms = max(self._history.lag_ms, -machine.skew_ms)
        direction = "forward" if sign > 0 else "back"
        self._note(
            f"the clock of {machine.name} is off by {machine.skew_ms} ms", f"a clock that jumps {direction}"
        )
        self._scheduler.sleep(self._random.uniform(0, 3))
        machine.skew_ms = 0

    def _refused_clock(self) -> None:
        """Only its records' timestamps are ahead, so that no timer fires early."""
        if process := self._victim():
            self._note(f"Kafka refuses the timestamps of {process.name}", "a clock that Kafka refuses")
            process.connection.skew_ms = 2 * 3_600_000
            self._scheduler.sleep(self._random.uniform(0, 4))
            process.connection.skew_ms = 0

    def _store_error(self) -> None:
        for point in self._random.sample(_STORE, 2):
            self._traps.set_at(point, self._raising(StoreError, "a store error"))

    def _start_later(self, machine: Machine) -> None:
        """The disk may suffer while no process runs."""
        self._scheduler.sleep(self._random.choice([0.1, 0.1, 3]) * self._random.random())
        self._scheduler.wait(lambda: self._held_down.count(machine) == 1)
        chance = self._random.random()
        if chance < 0.3 and machine.disk.lose_unflushed(self._random):
            self._note(
                f"{machine.name} loses writes that were not flushed", "a disk that lost its last writes"
            )
        elif 0.3 <= chance < 0.45 and machine.disk.stores.shards():
            machine.disk.wipe()
            self._note(f"{machine.name} gets an empty disk", "a lost disk")
        elif 0.45 <= chance < 0.7 and machine.disk.restore_backup():
            self._note(f"{machine.name} gets an old copy of its disk", "a stale disk")
        self._held_down.remove(machine)
        machine.start()

    def _kill(self, process: Process, point: str) -> None:
        self._stage.trace.reached[f"a crash {point}"] += 1
        process.crash(point)

    def _labelled(self, phase: str) -> Spring:
        def spring(process: Process, point: str) -> None:
            self._stage.trace.reached[f"a crash in {phase}"] += 1
            process.crash(f"in {phase}, {point}")

        return spring

    def _stun(self, process: Process, point: str, duration_s: float = 0) -> None:
        if process.connection.frozen:
            return
        duration_s = duration_s or self._outage_s()
        self._note(f"{process.name} freezes for {duration_s:.1f} s {point}", "a frozen region")
        process.frozen_until_s = self._scheduler.now_s + duration_s
        for thread in process.threads:
            thread.held_until_s = max(thread.held_until_s, process.frozen_until_s)
        process.connection.freeze()

        def thaw() -> None:
            self._scheduler.sleep(process.frozen_until_s - self._scheduler.now_s)
            self._note(f"{process.name} wakes")
            process.connection.thaw()

        self.beside(thaw)

    def _stop(self, process: Process) -> None:
        self._note(f"{process.name} is asked to stop", "a graceful stop")
        process.stop()
        self._scheduler.wait(lambda: not process.is_alive, 120)

    def _raising(self, error: type[Exception], reached: str) -> Spring:
        def spring(process: Process, point: str) -> None:
            self._note(f"{reached}, {point}", reached)
            raise error(f"Simulated: {reached}.")

        return spring

    def _victim(self) -> Process | None:
        process = self._random.choice(self._machines).process
        if process is None or process.connection.frozen or process.is_stopping:
            return None
        if self._random.random() < 0.5:
            process.machine.disk.back_up()
        return process

    def _outage_s(self) -> float:
        """Shorter or longer than the session and the transaction may last."""
        return self._random.uniform(0.2, 2.5) * self._stage.settings.session_timeout

    def _is_vacant(self, machine: Machine) -> bool:
        return machine.process is None and machine not in self._held_down

    def _note(self, text: str, reached: str = "") -> None:
        self._stage.trace.note(text, reached=reached)

    def beside(self, work: Callable[[], None]) -> None:
        def body() -> None:
            work()
            self.in_progress -= 1

        self.in_progress += 1
        self._scheduler.spawn("nemesis", body, weight=3)
