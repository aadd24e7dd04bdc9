"""Reshards the bank, or backs it up, loses it and restores it, among the other faults.

Each command gives way between its calls to Kafka, and may be killed at any of them and run again.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

from simulator.bank import app
from simulator.history import TOPICS, History
from simulator.nemesis import DAY_S, Nemesis
from simulator.process import Machine, Stage
from simulator.teller import Teller
from streamshard.admin import reset
from streamshard.admin.backups.archive import Archive
from streamshard.admin.backups.backup import back_up
from streamshard.admin.backups.cut import Follower
from streamshard.admin.backups.restore import Plan, restore
from streamshard.admin.moving.reshard import reshard
from streamshard.catalog import Catalog, pauses
from streamshard.catalog.setup import open_by_name
from streamshard.client.core import Core
from streamshard.errors import Unavailable
from streamshard.testing.kafka import Connection, Crashed, Phase
from streamshard.wire import formats

OPERATIONS = ("reshard", "restore")
NAME = "operator"

_PATIENCE_S = 600


class Operator:
    def __init__(
        self, stage: Stage, machines: list[Machine], nemesis: Nemesis, teller: Teller, history: History
    ) -> None:
        self.shards = app.shards
        self._stage, self._machines, self._nemesis = stage, machines, nemesis
        self._teller, self._history = teller, history
        self._random, self._scheduler, self._clock = stage.random, stage.scheduler, stage.scheduler.clock
        self._kafka = stage.cluster.connect("owner")
        self._calls_left = -1

    def on_call(self, connection: Connection, operation: str, phase: Phase) -> None:
        self._calls_left -= 1
        if self._calls_left == 0:
            self._stage.trace.note(f"the command is killed {phase} {operation}", reached="a killed command")
            connection.crash()
        elif phase == "before" and self._random.random() < 0.3:
            self._scheduler.sleep(self._random.random() * self._scheduler.step_s)

    def reshard(self) -> None:
        """Beside the requests, which go on by the old count."""
        if self._catalog(self._kafka).format < formats.LATEST:
            return
        shards = self.shards + self._random.randint(1, 4)
        self._stage.trace.note(f"a reshard to {shards} begins", reached="a reshard")
        self._run(lambda kafka: reshard(kafka, self._clock, self._catalog(kafka), shards))
        self.shards = shards

    def restore(self) -> None:
        """The bank is lost at the very moment of the cut, so the restored one must have all its history."""
        shards, kafka = self._random.randint(1, 5), self._kafka
        self._stage.trace.note(f"a backup begins, to be restored in {shards} shards", reached="a restore")
        with tempfile.TemporaryDirectory() as directory:
            path = str(Path(directory, "backup"))
            self._back_up(path)
            replies = [(TOPICS.replies, number) for number in range(self.shards)]
            self._wait(
                lambda: not self._nemesis.in_progress and not kafka.admin.group_members(TOPICS.group(""))
            )
            self._wait(lambda: kafka.admin.stable_offsets(replies) == kafka.admin.end_offsets(replies))
            unheard = self._teller.take_replies()
            reset.reset(kafka, reset.snapshot(kafka, self._clock, app))
            self._history.forget_stored()

            def run(tool: Connection) -> None:
                catalog = Catalog(tool, self._clock, app.name)
                if tool.admin.describe([TOPICS.schemas]):
                    catalog.refresh()
                if catalog.restored is None or catalog.restoring is not None:
                    restore(tool, self._clock, Archive(path), Plan(shards=shards))

            self._run(run)
        pauses.resume(catalog := self._catalog(kafka), self._clock.now_ms(), by=NAME)
        self._teller.reconnect(Core(catalog, kafka.partition_for, app), unheard)
        self.shards, self._stage.is_closed = shards, False

    def _back_up(self, path: str) -> None:
        """It refuses to finish if days pass while it reads, and is then made again."""
        tool, started_s, try_cut = self._stage.cluster.connect(NAME), self._scheduler.now_s, Follower._try

        def end_at_cut(follower: Follower, deadline_s: float) -> object:
            """Before the backup's next call to Kafka, in which a region could commit once more."""
            if (ends := try_cut(follower, deadline_s)) is not None:
                self._end_regions()
            return ends

        try:
            with patch.object(Follower, "_try", end_at_cut):
                back_up(tool, self._clock, self._catalog(tool), path)
        except Unavailable:
            if self._scheduler.now_s - started_s < DAY_S:
                raise
            self._back_up(path)

    def _end_regions(self) -> None:
        self._stage.is_closed = True
        for process in [each for machine in self._machines for each in machine.history if each.is_alive]:
            process.crash("as the whole bank is lost")

    def _run(self, command: Callable[[Connection], object]) -> None:
        for is_doomed in [True] * self._random.randint(0, 3) + [False]:
            self._calls_left = self._random.randint(1, 150) if is_doomed else -1
            try:
                command(self._stage.cluster.connect(NAME))
                break
            except Crashed:
                self._scheduler.sleep(self._random.random())
        self._calls_left = -1

    def _catalog(self, kafka: Connection) -> Catalog:
        return open_by_name(kafka, self._clock, app.name)

    def _wait(self, condition: Callable[[], bool]) -> None:
        deadline_s = self._scheduler.now_s + _PATIENCE_S
        while not condition() and self._scheduler.now_s < deadline_s:
            self._scheduler.sleep(0.3)
