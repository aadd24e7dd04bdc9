"""The open dead letters in memory, newest first, so that a page of them needs no scan of the whole topic.

Each partition is read backwards from its end, and only as far as a question needs. What settles a letter
is written after it, so all is known of the letters that are newer than the *horizon*: the newest time at
which any partition still has unread records. Only those are ever given out.
"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from sys import intern
from typing import TypeAlias

from streamshard.admin.dead_letters import Filter, Letter
from streamshard.admin.letter_markers import Fates
from streamshard.catalog import Catalog
from streamshard.clock import Clock
from streamshard.kafka import Kafka
from streamshard.kafka.protocol import OutOfRange, TopicInfo
from streamshard.kafka.scan import scan_ranges
from streamshard.wire import dead_letters
from streamshard.wire.dead_letters import Heading
from streamshard.wire.records import Fetched

Place: TypeAlias = tuple[int, tuple[int, int]]
"""A letter's time and its position, by which letters are ordered."""

_FIRST_STEP = 2_000
_MOST_STEP = 64_000
_COUNTING_S = 0.25
"""How long a question reads on, once it has its page."""
_MOST_BYTES = 256 << 20
_HEADING_BYTES = 350
_NEAR = 200
"""Letters that are this close are fetched together."""
_STALL_TIMEOUT_S = 20
_GROUP_CHARACTERS = 200
_NOWHERE: Place = (-1, (0, 0))
_VARIABLE = re.compile(r"""(?<!\w)(?:'[^']*'|"[^"]*")|\b[A-Za-z_]*\d[\w.-]*""")
_place = attrgetter("failed_ms", "position")


@dataclass(frozen=True)
class Search:
    only: Filter
    group: str | None = None
    through: Mapping[int, int] | None = None
    """Only letters below these offsets of their partitions."""


@dataclass
class Page:
    letters: list[Letter]
    next: Place | None
    total: int
    groups: Counter[str]
    """The causes of all that match, whichever group was asked for."""
    through: dict[int, int]
    is_complete: bool
    """Otherwise the counts are of the newest letters only."""
    is_capped: bool
    """The index is full, and will never reach the older ones."""


@dataclass
class _Read:
    """What has been read of one partition."""

    first: int
    start: int
    end: int
    start_ms: int = 1 << 62


@dataclass
class _Contents:
    topic: TopicInfo | None
    fates: Fates
    read: dict[int, _Read] = field(default_factory=dict)
    headings: list[Heading] = field(default_factory=list)
    size: int = 0
    is_tidy: bool = True
    """The headings are in order, and all of open letters."""


class LetterIndex:
    """For one thread at a time."""

    def __init__(self, kafka: Kafka, clock: Clock, catalog: Catalog) -> None:
        self._kafka = kafka
        self._clock = clock
        self._catalog = catalog
        self._topic = catalog.topics.dead_letters
        self._types: dict[str, str] = {}
        self._contents = _Contents(None, Fates(catalog, ()))

    def page(self, search: Search, limit: int, before: Place | None, *, exact: bool = False) -> Page:
        """The page itself is always whole. With `exact`, so are its counts."""
        try:
            return self._page(search, limit, before, exact)
        except OutOfRange:  # The topic was trimmed meanwhile.
            return self._page(search, limit, before, exact)

    def positions(self, search: Search) -> set[tuple[int, int]]:
        self.page(search, 0, None, exact=True)
        return {each.position for each in self._in_group(self._matching(search), search.group)}

    def letter(self, position: tuple[int, int]) -> Letter | None:
        """Also one that was sent again or discarded."""
        self._catch_up()
        partition, offset = position
        if (read := self._contents.read.get(partition)) is None or not read.first <= offset < read.end:
            return None
        for letter in self._fetch([position]):
            step = _FIRST_STEP
            while self._horizon >= _place(letter.dead) and not self._is_done:
                self._read_back(step := min(2 * step, _MOST_STEP))
            if (
                self._horizon < _place(letter.dead)
                and (fate := self._contents.fates.of(letter.dead)) != "erased"
            ):
                return Letter(letter.dead, letter.type_name, fate)
        return None

    def _page(self, search: Search, limit: int, before: Place | None, exact: bool) -> Page:
        until_s, step = self._clock.monotonic_s() + _COUNTING_S, _FIRST_STEP
        self._catch_up()
        while True:
            if not self._is_done:
                self._read_back(step)
                step = min(2 * step, _MOST_STEP)
            if self._is_done or (not exact and self._clock.monotonic_s() >= until_s):
                matching = self._matching(search)
                chosen = self._in_group(matching, search.group)
                stop = len(chosen) if before is None else bisect_left(chosen, before, key=_place)
                if stop > limit or self._is_done:
                    break
        shown = chosen[max(stop - limit, 0) : stop]
        is_complete = self._horizon == _NOWHERE
        return Page(
            sorted(self._fetch([each.position for each in shown]), key=lambda each: _place(each.dead))[::-1],
            _place(shown[0]) if stop > limit > 0 else None,
            len(chosen),
            Counter(map(attrgetter("group"), matching)),
            {number: read.end for number, read in self._contents.read.items()},
            is_complete,
            self._is_done and not is_complete,
        )

    @property
    def _horizon(self) -> Place:
        unread = [(r.start_ms, (n, r.start - 1)) for n, r in self._contents.read.items() if r.start > r.first]
        return max(unread, default=_NOWHERE)

    @property
    def _is_done(self) -> bool:
        return self._horizon == _NOWHERE or self._contents.size > _MOST_BYTES

    def _matching(self, search: Search) -> list[Heading]:
        contents, only, through = self._contents, search.only, search.through
        if not contents.is_tidy:
            contents.headings = sorted(contents.fates.open_among(contents.headings))
            contents.is_tidy = True
        found = contents.headings[bisect_right(contents.headings, self._horizon, key=_place) :]
        if only != Filter():
            found = [each for each in found if only.selects(each, self._types.get(each.topic))]
        if through is not None:
            found = [each for each in found if each.position[1] < through.get(each.position[0], 0)]
        return found

    def _in_group(self, headings: list[Heading], group: str | None) -> list[Heading]:
        return headings if group is None else [each for each in headings if each.group == group]

    def _catch_up(self) -> None:
        admin, catalog, contents = self._kafka.admin, self._catalog, self._contents
        catalog.refresh()
        types = {catalog.topics.inbox(name): name for name in catalog.placements}
        topic = admin.describe([self._topic]).get(self._topic)
        partitions = [(self._topic, number) for number in range(topic.partitions if topic else 0)]
        firsts, ends = admin.first_offsets(partitions), admin.end_offsets(partitions)
        gaps = [ends.get((self._topic, number), -1) - read.end for number, read in contents.read.items()]
        is_same = (topic, types) == (contents.topic, self._types) and min(gaps, default=0) >= 0
        if not is_same or sum(gaps) > _MOST_STEP or contents.size > 2 * _MOST_BYTES:
            read = {p[1]: _Read(firsts[p], ends[p], ends[p]) for p in partitions}
            self._types, self._contents = types, _Contents(topic, Fates(catalog, ()), read)
            return
        if any(firsts[p] > contents.read[p[1]].first for p in partitions):
            kept = (h for h in contents.headings if h.position[1] >= firsts[self._topic, h.position[0]])
            contents.headings = list(kept)
        for number, each in contents.read.items():
            each.first = firsts[self._topic, number]
        self._take({p[1]: (max(contents.read[p[1]].end, firsts[p]), ends[p]) for p in partitions})
        for number, each in contents.read.items():
            each.end = ends[self._topic, number]

    def _read_back(self, records: int) -> None:
        unread = {number: read for number, read in self._contents.read.items() if read.start > read.first}
        each = records // len(unread) + 1
        ranges = {number: (max(read.start - each, read.first), read.start) for number, read in unread.items()}
        oldest_ms = self._take(ranges)
        for number, read in unread.items():
            read.start, read.start_ms = ranges[number][0], oldest_ms.get(number, read.start_ms)

    def _take(self, ranges: Mapping[int, tuple[int, int]]) -> dict[int, int]:
        """Returns the time of each partition's first record. If it fails, no heading has been added."""
        contents, oldest_ms, found = self._contents, dict[int, int](), list[Heading]()
        for fetched in self._scan({number: [each] for number, each in ranges.items()}):
            oldest_ms.setdefault(fetched.partition, fetched.records[0].timestamp()[1])
            others = []
            for record in fetched.records:
                if (heading := dead_letters.heading(fetched.partition, record)) is None:
                    others.append(record)
                else:
                    found.append(heading)
            contents.fates.add([Fetched(self._topic, fetched.partition, others)])
            contents.is_tidy = False
        groups: dict[tuple[str, str], str] = {}
        for heading in found:
            cause = heading.type_name, heading.cause
            if (group := groups.get(cause)) is None:
                group = groups[cause] = intern(group_of(*cause))
            heading.group = group
            contents.size += _HEADING_BYTES + len(heading.cause) + len(heading.key or b"")
        contents.headings += found
        return oldest_ms

    def _fetch(self, positions: Collection[tuple[int, int]]) -> Iterator[Letter]:
        ranges: dict[int, list[tuple[int, int]]] = {}
        for partition, offset in sorted(positions):
            own = ranges.setdefault(partition, [])
            own.append((own.pop()[0] if own and offset - own[-1][1] < _NEAR else offset, offset + 1))
        wanted = set(positions)
        for _, partition, records in self._scan(ranges):
            for record in (each for each in records if (partition, each.offset()) in wanted):
                if (dead := dead_letters.decode(partition, record)) is not None:
                    yield Letter(dead, self._types.get(dead.topic), "open")

    def _scan(self, ranges: Mapping[int, list[tuple[int, int]]]) -> Iterator[Fetched]:
        by_partition = {(self._topic, number): each for number, each in ranges.items()}
        return scan_ranges(self._kafka, self._clock, by_partition, _STALL_TIMEOUT_S)


def group_of(error: str, message: str) -> str:
    """A cause without its numbers and quoted values, which differ from letter to letter."""
    first_line = message[: 4 * _GROUP_CHARACTERS].partition("\n")[0]
    return f"{error}: {_VARIABLE.sub('…', first_line)}"[:_GROUP_CHARACTERS]
