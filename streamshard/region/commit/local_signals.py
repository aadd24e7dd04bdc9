"""Hands the signals of sources and entities to the entities of this region, with no trip through Kafka.

- A signal never overtakes an earlier one of its sender. So a partition is *open* only once its shard has
  taken every signal that went there through Kafka, from this region or from a sender's earlier owner.
- No signal waits here across a commit. What has not been handed over by then goes into that transaction.
- The open batches of the shards that sent or took one stand or fall together.

Under steady traffic a closed partition would never open again, since each batch would send it more. So now
and then the region catches up: it holds its commit, and its sources if they have a backlog. While it holds
only its sources and is busy with what went through Kafka, it loses nothing by going on for longer.
"""

from concurrent.futures import Future

from streamshard.engine.environment import BATCH_BYTES, Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.messaging.signals import Signal
from streamshard.errors import StoreError, StreamshardError, TryLater
from streamshard.region.assignment.hosting import Hosting
from streamshard.region.assignment.shards import RunningShard
from streamshard.region.world import Job, World
from streamshard.wire.records import Outgoing, Partition

_MOST_HOPS = 32
"""A longer chain, such as an entity that signals itself for ever, goes on through Kafka."""
_HOLD_S = 0.25
_CATCH_UP_S, _LONGEST_CATCH_UP_S = 1.0, 10.0
_CATCH_UP_TURNS = 1_000
_BACKLOG_SIGNALS = 1_000
"""So many in one batch show a backlog, even if the last fetch happened to be small."""
_REST_S, _LONGEST_REST_S = 0.25, 30.0


class LocalSignals:
    def __init__(self, world: World, env: Environment, hosting: Hosting) -> None:
        self._world = world
        self._env = env
        self._hosting = hosting
        app, role = env.app, env.settings.role
        self._topics = {env.entity_topics[name] for name, each in app.entities.items() if each.role == role}
        self._waiting: set[int] = set()
        """The shards that have signals queued."""
        self._starts = 0
        self._hops = 0
        self._is_halted = False
        # A closed partition goes through these in turn.
        self._in_open_batch: set[Partition] = set()
        self._in_flight: set[Partition] = set()
        self._unlooked: set[Partition] = set()
        self._looking: set[Partition] = set()
        self._ends: dict[Partition, int] = {}
        self._look: Future[dict[Partition, int]] | None = None
        self._held_s: float | None = None
        self._catch_up: tuple[float, int] | None = None
        """Its deadline, and the turns that it has left."""
        self._extend_until_s, self._messages = 0.0, 0
        self._rest_s, self._rest_until_s = _REST_S, 0.0

    @property
    def has_work(self) -> bool:
        """Signals for open partitions were cut short, and go before any more input."""
        return self._is_halted

    @property
    def is_catching_up(self) -> bool:
        return self._catch_up is not None

    def deliver(self, now_ms: int, room: int) -> list[RunningShard]:
        """Returns the shards that took any. `room` is how many tasks they may ask for."""
        budget, taken = self._env.budget, dict[RunningShard, None]()
        self._is_halted = False
        self._collect(list(self._hosting.awake.runs.values()))
        if self._catch_up is not None:
            self._go_on_catching_up(*self._catch_up)
        if not self._waiting:
            return []
        self._find_open()
        if not self._is_allowed:
            return []
        # Input that filled the batch has left no room for what follows from it.
        budget.halt &= budget.size <= budget.limit
        budget.limit = 2 * BATCH_BYTES
        try:
            while self._hops < _MOST_HOPS and room > 0 and budget.size <= budget.limit:
                if budget.halt:
                    self._is_halted = True
                    break
                runs, room = self._hand_over(now_ms, room)
                if not runs:
                    break
                taken |= dict.fromkeys(runs)
                self._hops += self._collect(runs)
        finally:
            budget.limit = BATCH_BYTES
            budget.halt |= budget.size > BATCH_BYTES
        if not self._waiting:
            # A commit that waited for these goes before more input, whose signals it would wait for again.
            budget.halt |= self._held_s is not None
            self._hops, self._is_halted, self._held_s = 0, False, None
        return [run for run in taken if run.is_open]

    def should_hold(self, is_full: bool) -> bool:
        """Whether the commit is better off waiting for the signals that are queued."""
        if not self._waiting:
            return False
        if self._is_halted:
            now_s = self._world.clock.monotonic_s()
            self._held_s = self._held_s or now_s
            return now_s - self._held_s < _HOLD_S
        return self._catch_up is not None and not is_full and not self._in_open_batch and self._is_closed

    def send_rest(self, has_backlog: bool) -> None:
        """Just before a commit: leaves all that is queued to Kafka."""
        runs, format = self._hosting.runs, self._env.format
        self._collect(list(self._hosting.awake.runs.values()))
        waiting, self._waiting = [runs[number] for number in self._waiting if number in runs], set()
        has_backlog |= sum(len(each) for run in waiting for each in run.signals.values()) >= _BACKLOG_SIGNALS
        for run in sorted(waiting, key=lambda run: run.shard.number):
            for topic, signals in run.signals.items():
                run.shard.outbox.records += [signal.record(format) for signal in signals]
                self._in_open_batch.add((topic, run.shard.number))
            run.signals.clear()
        self._hops, self._is_halted, self._held_s = 0, False, None
        if waiting and self._catch_up is not None:
            self._end_catch_up(has_opened=False)
        elif waiting and self._is_allowed and self._world.clock.monotonic_s() >= self._rest_until_s:
            self._start_catch_up(has_backlog)

    def through_kafka(self, outbox: Outbox) -> list[Outgoing]:
        """Takes its signals as records, for a caller that has just had `send_rest` empty the queues."""
        signals = outbox.take_signals()
        self._in_open_batch |= {signal.target for signal in signals if signal.target[0] in self._topics}
        return [signal.record(self._env.format) for signal in signals]

    def committing(self) -> None:
        self._close_after_starts()
        self._in_flight |= self._in_open_batch
        self._in_open_batch = set()

    def settled(self) -> None:
        """The batch in flight has committed, or never will."""
        self._unlooked |= self._in_flight
        self._in_flight = set()

    @property
    def _is_allowed(self) -> bool:
        # A crash watch finds a message that kills its process by that message's place in Kafka.
        runs = self._hosting.awake.runs.values()
        return self._env.format >= 2 and not any(run.shard.queue.is_watched for run in runs)

    @property
    def _is_closed(self) -> bool:
        return bool(self._in_open_batch or self._in_flight or self._unlooked or self._looking or self._ends)

    def _is_open(self, partition: Partition) -> bool:
        stages = self._in_open_batch, self._in_flight, self._unlooked, self._looking, self._ends
        return not any(partition in stage for stage in stages)

    def _collect(self, senders: list[RunningShard]) -> bool:
        """Queues their signals with the targets that are here, in order. Returns whether there were any."""
        runs, format, found = self._hosting.runs, self._env.format, False
        for sender in senders:
            outbox = sender.shard.outbox
            if not outbox.signals or not sender.is_open:
                continue
            by_target: dict[Partition, list[Signal]] = {}
            for signal in outbox.take_signals():
                try:
                    by_target[signal.target].append(signal)
                except KeyError:
                    by_target[signal.target] = [signal]
            for (topic, number), signals in by_target.items():
                target = runs.get(number) if topic in self._topics else None
                if (
                    target is None
                    or topic in target.shard.inbox.paused
                    or (target.shard.queue.is_stopping and topic not in target.signals)
                ):
                    outbox.records += [signal.record(format) for signal in signals]
                else:
                    target.signals.setdefault(topic, []).extend(signals)
                    self._waiting.add(number)
                    self._hosting.linked |= {number, sender.shard.number}
                    found = True
        return found

    def _hand_over(self, now_ms: int, room: int) -> tuple[list[RunningShard], int]:
        """One hop. Returns the shards that took any, and the room that is left."""
        runs, budget, taken = self._hosting.runs, self._env.budget, []
        for number in sorted(self._waiting):
            if (run := runs.get(number)) is not None and run.is_announced and not run.shard.queue.is_stopping:
                shard, count = run.shard, 0
                shard.set_time(now_ms)
                for topic, signals in list(run.signals.items()):
                    if (
                        budget.halt
                        or room <= 0
                        or shard.inbox.is_blocked(topic)
                        or not self._is_open((topic, number))
                    ):
                        continue
                    tasks = len(shard.queue.new_tasks)
                    try:
                        count = shard.take_signals(topic, signals[:room])
                    except (StoreError, TryLater) as error:
                        self._hosting.fail(number, error)
                        break
                    room -= len(shard.queue.new_tasks) - tasks
                    self._env.counters["local_signals"] += count
                    del signals[:count]
                    if not signals:
                        del run.signals[topic]
                    if count:
                        taken.append(run)
            if run is None or not run.is_open or not run.signals:
                self._waiting.discard(number)
        return taken, room

    def _close_after_starts(self) -> None:
        """A shard that has just started may have sent signals anywhere, under its earlier owner."""
        if self._starts != self._hosting.starts:
            self._starts = self._hosting.starts
            self._in_open_batch |= {
                (topic, number) for topic in self._topics for number in self._hosting.runs
            }

    def _find_open(self) -> None:
        self._close_after_starts()
        runs = self._hosting.runs
        if self._look is not None and self._look.done():
            try:
                self._ends |= self._look.result()
            except StreamshardError:
                self._unlooked |= self._looking
            self._look, self._looking = None, set()
        if self._look is None and self._unlooked:
            self._looking, self._unlooked = {each for each in self._unlooked if each[1] in runs}, set()
            self._look = self._world.runner.submit("local", self._ask(sorted(self._looking)))
        if self._ends:
            self._ends = {each: self._ends[each] for each in self._hosting.feed.behind(self._ends)}

    def _ask(self, partitions: list[Partition]) -> Job[dict[Partition, int]]:
        yield
        return self._world.kafka.admin.end_offsets(partitions)

    def _start_catch_up(self, has_backlog: bool) -> None:
        now_s = self._world.clock.monotonic_s()
        self._catch_up = now_s + _CATCH_UP_S, _CATCH_UP_TURNS
        self._extend_until_s = now_s + _LONGEST_CATCH_UP_S * (has_backlog and bool(self._env.app.sources))
        for run in self._hosting.runs.values() if has_backlog else ():
            run.shard.inbox.held = self._env.app.sources

    def _go_on_catching_up(self, deadline_s: float, turns: int) -> None:
        now_s, messages = self._world.clock.monotonic_s(), self._env.counters["messages"]
        is_busy = messages != self._messages or bool(self._in_flight)
        if is_busy and not self._waiting and now_s < self._extend_until_s:
            deadline_s, turns = now_s + _CATCH_UP_S, _CATCH_UP_TURNS
        self._catch_up, self._messages = (deadline_s, turns - 1), messages
        self._find_open()
        if not self._is_closed or not turns or now_s > deadline_s:
            self._end_catch_up(has_opened=not self._is_closed)

    def _end_catch_up(self, *, has_opened: bool) -> None:
        self._rest_s = _REST_S if has_opened else min(2 * self._rest_s, _LONGEST_REST_S)
        self._catch_up, self._rest_until_s = None, self._world.clock.monotonic_s() + self._rest_s
        for run in self._hosting.runs.values():
            run.shard.inbox.held = ()
