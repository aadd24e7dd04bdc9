"""An app's cluster, seen from outside. It needs none of the app's code, and no region."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Collection, Generator, Iterator
from contextlib import closing, contextmanager

import msgspec

from streamshard.admin import built_ins
from streamshard.admin.coordinator import CoordinatorLog, LogEntry
from streamshard.admin.overview import (
    ClusterStatus,
    ShardStatus,
    region_statuses,
    shard_statuses,
    table_statuses,
    watermark_status,
)
from streamshard.admin.positions import processed_offsets
from streamshard.admin.proxies import answering, proxy_in
from streamshard.catalog.setup import open_by_name
from streamshard.client.core import Core
from streamshard.clock import Clock
from streamshard.coordinator.encoding import encode
from streamshard.coordinator.events import Event, ProxyRegistered, ProxyTerminated
from streamshard.coordinator.state import ClusterState
from streamshard.errors import StreamshardError, Unavailable
from streamshard.kafka.protocol import Kafka
from streamshard.wire import formats, reports
from streamshard.wire.notes import ShardNote
from streamshard.wire.options import Options
from streamshard.wire.records import Outgoing, Partition
from streamshard.wire.reports import RegionReport

log = logging.getLogger("streamshard.client")

STATUS_TIMEOUT_S = 3.0

_WRITE_TIMEOUT_S = 10.0
_PROXY_TIMEOUT_S = 0.5
"""A proxy that was killed must not make every `status` wait for long."""
_POLL_S = 0.05


class Home(msgspec.Struct):
    """Where a key lives, by the coordinator log. A region that crashed is named until it is replaced."""

    key: str
    role: str
    shard: int
    region: str | None = None
    epoch: int | None = None
    host: str | None = None
    http: str | None = None


class ClusterView:
    """Safe across threads. Every method may wait for Kafka, and none leaves anything open."""

    def __init__(self, kafka: Kafka, clock: Clock, app_name: str) -> None:
        self._kafka = kafka
        self._clock = clock
        self._catalog = open_by_name(kafka, clock, app_name)
        self._core = Core(self._catalog, kafka.partition_for, None)
        self._topics = self._catalog.topics
        self._log = CoordinatorLog(kafka, clock, self._topics)

    def state(self) -> ClusterState:
        """The fold of the coordinator log."""
        return self._log.state()

    def events(
        self, *, follow: bool = False, stop: threading.Event | None = None
    ) -> Generator[LogEntry, None, None]:
        """What the log still holds, oldest first. With `follow`, it goes on until `stop` is set."""
        return self._log.entries(follow=follow, stop=stop)

    def locate(self, type_name: str, key: str) -> Home:
        """For an entity type and a key, or a workflow and an id."""
        self._catalog.refresh()
        self._core.make_ready(type_name)
        home = Home(key, self._catalog.placements[type_name].role, self._core.shard_of(key))
        state = self.state()
        if (allocation := state.homes.get((home.role, home.shard))) is not None:
            region = state.regions[allocation.region]
            home.region, home.epoch = region.region, allocation.epoch
            home.host, home.http = region.host, region.http
        return home

    def status(self, *, keys: bool = False, timeout_s: float = STATUS_TIMEOUT_S) -> ClusterStatus:
        """Asks every region, and returns when all have answered or at the timeout."""
        self._catalog.refresh()
        state, roles = self.state(), self._catalog.roles
        members = {
            member.instance_id: role
            for role in roles
            for member in self._kafka.admin.group_members(self._topics.group(role))
            if member.instance_id
        }
        answers, proxies = self._ask({*state.regions, *members}, state.proxies, keys, timeout_s)
        regions = region_statuses(state, members, answers)
        shards = shard_statuses([(r, n) for r in roles for n in range(self._core.shards)], state, regions)
        for role in roles:
            if unreported := {s.shard: s for s in shards if s.role == role and s.lag is None}:
                self._fill_from_offsets(role, unreported, timeout_s / 3)
        silent = [region.name for region in regions if region.report is None]
        found = ClusterStatus(
            self._topics.app, self._clock.now_ms(), regions, proxies, shards, silent, state.skipped
        )
        built_ins.fill(found, self._kafka, self._clock, self._catalog, timeout_s / 3)
        found.roles_without_region = sorted(set(roles) - {r.role for r in regions if r.state != "gone"})
        found.tables = table_statuses(regions, shards)
        found.watermark = watermark_status(answers.values(), found.at_ms)
        found.format, found.paused = self._catalog.format, list(self._catalog.pauses.holds)
        found.resharding_to = begun.after if (begun := self._catalog.resharding) else None
        if found.format < formats.LATEST:
            found.format_obstacle = reports.format_obstacle(roles, members, answers)
        return found

    @contextmanager
    def proxy(self, http: str | None = None) -> Iterator[str]:
        """Lists this process as a proxy while the block runs, and yields its name."""
        name = f"p-{secrets.token_hex(5)}"
        registered = ProxyRegistered(self._clock.now_ms(), name, socket.gethostname(), os.getpid(), http)
        with answering(self._kafka, self._topics, registered):
            self._append(registered)
            try:
                yield name
            finally:
                try:
                    self._append(ProxyTerminated(self._clock.now_ms(), name))
                except StreamshardError as error:
                    log.warning("The coordinator log still lists the proxy %s: %s", name, error)

    def retire_silent_proxies(self) -> None:
        """One that was killed never terminates. One that was only slow still answers, and so is listed."""
        names = set(self.state().proxies)
        _, proxies = self._ask((), names, False, STATUS_TIMEOUT_S, STATUS_TIMEOUT_S)
        if silent := sorted(names - {each.proxy for each in proxies}):
            self._append(*(ProxyTerminated(self._clock.now_ms(), name) for name in silent))

    def _append(self, *events: Event) -> None:
        self._write([(self._topics.coordinator, encode(event), None, 0, None) for event in events])

    def _write(self, records: list[Outgoing]) -> None:
        with closing(self._kafka.producer()) as producer:
            for record in records:
                producer.write(record)
            producer.flush(_WRITE_TIMEOUT_S)

    def _ask(
        self,
        regions: Collection[str],
        proxies: Collection[str],
        keys: bool,
        timeout_s: float,
        proxy_timeout_s: float = _PROXY_TIMEOUT_S,
    ) -> tuple[dict[str, RegionReport], list[ProxyRegistered]]:
        """Waits for those that are named, and takes anyone's answer."""
        answers: dict[str, RegionReport] = {}
        alive: dict[str, ProxyRegistered] = {}
        if not regions and not proxies:
            return answers, []
        number, token = secrets.randbelow(self._core.shards), secrets.token_urlsafe(12).encode()
        question = msgspec.json.encode({"op": reports.STATUS, "args": {"keys": keys}})
        with closing(self._kafka.reader()) as reader:
            reader.assign(self._kafka.admin.end_offsets([(self._topics.replies, number)]))
            self._write([(self._topics.queries, question, None, 0, Options(reply=(number, token)).headers())])
            asked_s = self._clock.monotonic_s()
            while (waited_s := self._clock.monotonic_s() - asked_s) < timeout_s and (
                answers.keys() < {*answers, *regions}
                or (waited_s < proxy_timeout_s and alive.keys() < {*alive, *proxies})
            ):
                records = (record for fetched in reader.poll(_POLL_S, 2_000) for record in fetched.records)
                for value in (record.value() for record in records if record.key() == token):
                    if (report := reports.report_in(value)) is not None:
                        answers[report.region] = report
                    elif (proxy := proxy_in(value)) is not None:
                        alive[proxy.proxy] = proxy
        return answers, sorted(alive.values(), key=lambda each: each.at_ms)

    def _fill_from_offsets(self, role: str, shards: dict[int, ShardStatus], timeout_s: float) -> None:
        admin, count = self._kafka.admin, self._core.shards
        inputs = [partition for partition in self._inputs(role) if partition[1] % count in shards]
        leases = [(self._topics.shards, number) for number in shards]
        firsts, ends = admin.first_offsets(inputs), admin.end_offsets(inputs)
        inputs = [partition for partition in inputs if ends[partition] > firsts[partition]]
        try:
            offsets = admin.group_offsets(self._topics.group(role), [*leases, *inputs], timeout_s)
            engine = self._topics.engine(role)
            processed = processed_offsets(self._kafka, self._clock, engine, count, offsets, inputs)
        except Unavailable:
            # A region that died in a commit hides these offsets until it is fenced.
            return
        lags = dict.fromkeys(shards, 0)
        for partition in inputs:
            lags[partition[1] % count] += max(
                ends[partition] - max(processed[partition], firsts[partition]), 0
            )
        for lease in leases:
            status = shards[lease[1]]
            status.lag = lags[status.shard]
            if lease in offsets and (note := ShardNote.decode(offsets[lease].note)) is not None:
                status.entities, status.dead_letters = note.entities, note.dead_letters
                status.kept_workflows, status.suspended_workflows = (
                    note.kept_workflows,
                    note.suspended_workflows,
                )
                status.epoch = max(status.epoch, note.epoch)

    def _inputs(self, role: str) -> list[Partition]:
        catalog = self._catalog
        names = [self._topics.inbox(name) for name, each in catalog.placements.items() if each.role == role]
        names += [topic for topic, each in catalog.source_placements.items() if each.role == role]
        found = self._kafka.admin.describe(names)
        return [(topic, number) for topic, info in found.items() for number in range(info.partitions)]
