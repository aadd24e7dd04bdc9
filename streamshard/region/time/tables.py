"""Keeps a region's copy of each table on disk, with its position, and follows the table's topic."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from streamshard.engine.environment import USER_ERRORS, Environment
from streamshard.errors import ConfigurationError, StoreError, StreamshardError, TryLater
from streamshard.kafka.protocol import OutOfRange, TopicInfo
from streamshard.model.source import Record
from streamshard.model.table import Table
from streamshard.region.world import Job, World
from streamshard.store.protocol import TABLES
from streamshard.wire.records import Fetched, Partition

log = logging.getLogger("streamshard.region")

_POLL_RECORDS = 5_000
_LOOK_S = 2.0
_RETRY_S = 1.0
_SAVE_MS = 60_000
_WIPE = 10_000
_CACHED, _CACHED_BYTES = 20_000, 1_000
_DEFAULT_TOMBSTONE_MS = 86_400_000


class _Position(msgspec.Struct):
    form: str = ""
    topic_id: str = ""
    caught_up_ms: int = 0
    """It has seen every deletion that was written before this time."""
    next_offsets: dict[int, int] = {}


@dataclass(frozen=True)
class _Look:
    at_ms: int
    topics: dict[str, TopicInfo]
    tombstone_ms: dict[str, int]
    firsts: dict[Partition, int]
    ends: dict[Partition, int]


@dataclass
class _Copy:
    table: Table[Any]
    position: _Position
    prefix: bytes
    is_loaded: bool = False
    assigned: set[Partition] = field(default_factory=set)
    goal: _Look | None = None
    cache: dict[bytes, bytes | None] = field(default_factory=dict)
    saved_ms: int = 0


class Tables:
    def __init__(self, world: World, env: Environment) -> None:
        self._world, self._env = world, env
        self._lock = threading.Lock()
        """Steps and async operations read from other threads."""
        self._store = self._open_store()
        self._copies = {topic: self._copy_of(table) for topic, table in env.app.tables.items()}
        self._reader = world.kafka.reader()
        self._future: Future[_Look] | None = None
        self._look_s = self._retry_s = 0.0
        self._unread: list[Fetched] = []
        self._is_damaged = False
        self._trouble = ""

    @property
    def look_ups(self) -> dict[Any, Callable[[bytes], bytes | None]]:
        return {copy.table: partial(self._get, copy) for copy in self._copies.values()}

    @property
    def is_loaded(self) -> bool:
        return all(copy.is_loaded for copy in self._copies.values())

    @property
    def problem(self) -> str:
        loading = [topic for topic, copy in self._copies.items() if not copy.is_loaded]
        return self._trouble or (f"It is loading the table {loading[0]}." if loading else "")

    def advance(self) -> bool:
        """Returns whether anything happened."""
        now_s = self._world.clock.monotonic_s()
        try:
            if self._is_damaged:
                raise StoreError("It could not be read.")
            return self._tend(now_s) | (now_s >= self._retry_s and self._read(now_s))
        except StoreError as error:
            log.warning("The copy of the tables is damaged, so they are loaded again. %s", error)
            with self._lock:
                self._store.close()
                self._world.stores.remove(TABLES)
                self._store, self._is_damaged = self._world.stores.open(TABLES), False
            for copy in self._copies.values():
                self._start_over(copy)
            return True

    def close(self) -> None:
        self._reader.close()
        with self._lock:
            self._store.close()

    def _open_store(self) -> Any:
        try:
            return self._world.stores.open(TABLES)
        except StoreError:
            self._world.stores.remove(TABLES)
            return self._world.stores.open(TABLES)

    def _copy_of(self, table: Table[Any]) -> _Copy:
        try:
            position = msgspec.json.decode(self._store.get(table.topic.encode()) or b"{}", type=_Position)
        except (StoreError, msgspec.DecodeError):
            position = _Position()
        return _Copy(table, position, table.topic.encode() + b"\0")

    def _get(self, copy: _Copy, key: bytes) -> bytes | None:
        if not copy.is_loaded:
            raise TryLater(f"The table {copy.table.topic} is being loaded again.")
        try:
            return copy.cache[key]
        except KeyError:
            pass
        with self._lock:
            try:
                data: bytes | None = self._store.get(copy.prefix + key)
            except StoreError as error:
                self._is_damaged = True
                raise TryLater(str(error)) from None
            if len(copy.cache) >= _CACHED:
                copy.cache.clear()
            if len(key) + len(data or b"") <= _CACHED_BYTES:
                copy.cache[key] = data
        return data

    def _tend(self, now_s: float) -> bool:
        if self._future is None and now_s >= self._look_s:
            self._future = self._world.runner.submit("tables", self._look())
        if self._future is None or not self._future.done():
            return False
        future, self._future, self._look_s = self._future, None, now_s + _LOOK_S
        try:
            look = future.result()
        except ConfigurationError:
            raise
        except StreamshardError as error:
            self._report(f"The tables wait for Kafka. {error}")
            return False
        missing = [topic for topic in self._copies if topic not in look.topics]
        self._report(f"The table {missing[0]} does not exist. It is loaded once it does." if missing else "")
        return sum(self._follow(copy, look) for t, copy in self._copies.items() if t in look.topics) > 0

    def _look(self) -> Job[_Look]:
        admin, at_ms = self._world.kafka.admin, self._world.clock.now_ms()
        topics = admin.describe(list(self._copies))
        partitions = [(topic, n) for topic, info in topics.items() for n in range(info.partitions)]
        yield
        tombstone_ms = {}
        for topic, config in admin.configs([t for t in topics if not self._copies[t].assigned]).items():
            kept_ms = int(config.get("delete.retention.ms") or _DEFAULT_TOMBSTONE_MS)
            tombstone_ms[topic] = kept_ms if kept_ms >= 0 else at_ms
        return _Look(
            at_ms, topics, tombstone_ms, admin.first_offsets(partitions), admin.end_offsets(partitions)
        )

    def _follow(self, copy: _Copy, look: _Look) -> bool:
        topic, position = copy.table.topic, copy.position
        offsets = {p: position.next_offsets.get(p[1], look.firsts[p]) for p in look.ends if p[0] == topic}
        is_same = (position.form, position.topic_id) == (copy.table.form.version, look.topics[topic].id)
        if is_same and not copy.assigned:
            # Compaction may have dropped a deletion that this copy never saw.
            is_old = look.at_ms - position.caught_up_ms > look.tombstone_ms.get(topic, 0) // 2
            is_same = all(
                offset == look.ends[p] or (look.firsts[p] <= offset < look.ends[p] and not is_old)
                for p, offset in offsets.items()
            )
        if not is_same:
            self._start_over(copy)
            copy.position = _Position(copy.table.form.version, look.topics[topic].id, look.at_ms, {})
            offsets = {partition: look.firsts[partition] for partition in offsets}
        new = {partition: offset for partition, offset in offsets.items() if partition not in copy.assigned}
        if new:
            self._reader.assign(new)
            copy.assigned.update(new)
        copy.goal = copy.goal or look
        return bool(new)

    def _start_over(self, copy: _Copy) -> None:
        self._reader.unassign(copy.assigned)
        self._unread = [each for each in self._unread if each.topic != copy.table.topic]
        copy.is_loaded, copy.assigned, copy.goal, copy.position = False, set(), None, _Position()
        self._look_s = 0.0
        self._write(copy, {})
        with self._lock:
            while page := self._store.scan(copy.prefix, copy.prefix[:-1] + b"\1", _WIPE):
                self._store.write([(b"", {key: None for key, _ in page})])
            copy.cache.clear()

    def _read(self, now_s: float) -> bool:
        try:
            self._unread = self._unread or self._reader.poll(0, _POLL_RECORDS)
        except OutOfRange as error:
            self._start_over(self._copies[error.partition[0]])
            return True
        has_happened = bool(self._unread)
        try:
            while self._unread:
                self._take(self._unread[0])
                del self._unread[0]
        except TryLater as error:
            self._report(f"The table {self._unread[0].topic} waits: {error}")
            self._retry_s = now_s + _RETRY_S
            return False
        return sum(self._check_goal(copy) for copy in self._copies.values()) > 0 or has_happened

    def _take(self, fetched: Fetched) -> None:
        topic, number, records = fetched
        copy, env, now_ms = self._copies[topic], self._env, self._world.clock.now_ms()
        changes, bad = dict[bytes, bytes | None](), list[tuple[int, BaseException | str]]()
        into, encode = copy.table.value_type, copy.table.form.encode
        for raw in records:
            if (key := raw.key()) is None:
                bad.append((raw.offset(), "It has no key."))
                continue
            try:
                record = Record(raw, topic, number, env.registry, now_ms)
                changes[key] = None if raw.value() is None else encode(record.parse(into))
            except ConfigurationError:
                raise
            except USER_ERRORS as error:
                bad.append((raw.offset(), error))
        copy.position.next_offsets[number] = records[-1].offset() + 1
        self._write(copy, changes)
        for offset, cause in bad:
            count = env.counters["bad_table_records"] = env.counters["bad_table_records"] + 1
            if count <= 100 or count.bit_count() == 1:
                log.warning("The table %s skips offset %d of partition %d: %s", topic, offset, number, cause)

    def _check_goal(self, copy: _Copy) -> bool:
        """Returns whether it has just been loaded."""
        if copy.goal is None:
            return False
        positions, ends = self._reader.positions(copy.assigned), copy.goal.ends
        if any(position < ends.get(partition, 0) for partition, position in positions.items()):
            return False
        copy.position.next_offsets.update({number: offset for (_, number), offset in positions.items()})
        copy.position.caught_up_ms, copy.goal = copy.goal.at_ms, None
        was_loaded, copy.is_loaded = copy.is_loaded, True
        if abs(copy.position.caught_up_ms - copy.saved_ms) > _SAVE_MS:
            copy.saved_ms = copy.position.caught_up_ms
            self._write(copy, {})
            self._store.flush()
        return not was_loaded

    def _write(self, copy: _Copy, changes: dict[bytes, bytes | None]) -> None:
        position = {copy.table.topic.encode(): msgspec.json.encode(copy.position)}
        with self._lock:
            self._store.write([(copy.prefix, changes), (b"", position)])
            for key in copy.cache.keys() & changes.keys():
                del copy.cache[key]

    def _report(self, trouble: str) -> None:
        if trouble and trouble != self._trouble:
            log.warning("%s", trouble)
        self._trouble = trouble
