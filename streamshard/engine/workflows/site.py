"""The parts of its shard that a workflow host works with."""

from streamshard.engine.effects import Task
from streamshard.engine.entities.copies import CopyRunner
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.inbox import Inbox
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.activations import Stamp
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.timers import Timers
from streamshard.engine.work import Host, WorkQueue
from streamshard.wire.stored import Timer


class Site:
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        store: SystemStore,
        timers: Timers,
        inbox: Inbox,
        outbox: Outbox,
        work: WorkQueue,
    ) -> None:
        self.env, self.clock, self.ledger, self.timers = env, clock, store, timers
        self.inbox, self.outbox, self.work = inbox, outbox, work
        self.number, self.counts = outbox.shard, store.counts
        self.copy_runners: dict[str, CopyRunner] = {}
        """By the topic of each entity type that this region hosts."""

    @property
    def now_ms(self) -> int:
        return self.clock.now_ms

    @property
    def wall_ms(self) -> int:
        return self.clock.wall_ms

    @property
    def stamp(self) -> Stamp:
        return self.clock.stamp

    @property
    def is_stopping(self) -> bool:
        return self.work.is_stopping

    def next_sequence(self) -> int:
        return self.ledger.next_sequence()

    def set_timer(self, due_ms: int, timer: Timer) -> int:
        return self.timers.set(due_ms, timer)

    def make_ready(self, host: Host, key: bytes) -> None:
        self.work.make_ready(host, key)

    def start(self, task: Task) -> None:
        self.work.start(task)
