"""Message ids. A repeat that arrives behind a pending message waits in the mailbox, and finds its result.

An id repeats only the same operation. Format 1 stores no operation, so its ids match any.
"""

from streamshard.engine.entities.delivery import Delivery
from streamshard.engine.environment import Environment
from streamshard.engine.messaging.outbox import Outbox
from streamshard.engine.state.system_store import SystemStore
from streamshard.engine.time.clock import ShardClock
from streamshard.engine.time.id_expiry import IdExpiry
from streamshard.errors import Erased
from streamshard.model.entity_type import EntityType, Method
from streamshard.wire import keys, repairs, stored
from streamshard.wire.messages import AVRO, Failure
from streamshard.wire.options import CALLER, LATEST_MS, REPLY, parse_options
from streamshard.wire.stored import Envelope, Seen

_MAX_JOINED = 64
_TOO_MANY = Failure(
    "TooManyCalls", f"{_MAX_JOINED} calls already wait for the scheduled message with this id."
)
ERASED = Failure(
    "Erased",
    "The entity was erased, with its mail and the results of its ids. This message was not applied now.",
    refusal=f"{Erased.__module__}:Erased",
)


class Deduplicator:
    def __init__(
        self,
        env: Environment,
        clock: ShardClock,
        store: SystemStore,
        outbox: Outbox,
        expiry: IdExpiry,
        entity_type: EntityType,
    ) -> None:
        self._env = env
        self._clock = clock
        self._store = store
        self._outbox = outbox
        self._expiry = expiry
        self._type_name = type_name = entity_type.name
        self._prefix = keys.SEEN_BY_OPERATION + type_name.encode() + b"\0"
        self._names: dict[Method | None, list[bytes]] = {
            method: _encoded((name, *method.policy.was)) for name, method in entity_type.operations.items()
        }
        prefix = keys.SEEN + type_name.encode() + b"\0"
        self._has_nameless = env.format < 2 or bool(store.scan(prefix, limit=1))
        self._has_erased = bool(store.scan(keys.ERASED_ID + type_name.encode() + b"\0", limit=1))
        self._last: tuple[int, bytes | None, bytes] = (0, None, b"")
        """The expiry, the result and the record of the last success, which the next one often shares."""

    def is_repeat(self, delivery: Delivery) -> bool:
        """If so, its caller has been given the first result, or will be."""
        if (found := self._find(delivery)) is None or found[1].first == delivery.id:
            return False
        (key, seen), options, outbox = found, delivery.options, self._outbox
        is_retried = options.redrive and seen.failure is not None and seen.failure != ERASED
        if seen.done and (seen.expires_ms <= self._clock.wall_ms or is_retried):
            return False
        self._env.counters["duplicates"] += 1
        if seen.failure is not None:
            outbox.refuse(options, seen.failure)
        elif seen.done:
            outbox.succeed(delivery.value, options, seen.result)
        elif len(seen.joined) >= _MAX_JOINED:
            outbox.refuse(options, _TOO_MANY)
        elif options.is_call:
            seen.joined.append(_address(delivery.envelope))
            data = stored.SEEN.encode(seen, self._env.format)
            for each in self._keys(delivery) if key.startswith(keys.SEEN_BY_OPERATION) else [key]:
                self._store.put(each, data)
        return True

    def scheduled(self, delivery: Delivery) -> None:
        if delivery.options.id is not None:
            self._put(delivery, stored.SEEN.encode(Seen(delivery.id, LATEST_MS), self._env.format))

    def is_pending(self, delivery: Delivery) -> bool:
        return (found := self._find(delivery)) is not None and found[1].first == delivery.id

    def record(self, delivery: Delivery, result: bytes | None, failure: Failure | None) -> None:
        if delivery.options.id is None:
            return
        if delivery.options.at_ms is not None and (found := self._find(delivery)) is not None:
            self._store.delete(found[0])
            for envelope in found[1].joined:
                options = parse_options(envelope.headers)
                if failure is None:
                    self._outbox.succeed(envelope.value, options, result)
                else:
                    self._outbox.refuse(options, failure)
        expires_ms = self._clock.now_ms + self._env.app.deduplicate_ms
        last_ms, last_result, data = self._last
        if failure is not None or expires_ms != last_ms or result != last_result:
            data = stored.SEEN.encode(Seen("", expires_ms, True, result, failure), self._env.format)
            self._last = (expires_ms if failure is None else 0, result, data)
            self._expiry.expect(expires_ms)
        self._put(delivery, data)

    def erase(self, address: bytes) -> None:
        """Keeps only a hash of each id, until it would have expired. Calls that wait for one are refused."""
        store, owner = self._store, keys.owner(self._type_name, address)
        for space in (keys.SEEN, keys.SEEN_BY_OPERATION):
            for key, data in store.each(space + owner):
                seen = store.decode(key, data, stored.SEEN)
                store.delete(key)
                for envelope in seen.joined:
                    self._outbox.refuse(parse_options(envelope.headers), ERASED)
                expires_ms = (
                    seen.expires_ms if seen.done else self._clock.now_ms + self._env.app.deduplicate_ms
                )
                hidden = stored.SEEN.encode(Seen("", expires_ms, True, None, ERASED), self._env.format)
                store.put(repairs.erased_id(self._type_name, key), hidden)
                self._expiry.expect(expires_ms)
                self._has_erased = True

    def _find(self, delivery: Delivery) -> tuple[bytes, Seen] | None:
        if delivery.options.id is None:
            return None
        store, candidates = self._store, delivery.id_keys or self._keys(delivery)
        if self._has_nameless and self._env.format >= 2:
            candidates = [*candidates, self._nameless_key(delivery)]
        if self._has_erased:
            former = [*candidates, self._nameless_key(delivery)]
            candidates = [*candidates, *(repairs.erased_id(self._type_name, key) for key in former)]
        for key in candidates:
            if (data := store.get(key)) is not None:
                return key, store.decode(key, data, stored.SEEN)
        return None

    def _put(self, delivery: Delivery, data: bytes) -> None:
        """Under each of the operation's names, since code that knows only a former one may still run."""
        for key in delivery.id_keys or self._keys(delivery):
            self._store.put(key, data)

    def _keys(self, delivery: Delivery) -> list[bytes]:
        if self._env.format < 2:
            return [self._nameless_key(delivery)]
        key, id = delivery.activation.address, (delivery.options.id or "").encode()
        found = delivery.id_keys = []
        for name in self._names.get(delivery.method) or _encoded((delivery.operation,)):
            found.append(b"".join((self._prefix, len(key).to_bytes(2), key, name, id)))
        return found

    def _nameless_key(self, delivery: Delivery) -> bytes:
        owner = keys.owner(self._type_name, delivery.activation.address)
        return keys.SEEN + owner + (delivery.options.id or "").encode()


def _encoded(names: tuple[str, ...]) -> list[bytes]:
    return [name.encode() + b"\0" for name in names]


def _address(envelope: Envelope) -> Envelope:
    """Only what it takes to answer: whom, and in which form."""
    found = {name: value for name, value in envelope.headers if name in (REPLY, CALLER)}
    form = AVRO if (envelope.value or b"").startswith(AVRO) else b""
    return Envelope("", "", 0, 0, 0, form, list(found.items()))
