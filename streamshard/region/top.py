"""Measures the region's messages for those who ask, and answers when their time is up."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from streamshard.clock import Clock
from streamshard.engine.meter import Meter, busiest
from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Producer
from streamshard.region.assignment.hosting import Hosting
from streamshard.wire import top
from streamshard.wire.options import reply_options
from streamshard.wire.records import Incoming, headers_of

_MOST_WATCHERS = 20


@dataclass
class _Watcher:
    reply: tuple[int, bytes]
    arguments: top.Arguments
    until_s: float
    meter: Meter


class TopWatchers:
    def __init__(self, clock: Clock, hosting: Hosting, producer: Producer, region: str) -> None:
        self.watchers: list[_Watcher] = []
        self._clock, self._hosting, self._producer, self._region = clock, hosting, producer, region
        # Only durations are taken from it, and they decide nothing.
        self._meter = Meter(time.perf_counter)

    @property
    def next_wake_s(self) -> float | None:
        return min(each.until_s for each in self.watchers) if self.watchers else None

    def hear(self, records: Iterable[Incoming]) -> None:
        """Records of the queries topic. Those that are no such question are left to others."""
        for record in records:
            if b'"top"' not in (value := record.value() or b"") or len(self.watchers) >= _MOST_WATCHERS:
                continue
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                arguments = msgspec.json.decode(value, type=top.Question).args
                reply = reply_options(headers_of(record) or []).reply
                if reply is not None and reply[0] < self._hosting.layout.shards:
                    self._share()
                    until_s = self._clock.monotonic_s() + arguments.seconds
                    self.watchers.append(_Watcher(reply, arguments, until_s, Meter(time.perf_counter)))

    def advance(self) -> bool:
        """For each turn in which anyone watches, before its work. Returns whether it answered any."""
        now_s = self._clock.monotonic_s()
        if ended := [each for each in self.watchers if each.until_s <= now_s]:
            self._share()
            self.watchers = [each for each in self.watchers if each.until_s > now_s]
        for watcher in ended:
            self._answer(watcher)
        for run in self._hosting.runs.values():
            run.shard.measure(self._meter if self.watchers else None)
        return bool(ended)

    def _share(self) -> None:
        for watcher in self.watchers:
            watcher.meter.absorb(self._meter)
        self._meter.keys, self._meter.operations = {}, {}

    def _answer(self, watcher: _Watcher) -> None:
        arguments, meter = watcher.arguments, watcher.meter
        keys = [
            top.KeyLoad(*name, int(n), s) for name, (n, s) in busiest(meter.keys, arguments.limit).items()
        ]
        operations = [top.OperationLoad(*name, int(n), s) for name, (n, s) in meter.operations.items()]
        found = top.merged(arguments.seconds, top.MOST_ROWS, [top.Top(0, keys, operations, [self._region])])
        partition, token = watcher.reply
        record = (
            self._hosting.layout.topics.replies,
            msgspec.json.encode(top.Answer(found)),
            token,
            partition,
            None,
        )
        with contextlib.suppress(StreamshardError):  # Its asker names this region as silent.
            self._producer.write(record, lambda _: None)
