"""A client that never blocks, and notes each request and answer in the history."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from simulator.bank import Account
from simulator.history import Answer, History, Request
from streamshard.client.core import READ, Core
from streamshard.errors import OperationError, StreamshardError
from streamshard.kafka.protocol import Kafka
from streamshard.model.call import Call
from streamshard.wire.messages import RETRY, named
from streamshard.wire.options import Options, parse_options
from streamshard.wire.records import Incoming, Outgoing


@dataclass(slots=True)
class _Waiting:
    request: Request
    record: Outgoing
    decode: Callable[[bytes], object]
    is_repeatable: bool


class Teller:
    def __init__(self, kafka: Kafka, core: Core, history: History, moment: Callable[[], int]) -> None:
        self.core = core
        self.history = history
        self._moment = moment
        self._calls: dict[bytes, _Waiting] = {}
        self._unanswered: dict[bytes, _Waiting] = {}
        self._returned: dict[str, str] = {}
        self._producer = kafka.producer()
        self._kafka = kafka
        self._connect()

    @property
    def unanswered(self) -> int:
        return len(self._unanswered)

    def record(self, call: Call[Any], options: Options) -> Outgoing:
        return self.core.record(call.type_name, call.key, call.encode(), options, call.signature)

    def signal(self, request: Request, call: Call[Any], options: Options, copies: int = 1) -> None:
        self.post(request, self.record(call, options), copies)

    def call(self, request: Request, call: Call[Any], options: Options, copies: int = 1) -> None:
        record = self.record(call, replace(options, reply=self._address(request)))
        decode = partial(self.core.result, call.signature)
        is_repeatable = options.id is not None or call.type_name not in ("Account", "Vault")
        self._ask(_Waiting(request, record, decode, is_repeatable), copies)

    def read(self, request: Request) -> None:
        request.after = self._returned.get(request.key, "")
        record = self.core.record("Account", request.key, READ, Options(reply=self._address(request)))
        self._ask(_Waiting(request, record, partial(self.core.state_in, Account), True), 1)

    def post(self, request: Request | None, record: Outgoing, copies: int = 1) -> None:
        def confirm(error: StreamshardError | None) -> None:
            if request is not None and error is None:
                request.is_delivered = True

        if request is not None:
            self.history.requests[request.id] = request
        for _ in range(copies):
            self._producer.write(record, confirm)

    def repeat(self, most: int) -> None:
        """Sends the oldest unanswered calls again where that is safe, as a client does after a timeout."""
        for waiting in [each for each in self._unanswered.values() if each.is_repeatable][:most]:
            if not waiting.request.is_delivered:
                waiting.request.sender = ""
            self.post(waiting.request, waiting.record)

    def listen(self, timeout_s: float = 0) -> None:
        for fetched in self._reader.poll(timeout_s, 10_000):
            for record in fetched.records:
                self._hear(record.key() or b"", record.value() or b"")

    def take_replies(self) -> list[Incoming]:
        """Those that it has not heard, before its app is lost."""
        return [record for fetched in self._reader.poll(0, 1 << 30) for record in fetched.records]

    def reconnect(self, core: Core, unheard: list[Incoming]) -> None:
        self._reader.close()
        self.core = core
        self._connect()
        for waiting in self._calls.values():
            topic, value, key, _, headers = waiting.record
            options = replace(parse_options(headers or []), reply=self._address(waiting.request))
            waiting.record = topic, value, key, core.shard_of((key or b"").decode()), options.headers()
        for record in unheard:
            self._hear(record.key() or b"", record.value() or b"")

    def flush(self, timeout_s: float) -> None:
        self._producer.flush(timeout_s)

    def close(self) -> None:
        self._reader.close()
        self._producer.close()

    def _connect(self) -> None:
        self._reply_partitions = count = self.core.shards
        self._reader = self._kafka.reader()
        self._reader.assign(
            self._kafka.admin.end_offsets([(self.core.topics.replies, n) for n in range(count)])
        )

    def _address(self, request: Request) -> tuple[int, bytes]:
        return len(self.history.requests) % self._reply_partitions, request.id.encode()

    def _ask(self, waiting: _Waiting, copies: int) -> None:
        token = waiting.request.id.encode()
        waiting.request.is_call = True
        self._calls[token] = self._unanswered[token] = waiting
        self.post(waiting.request, waiting.record, copies)

    def _retry(self, waiting: _Waiting) -> None:
        """As an operator would, who then waits for the result again."""
        id = waiting.request.id
        self._unanswered[id.encode()] = waiting
        self.post(None, self.core.record("mend", id, named(RETRY), Options(reply=(0, b"operator"))))
        self.post(None, waiting.record)

    def _hear(self, token: bytes, reply: bytes) -> None:
        if (waiting := self._calls.get(token)) is None:
            return  # Another client's, such as someone who watches a chaos run.
        request = waiting.request
        self._unanswered.pop(token, None)
        try:
            request.answers.append(Answer(self._moment(), waiting.decode(reply)))
        except OperationError as error:
            if request.kind == "mend" and error.type_name == "NotImplementedError":
                request.stamps.add(int(error.message))
                self._retry(waiting)
            else:
                request.answers.append(Answer(self._moment(), error=error.type_name))
        else:
            self._returned.update((key, id) for id, key in request.effects.items() if id == request.id)
            if request.kind == "transfer":
                self._returned.update((key, id) for id, key in request.effects.items())
