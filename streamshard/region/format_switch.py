"""Raises an app's format while it runs, once no region is left that would misread the new one.

Each step is an entry of the catalog, so any region can take over from any other:

1. announced: every role has a region, and every region says that it writes the new format. From here on,
   earlier code refuses to start.
2. cleared: they all said so once more, which finds a region that started in between.
3. sealed: a shard has committed a record that earlier code cannot read, and reads as it starts the shard.
4. done: every shard is sealed. Only now is anything else written in the new format.

The questions only spare old regions an exit. Safety rests on the seals, which are fenced as any commit is:
an old region that was frozen through all of this can start no shard, and so reads nothing.
"""

import logging
import uuid
from concurrent.futures import Future
from weakref import WeakKeyDictionary

import msgspec

from streamshard.catalog import Catalog, upgrade
from streamshard.catalog.entries import Upgrade
from streamshard.engine.environment import Environment
from streamshard.errors import StoreError, StreamshardError
from streamshard.kafka.protocol import Producer
from streamshard.kafka.scan import scan_between
from streamshard.region.assignment import origins
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.world import Job, World
from streamshard.wire import formats, reports
from streamshard.wire.options import Options

log = logging.getLogger("streamshard.region")

_LANE = "format"
_STEP_S = 0.1
_ANSWER_S = 0.5
_REST_S = 2.0
_KAFKA_TIMEOUT_S = 5


class FormatSwitch:
    def __init__(
        self,
        world: World,
        env: Environment,
        catalog: Catalog,
        hosting: Hosting,
        producer: Producer,
        name: str,
    ) -> None:
        self._world = world
        self._env = env
        self._catalog = catalog
        self._hosting = hosting
        self._producer = producer
        self._name = name
        self._replies = (env.topics.replies, 0)
        self._future: Future[float] | None = None
        self._next_s = 0.0
        self._question: tuple[bytes, int, Upgrade] | None = None
        """Its token, where the answers start, and the step that they allow."""
        self._obstacle = ""
        self._is_sealed: WeakKeyDictionary[RunningShard, bool] = WeakKeyDictionary()

    @property
    def is_under_way(self) -> bool:
        """The format is about to rise, and this region leads the way."""
        env = self._env
        return env.format < env.settings.max_format and 0 in self._hosting.runs and not self._obstacle

    def advance(self) -> bool:
        """For each turn, between its poll and its work. Returns whether the shards may work."""
        if self._env.format >= formats.LATEST:
            return True
        sealed = self._seal()
        if sealed:
            # Another region may have seen the switch first. What it sent must not be stored in the old form.
            try:
                self._catalog.refresh()
            except StreamshardError as error:
                self._report(str(error))
                return False
        if self._catalog.format > self._env.format:
            self._env.format = self._catalog.format
            log.info("%s is now stored in format %d.", self._env.app.name, self._env.format)
            return True
        now_s = self._world.clock.monotonic_s()
        if self._future is None and now_s >= self._next_s:
            self._future = self._world.runner.submit(_LANE, self._step(sealed, 0 in self._hosting.runs))
        if self._future is not None and self._future.done():
            future, self._future = self._future, None
            try:
                self._next_s = now_s + future.result()
            except StreamshardError as error:
                self._report(str(error))
                self._next_s = now_s + _REST_S
        return True

    def _seal(self) -> list[int]:
        """Returns the running shards whose seals have committed."""
        is_cleared, sealed = upgrade.CLEARED in self._catalog.upgrades, []
        for number, run in list(self._hosting.runs.items()):
            try:
                if run not in self._is_sealed or (is_cleared and not self._is_sealed[run]):
                    self._is_sealed[run] = origins.is_sealed(run.replica.store)
                if self._is_sealed[run]:
                    sealed.append(number)
                elif is_cleared:
                    origins.seal(run.shard)
            except StoreError as error:
                self._hosting.fail(number, error)
        return sealed

    def _step(self, sealed: list[int], is_leader: bool) -> Job[float]:
        """Returns how long to wait before the next."""
        catalog, app, role = self._catalog, self._env.app, self._env.settings.role
        catalog.refresh()
        yield
        if new := sorted(upgrade.unsealed(catalog, role, app.shards).intersection(sealed)):
            catalog.publish([Upgrade(formats.LATEST, "sealed", role, tuple(new))])
            yield
        if not any(upgrade.unsealed(catalog, each, app.shards) for each in app.roles):
            catalog.publish([upgrade.DONE])
            return 0
        if not is_leader or self._env.settings.max_format < formats.LATEST:
            self._question = None
            return _STEP_S if upgrade.ANNOUNCED in catalog.upgrades else _ANSWER_S
        if (question := self._question) is not None:
            self._question = None
            token, next_offset, step = question
            self._report(self._find_obstacle(token, next_offset))
            if self._obstacle:
                return _REST_S
            yield
            catalog.publish([*upgrade.barriers(catalog), step])
            if step == upgrade.CLEARED:
                return _STEP_S
        self._ask(upgrade.CLEARED if upgrade.ANNOUNCED in catalog.upgrades else upgrade.ANNOUNCED)
        return _ANSWER_S

    def _ask(self, step: Upgrade) -> None:
        """A standby that is still catching up is in no group, but it answers."""
        next_offset = self._world.kafka.admin.end_offsets([self._replies])[self._replies]
        seed = f"{self._name} {self._world.clock.now_ms()}"
        token = uuid.uuid5(uuid.NAMESPACE_OID, seed).hex.encode()
        headers = Options(reply=(self._replies[1], token)).headers()
        query = msgspec.json.encode({"op": reports.STATUS})
        self._producer.write((self._env.topics.queries, query, None, 0, headers), lambda _: None)
        self._question = token, next_offset, step

    def _find_obstacle(self, token: bytes, next_offset: int) -> str:
        kafka, env = self._world.kafka, self._env
        ends = kafka.admin.end_offsets([self._replies])
        starts = {self._replies: max(next_offset, kafka.admin.first_offsets([self._replies])[self._replies])}
        answers = [
            report
            for fetched in scan_between(kafka, self._world.clock, starts, ends, _KAFKA_TIMEOUT_S)
            for record in fetched.records
            if record.key() == token and (report := reports.report_in(record.value())) is not None
        ]
        members = {
            member.instance_id or "": role
            for role in env.app.roles
            for member in kafka.admin.group_members(env.topics.group(role))
        }
        return reports.format_obstacle(env.app.roles, members, {each.region: each for each in answers})

    def _report(self, obstacle: str) -> None:
        if obstacle and obstacle != self._obstacle:
            log.info("%s stays in format %d for now. %s", self._env.app.name, self._env.format, obstacle)
        self._obstacle = obstacle
