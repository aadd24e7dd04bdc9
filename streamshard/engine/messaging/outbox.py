"""Everything that a shard writes for others to read: sends, replies and dead letters."""

import logging

from streamshard.codec import RecordCodec, decode_to_json
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.signals import Signal, signal_of
from streamshard.engine.state.write_set import WriteSet
from streamshard.errors import InvalidData, InvalidValue, TryLater
from streamshard.wire import dead_letters, failures, messages, replies
from streamshard.wire.limits import ENGINE_RECORD_BYTES, RESENT_BYTES, record_size, too_large
from streamshard.wire.messages import AVRO, Caller, Failure, Reply
from streamshard.wire.options import TIMESTAMP, Options
from streamshard.wire.records import BY_KEY, Headers, Outgoing
from streamshard.wire.stored import Envelope

log = logging.getLogger("streamshard.engine")


class Outbox:
    def __init__(self, env: Environment, shard: int, counts: dict[str, int]) -> None:
        self.records: list[Outgoing] = []
        self.signals: list[Signal] = []
        """The region takes these, to hand them over or to add them to the records."""
        self._env = env
        self._budget = env.budget
        self.shard = shard
        self._counts = counts

    def take(self) -> list[Outgoing]:
        if self.signals:
            raise RuntimeError("A batch was taken before its signals were.")
        records, self.records = self.records, []
        return records

    def take_signals(self) -> list[Signal]:
        signals, self.signals = self.signals, []
        return signals

    def publish(self, writes: WriteSet) -> None:
        """Moves what was sent and emitted out of the write set."""
        if records := writes.records:
            self.records += records
            records.clear()
        if signals := writes.signals:
            self.signals += signals
            signals.clear()
        budget = self._budget
        budget.size, writes.size = budget.size + writes.size, 0
        if budget.size > budget.limit:
            budget.halt = True

    def release(self, record: Outgoing, cause: str) -> None:
        """Sends what was stored for later, in order with its sender's other messages."""
        if record[0] in self._env.entity_topics.values():
            self.signals.append(signal_of(record, cause))
            self._env.budget.add(len(record[1] or b""))
        elif record[3] != BY_KEY or self._may_emit(record, cause):
            self.add(record)

    def _may_emit(self, record: Outgoing, cause: str) -> bool:
        """Its transaction is decided, so a record that Kafka refuses can only become a dead letter."""
        env, (topic, value, key, _, headers) = self._env, record
        try:
            if topic not in env.checked_outputs and not env.directory.check_output(topic, key is not None):
                env.directory.check_record(record)
        except InvalidValue as error:
            envelope = Envelope(
                topic=topic,
                partition=0,
                offset=-1,
                timestamp_ms=0,
                id=cause,
                value=value,
                headers=headers or [],
            )
            self.dead_letter(key, envelope, failures.capture(error, with_traceback=False))
            return False
        except TryLater:
            pass
        return True

    def add(self, record: Outgoing) -> None:
        self.records.append(record)
        self._budget.add(len(record[1] or b""))

    def tell(self, type_name: str, key: str, value: bytes, headers: Headers | None = None) -> None:
        """Sends to an entity or a workflow whose type and key are known to be valid."""
        env = self._env
        partition, self._budget.is_awaited = env.partition_for(key, env.app.shards), True
        self.add((env.topics.inbox(type_name), value, key.encode(), partition, headers))

    def check_type(self, type_name: str, kind: str) -> None:
        app = self._env.app
        is_ours = type_name in (app.entities if kind == "entity" else app.workflows)
        if not is_ours and self._env.directory.kind_of(type_name) != kind:
            raise InvalidValue(f"{app.name} has no {kind} named {type_name[:120]!r}.")

    def check_reply(self, options: Options) -> None:
        """Raises `InvalidValue` if an answer could not be delivered."""
        if options.reply is not None and options.reply[0] >= self._env.app.shards:
            raise InvalidValue(f"{self._env.topics.replies} has no partition {options.reply[0]} to reply to.")
        if options.caller is not None:
            self.check_type(options.caller.workflow, "workflow")

    def render(self, request: bytes | None, result: bytes | None, codec: RecordCodec | None = None) -> bytes:
        """A result as a client's reply, in the form of its request. `codec` is a hint that saves time."""
        if result is None:
            return replies.result(None)
        if not result.startswith(AVRO) or (request and request.startswith(AVRO)):
            return result
        directory = self._env.directory
        if codec is not None and result.startswith(codec.schema.prefix):
            return self.json_reply(codec.to_json(codec.decode(result, directory))["value"])
        return self.json_reply(decode_to_json(result, directory)["value"])

    def json_reply(self, value: object) -> bytes:
        reply = replies.result(value)
        if len(reply) > ENGINE_RECORD_BYTES:
            raise too_large("The result as JSON", len(reply), ENGINE_RECORD_BYTES)
        return reply

    def succeed(
        self, request: bytes | None, options: Options, result: bytes | None, reply: bytes | None = None
    ) -> None:
        """Answers whoever asked, if anyone did. `reply` is the result, if it is already rendered."""
        if options.caller is not None:
            self.answer_step(options.caller, options.caller.step, result, None)
        if options.reply is not None:
            try:
                reply = reply or self.render(request, result)
            except (InvalidValue, InvalidData) as error:
                reply = replies.error(failures.capture(error, with_traceback=False))
            except TryLater:
                # Only a stored result needs the catalog. Its caller times out, and may safely ask again.
                return
            self.answer_client(options, reply)

    def refuse(self, options: Options, failure: Failure) -> None:
        if options.caller is not None:
            self.answer_step(options.caller, options.caller.step, None, failure)
        if options.reply is not None:
            self.answer_client(options, replies.error(failure))

    def fail(self, key: bytes | None, envelope: Envelope, options: Options, failure: Failure) -> None:
        """A call gets the error, and a signal becomes a dead letter."""
        if options.is_call:
            self.refuse(options, failure)
        else:
            self.dead_letter(key, envelope, failure)

    def answer_client(self, options: Options, reply: bytes) -> None:
        if options.reply is not None:
            (partition, token), self._budget.is_awaited = options.reply, True
            self.add((self._env.topics.replies, reply, token, partition, None))

    def answer_step(self, caller: Caller, step: int, result: bytes | None, failure: Failure | None) -> None:
        self.tell(
            caller.workflow,
            caller.id,
            messages.REPLY.encode(Reply(caller.run, step, result, failure), self._env.format),
        )

    def dead_letter(self, key: bytes | None, envelope: Envelope, failure: Failure) -> None:
        env = self._env
        self.add(dead_letters.encode(env.topics.dead_letters, self.shard, key, envelope, failure))
        self._counts["$dead_letters"] += 1
        count = env.counters["dead_letters"] = env.counters["dead_letters"] + 1
        if count <= 10 or count.bit_count() == 1:
            log.warning(
                "Dead letter %d, from %s for the key %r: %s: %s",
                *(count, envelope.topic, (key or b"")[:80].decode(errors="replace")),
                *(failure.type_name, failure.message[:300]),
            )

    def forward(self, key: bytes, envelope: Envelope, partition: int) -> None:
        """Passes on a record that its producer put on the wrong partition."""
        headers = envelope.headers
        if all(name != TIMESTAMP for name, _ in headers):
            headers = [*headers, (TIMESTAMP, b"%d" % max(envelope.timestamp_ms, 0))]
        if (size := record_size(key, envelope.value, headers)) > RESENT_BYTES:
            raise too_large("The record, which is on the wrong partition,", size, RESENT_BYTES)
        self.add((envelope.topic, envelope.value, key, partition, headers))
        self._env.counters["forwarded"] += 1
        if self._env.counters["forwarded"] == 1:
            log.warning(
                "A record for %r is on partition %d of %s, and its entity lives on %d. Such records are "
                "forwarded, which is slower. That is usual just after a reshard. Otherwise give their "
                "producer partitioner=murmur2_random.",
                *(key[:80].decode(errors="replace"), envelope.partition, envelope.topic, partition),
            )
