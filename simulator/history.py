"""What clients asked and were told, and what Kafka committed. The checkers see nothing else."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from simulator import shelves  # noqa: F401  It adds its entity type to the app.
from simulator.bank import LEDGER, Account, app
from simulator.ticks import RESULTS, TICKS, Tick
from streamshard.wire import dead_letters, keys, stored
from streamshard.wire.messages import Caller
from streamshard.wire.moves import moved_to
from streamshard.wire.records import Incoming, Partition
from streamshard.wire.stored import Checkpoint
from streamshard.wire.topics import LIMITS, Topics

TOPICS = Topics(app.name)
ENGINE = TOPICS.engine("")
CONVICTED = "ProcessKilled"

_PREFIXES = {
    ENGINE: b"",
    **{TOPICS.changelog(name): keys.state_prefix(name) for name in (*app.entities, LIMITS, "Card")},
}

CHECKED_TOPICS = (LEDGER, RESULTS, TOPICS.dead_letters, *_PREFIXES)


@dataclass(slots=True)
class Answer:
    moment: int
    value: object = None
    error: str = ""


@dataclass(slots=True)
class Request:
    id: str
    kind: str
    key: str
    effects: dict[str, str] = field(default_factory=dict)
    """The ledger entries that it makes, each with its account. A call returns the first one's receipt."""
    income: int = 0
    """The money that it brings into the bank."""
    errors: tuple[str, ...] = ()
    """How it may fail. One with no effects must."""
    is_atomic: bool = True
    """Whether a failure leaves none of its effects."""
    sender: str = ""
    """Requests of one sender to one key take effect in order."""
    rings: int = 0
    undos: dict[str, str] = field(default_factory=dict)
    """Of a saga: the entries that it makes only if it fails, each with the effect that it undoes."""
    stamps: set[int] = field(default_factory=set)
    """Of a run that is retried: what each of its failures said of its earlier results."""
    after: str = ""
    """Of a read: an effect on its key whose call had returned before it was sent."""
    is_call: bool = False
    is_delivered: bool = False
    """Kafka confirmed it. Otherwise it may take effect or not."""
    answers: list[Answer] = field(default_factory=list)


class Entry(msgspec.Struct, gc=False):
    id: str
    kind: str
    amount: int
    balance: int
    number: int
    now_ms: int
    due_ms: int
    key: str = ""
    position: int = 0
    """Among its account's entries."""
    moment: int = 0
    written_ms: int = 0

    def __str__(self) -> str:
        return f"{self.id} (entry {self.position} of {self.key})"


class Result(msgspec.Struct):
    """Of a window, an ordered operation or a late tick."""

    kind: str
    key: str
    start_ms: int
    ids: list[str]


_ENTRY = msgspec.json.Decoder(Entry)


class History:
    """A *moment* is any number that orders commits and answers."""

    def __init__(self, decode_account: Callable[[bytes], Account]) -> None:
        self.decode_account = decode_account
        self.requests: dict[str, Request] = {}
        self.accounts: defaultdict[str, list[Entry]] = defaultdict(list)
        self.entries: dict[str, Entry] = {}
        """By id, the first of each."""
        self.dead_letters: list[dead_letters.DeadLetter] = []
        self.checkpoints: defaultdict[int, list[Checkpoint]] = defaultdict(list)
        self.tables: defaultdict[int, dict[bytes, bytes]] = defaultdict(dict)
        """Each shard rebuilt from its changelogs, under the keys of a local store."""
        self.stores: dict[int, dict[bytes, bytes]] = {}
        """What each shard's last owner had on its disk after it stopped."""
        self.ticks: defaultdict[int, list[Tick]] = defaultdict(list)
        """What each partition of the timed source holds."""
        self.results: list[Result] = []
        self._gates: dict[bytes, bytes | None] = {}
        self.lead_ms = 0
        """The most that any region's clock has been ahead of the one that stamps records."""
        self.lag_ms = 0
        """And behind it."""
        self.overloads: list[str] = []
        """What the provider behind the limit has complained of."""

    def add(self, partition: Partition, record: Incoming, moment: int) -> None:
        """Takes committed records, each partition's in order."""
        (topic, shard), key, value = partition, record.key() or b"", record.value()
        if (prefix := _PREFIXES.get(topic)) is not None:
            if topic == ENGINE and key[:2] == keys.GATE and moved_to(record) is None:
                self._gates[key] = value
            if value is None:
                self.tables[shard].pop(prefix + key, None)
                return
            self.tables[shard][prefix + key] = value
            if topic == ENGINE and key == keys.CHECKPOINT:
                checkpoint = stored.CHECKPOINT.decode(value)
                if checkpoint.region:
                    self.checkpoints[shard].append(checkpoint)
                else:  # A reshard's, which gives the shard other partitions of the sources.
                    self.checkpoints[shard] = [checkpoint]
        elif topic == TICKS:
            self.ticks[shard].append(msgspec.json.decode(value or b"", type=Tick))
        elif topic == RESULTS:
            self.results.append(msgspec.json.decode(value or b"", type=Result))
        elif topic == LEDGER:
            entry = _ENTRY.decode(value or b"")
            entry.key, entry.moment, entry.written_ms = key.decode(), moment, record.timestamp()[1]
            entry.position = len(self.accounts[entry.key])
            self.accounts[entry.key].append(entry)
            self.entries.setdefault(entry.id, entry)
        elif topic == TOPICS.dead_letters and (letter := dead_letters.decode(shard, record)) is not None:
            self.dead_letters.append(letter)

    def forget_stored(self) -> None:
        """The app's topics were deleted. What its clients and its ledger have seen stays."""
        for each in (self.dead_letters, self.checkpoints, self.tables, self._gates):
            each.clear()

    def states(self) -> dict[str, Account]:
        prefix = keys.state_prefix("Account")
        return {
            key[len(prefix) :].decode(): self.decode_account(value)
            for table in self.tables.values()
            for key, value in table.items()
            if key.startswith(prefix)
        }

    def locks(self) -> list[tuple[str, Caller]]:
        """Each locked account, and its holder."""
        gates = [(key, value) for key, value in self._gates.items() if value]
        holders = [(keys.split_owner(k)[1].decode(), stored.GATE.decode(v).holder) for k, v in gates]
        return [(key, holder) for key, holder in holders if holder is not None]

    def failures(self) -> dict[str, list[str]]:
        """By request, the error of its call and that of each of its dead letters."""
        found = {
            r.id: [r.answers[0].error] for r in self.requests.values() if r.answers and r.answers[0].error
        }
        for letter in self.dead_letters:
            if (request := self.request_of(letter)) is not None:
                found.setdefault(request.id, []).append(letter.type_name)
        return found

    def request_of(self, letter: dead_letters.DeadLetter) -> Request | None:
        named = dict(letter.headers).get("request") or b""
        return self.requests.get(named.decode()) or self.requests.get(letter.cause)


def store_prefix(topic: str) -> bytes | None:
    """What goes before a changelog's keys in a local store. None for any other topic."""
    return _PREFIXES.get(topic)
