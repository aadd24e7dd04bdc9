"""Records, values, times and headers that are wrong. Each fails alone, and says why."""

from datetime import datetime, timedelta

import pytest

from streamshard import App, ConfigurationError, Entity, InvalidValue, OperationError, op
from streamshard.errors import TryLater

app = App("shop", shards=3, topics=["out"])
ADD = b'{"op": "add", "args": {"amount": 1}}'

MISTAKES = {
    "float in int": (lambda e: setattr(e, "total", 1.9), r"Till\.total"),
    "text in bool": (lambda e: setattr(e, "is_open", "false"), r"Till\.is_open"),
    "naive time": (lambda e: setattr(e, "since", datetime(2025, 1, 1)), r"Till\.since.*zone"),
    "huge int": (lambda e: setattr(e, "total", 2**70), r"Till\.total.*64"),
    "wrong item": (lambda e: e.items.append(3), r"Till\.items"),
    "undeclared": (lambda e: setattr(e, "totl", 1), "totl"),
    "large state": (lambda e: e.items.append("x" * 1_000_001), r"1,?000,?0\d\d bytes.*1,?000,?000"),
    "no topic": (lambda e: e.ctx.emit("nowhere", 1), "nowhere"),
    "own topic": (lambda e: e.ctx.emit("shop.Till.changelog", 1), r"shop\.Till\.changelog"),
    "large emit": (lambda e: e.ctx.emit("out", b"x" * 1_000_001), "1,000,000"),
    "not JSON": (lambda e: e.ctx.emit("out", {"a": 1j}), "complex"),
    "number as topic": (lambda e: e.ctx.emit(5, {}), "topic must be text"),
    "bad header": (lambda e: e.ctx.emit("out", 1, headers={"n": 5}), "header n"),
    "wrong argument": (lambda e: e.ctx.send(Till.add("b", "1")), "amount"),
    "empty key": (lambda e: e.ctx.send(Till.add("", 1)), "key is empty"),
    "not a call": (lambda e: e.ctx.send(e.add(1)), "Build it on the class"),
    "naive at": (lambda e: e.ctx.send(Till.add("b", 1), at=datetime(2030, 1, 1)), "no time zone"),
    "negative delay": (lambda e: e.ctx.send(Till.add("b", 1), delay=-1), "delay must not be negative"),
    "nan delay": (lambda e: e.ctx.send(Till.add("b", 1), delay=float("nan")), "delay"),
    "zero interval": (lambda e: e.ctx.send(Till.add("b", 1), every=timedelta(0)), "every must be positive"),
    "delay and at": (lambda e: e.ctx.send(Till.add("b", 1), delay=1, at=e.ctx.now), "not both"),
    "repeating id": (lambda e: e.ctx.send(Till.add("b", 1), every=1, id="x"), "cannot have an id"),
    "reserved timer": (lambda e: e.ctx.cancel_timer("$ttl"), r"cannot start with \$"),
    "exit": (lambda e: exit(3), "SystemExit"),
}


@app.entity
class Till(Entity):
    total: int = 0
    is_open: bool = True
    since: datetime | None = None
    items: list[str] = []

    @op
    def add(self, amount: int) -> int:
        self.total += amount
        self.ctx.emit("out", self.total)
        return self.total

    @op
    def err(self, how: str) -> None:
        self.add(100)
        MISTAKES[how][0](self)

    @op
    def answer(self, size: int) -> str:
        self.add(100)
        return "x" * size if size else 5


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(app)


@pytest.mark.parametrize("how", MISTAKES)
def test_what_cannot_be_stored_or_sent_fails_its_operation(cluster, how):
    cluster.send(Till.add("a", 1))
    with pytest.raises(OperationError, match=MISTAKES[how][1]) as caught:
        cluster.call(Till.err("a", how))
    cluster.send(Till.err("a", how))
    assert [letter.cause for letter in cluster.dead_letters()] == [caught.value.message]
    assert cluster.call(Till.add("a", 1)) == 2
    cluster.restart(lose_disks=True)
    assert dict(cluster.list(Till)) == {"a": Till(total=2)}
    assert cluster.emitted("out") == [1, 2]


@pytest.mark.parametrize(("size", "cause"), [(0, "expected str"), (1_000_001, "limit is 1,000,000")])
def test_result_that_cannot_be_sent_undoes_its_operation(cluster, size, cause):
    with pytest.raises(OperationError, match=cause):
        cluster.call(Till.answer("a", size))
    assert cluster.read(Till, "a") is None


def test_unreadable_state_fails_its_entity_alone_and_is_kept(cluster):
    cluster.feed("shop.Till.changelog", b"rubbish", key="a")
    cluster.restart(lose_disks=True)
    cluster.send(Till.add("a", 1))
    with pytest.raises(OperationError, match="InvalidData"):
        cluster.call(Till.add("a", 1))
    assert [letter.type_name for letter in cluster.dead_letters()] == ["InvalidData"]
    assert [record.value for record in cluster.records("shop.Till.changelog")] == [b"rubbish"]
    assert [cluster.call(Till.add(key, 1)) for key in "bcdef"] == [1] * 5


@pytest.mark.parametrize(
    ("key", "cause"), [(None, "missing"), (b"", "empty"), (b"\xff", "UTF-8"), (b"k" * 1025, "1,024")]
)
def test_message_without_a_usable_key_is_a_dead_letter(cluster, key, cause):
    cluster.feed("shop.Till", ADD, key=key)
    [letter] = cluster.dead_letters()
    assert (letter.key, letter.value) == (key, ADD)
    assert cause in letter.cause
    assert dict(cluster.list(Till)) == {}


def test_each_bad_record_is_one_dead_letter_and_its_neighbours_are_applied(cluster):
    avro = Till.add("a", 2**40).encode()
    nested = b'{"op": "add", "args": {"amount": ' + b"[" * 100_000 + b"]" * 100_000 + b"}}"
    bad = [None, b"", ADD[:-5], avro[:-2], avro + b"x", avro[:2] + b"12345678", nested, b"[1]", b"\xff\xfe"]
    bad += [ADD.replace(b"1", b'"1"'), ADD.replace(b"1", b"1.5"), b'{"op": 5}', b'{"op": "$read"}']
    for value in bad:
        cluster.feed("shop.Till", value, key="a", wait=False)
        cluster.feed("shop.Till", ADD, key="a", wait=False)
    cluster.restart(lose_disks=True)
    letters = cluster.dead_letters()
    assert [(letter.value, letter.offset) for letter in letters] == [(v, 2 * i) for i, v in enumerate(bad)]
    assert all(letter.cause and not letter.traceback for letter in letters)
    assert cluster.emitted("out") == list(range(1, len(bad) + 1))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("streamshard.at", "2030-01-01T00:00:00"),
        ("streamshard.at", "-5"),
        ("streamshard.at", None),
        ("streamshard.id", ""),
        ("streamshard.id", "x" * 257),
        ("streamshard.reply", "nonsense"),
        ("streamshard.caller", "[]"),
        ("streamshard.delay", "5"),
    ],
)
def test_malformed_header_fails_that_one_message(cluster, name, value):
    cluster.feed("shop.Till", ADD, key="a", headers={name: value})
    cluster.feed("shop.Till", ADD, key="a", headers={"anyone.else": "fine", "traceparent": "junk"})
    [letter] = cluster.dead_letters()
    assert name in letter.cause
    assert cluster.emitted("out") == [1]


def test_client_refuses_a_bad_time_before_it_sends(cluster):
    with pytest.raises(InvalidValue, match="no time zone"):
        cluster.send(Till.add("a", 1), at=datetime(2030, 1, 1))
    with pytest.raises(InvalidValue, match="not be negative"):
        cluster.send(Till.add("a", 1), delay=timedelta(seconds=-1))
    assert cluster.records("shop.Till") == []


def test_misrouted_records_are_forwarded_in_order_with_one_warning(cluster, caplog):
    wrong = (cluster.core.shard_of("a") + 1) % 3
    for amount in (1, 10, 100):
        message = {"op": "add", "args": {"amount": amount}}
        cluster.feed("shop.Till", message, key="a", partition=wrong, wait=False)
    assert cluster.emitted("out") == [1, 11, 111]
    assert {record.partition for record in cluster.records("shop.Till.changelog")} == {(wrong + 2) % 3}
    assert caplog.text.count("murmur2_random") == 1


def test_added_partitions_are_refused(cluster):
    cluster.kafka.connect().admin.add_partitions("shop.Till", 5)
    with pytest.raises(ConfigurationError, match=r"shop\.Till has 5 partitions.*3 shards"):
        cluster.restart(crash=True)


def test_message_waits_while_the_catalog_is_away(cluster, monkeypatch):
    def away(*_):
        raise TryLater("The broker is away.")

    [region] = cluster.regions.values()
    with monkeypatch.context() as patch:
        patch.setattr(type(region.env.directory), "awaits_newer_code", away)
        for value in (ADD, b'{"op": "unknown"}', ADD):
            cluster.feed("shop.Till", value, key="a", wait=False)
        cluster.advance(5)
        assert (cluster.emitted("out"), cluster.dead_letters()) == ([1], [])
    cluster.advance(2)
    assert (cluster.emitted("out"), len(cluster.dead_letters())) == ([1, 2], 1)
