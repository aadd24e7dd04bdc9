"""Events wait in a queue for each name, from before the start until the workflow consumes them."""

from typing import Any

from streamshard.codec import RecordCodec, parse_json
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.time.timers import Timers
from streamshard.engine.workflows.instances import Instances, WorkflowInstance
from streamshard.engine.workflows.steps import Step
from streamshard.wire import journal, keys, stored
from streamshard.wire.journal import State
from streamshard.wire.limits import INPUT_BYTES, too_large
from streamshard.wire.messages import AVRO, Failure
from streamshard.wire.options import LATEST_MS, Options
from streamshard.wire.stored import Envelope, Lane, Seen, Timer, TimerKind

MAX_NAMES = 100


class Events:
    def __init__(self, instances: Instances, timers: Timers, outbox: Outbox) -> None:
        self._instances = instances
        self._env, self._clock, self._store = instances.env, instances.clock, instances.store
        self._timers, self._outbox = timers, outbox

    def accept(self, instance: WorkflowInstance, name: str, envelope: Envelope, options: Options) -> None:
        outbox, run = self._outbox, instance.run
        if self._is_repeat(instance, options):
            self._env.counters["duplicates"] += 1
        elif run.state not in (State.ABSENT, State.RUNNING) and not run.is_kept:
            outbox.fail(instance.key, envelope, options, self._unconsumed(instance, name))
            return
        elif name not in run.events and len(run.events) >= MAX_NAMES:
            why = f"Events of {MAX_NAMES} other names already wait for this workflow."
            outbox.fail(instance.key, envelope, options, Failure("TooManyEvents", why))
            return
        else:
            self._remember(instance, options)
            lane = run.events.setdefault(name, Lane())
            self._instances.push(
                instance, _queue(name), lane, stored.ENVELOPE.encode(envelope, self._env.format)
            )
        outbox.succeed(envelope.value, options, None)

    def first_awaited(
        self, instance: WorkflowInstance, waits: dict[int, Step]
    ) -> tuple[Step, Envelope] | None:
        """The earliest event that a step waits for, and the earliest such step."""
        heads: dict[str, tuple[Step, Envelope]] = {}
        for step in waits.values():
            if (name := step.command.name) in instance.run.events and name not in heads:
                heads[name] = step, self._head(instance, name)
                if len(heads) == len(instance.run.events):
                    break
        return min(heads.values(), key=lambda head: head[1].offset, default=None)

    def read(self, codec: RecordCodec, envelope: Envelope) -> bytes:
        """The event as a journal keeps it. Raises what its codec raises."""
        value, env = envelope.value or b"", self._env
        if value.startswith(AVRO):
            values: tuple[Any, ...] = codec.decode(value, env.directory)
        else:
            values = codec.from_json({"value": parse_json(value)["args"].get("value")})
        if len(data := codec.encode(values)) > INPUT_BYTES:
            raise too_large("The event", len(data), INPUT_BYTES)
        env.new_schemas.append(codec.schema)
        return data

    def pop(self, instance: WorkflowInstance, name: str) -> None:
        lane = instance.run.events[name]
        self._instances.pop(instance, _queue(name), lane)
        if not lane:
            del instance.run.events[name]

    def put_back(self, instance: WorkflowInstance, name: str, value: bytes) -> None:
        """Makes an event, as a journal keeps it, the first of its name again."""
        topic = self._env.topics.inbox(self._instances.workflow.name)
        envelope = Envelope("", topic, self._outbox.shard, -1, self._clock.now_ms, value, [])
        lane = instance.run.events.setdefault(name, Lane())
        self._instances.push_first(
            instance, _queue(name), lane, stored.ENVELOPE.encode(envelope, self._env.format)
        )

    def reject(self, instance: WorkflowInstance, name: str, envelope: Envelope, failure: Failure) -> None:
        """Makes the first event of a name a dead letter."""
        self._outbox.dead_letter(instance.key, envelope, failure)
        self.pop(instance, name)

    def drop_one(self, instance: WorkflowInstance) -> None:
        name = next(iter(instance.run.events))
        self.reject(instance, name, self._head(instance, name), self._unconsumed(instance, name))

    def forget(self, key: bytes, message_id: str, due_ms: int) -> None:
        record = keys.SEEN + keys.owner(self._instances.workflow.name, key) + message_id.encode()
        if (seen := self._store.read(record, stored.SEEN)) is not None and seen.expires_ms <= due_ms:
            self._store.delete(record)

    def _head(self, instance: WorkflowInstance, name: str) -> Envelope:
        return self._instances.peek(instance, _queue(name), instance.run.events[name], stored.ENVELOPE)

    def _is_repeat(self, instance: WorkflowInstance, options: Options) -> bool:
        if options.id is None or options.redrive:
            return False
        seen = self._store.read(keys.SEEN + instance.owner + options.id.encode(), stored.SEEN)
        return seen is not None and seen.expires_ms > self._clock.now_ms

    def _remember(self, instance: WorkflowInstance, options: Options) -> None:
        if options.id is not None:
            expires_ms = min(self._clock.now_ms + self._env.app.deduplicate_ms, LATEST_MS)
            seen = stored.SEEN.encode(Seen("", expires_ms, True), self._env.format)
            self._store.put(keys.SEEN + instance.owner + options.id.encode(), seen)
            self._timers.set(
                expires_ms, Timer(TimerKind.FORGET, self._instances.workflow.name, instance.key, options.id)
            )

    def _unconsumed(self, instance: WorkflowInstance, name: str) -> Failure:
        how = "was never started" if instance.run.state is State.ABSENT else "ended"
        who = f"{self._instances.workflow.name} {instance.id[:200]!r}"
        return Failure("UnconsumedEvent", f"{who} {how}, and did not consume the event {name}.")


def _queue(name: str) -> bytes:
    return journal.EVENTS + name.encode() + b"\0"
