"""Other programs' topics, on the in-memory cluster."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import timedelta
from decimal import Decimal

import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamshard import App, DeclarationError, Entity, Registered, op
from streamshard.errors import DataLoss
from streamshard.examples import fraud
from streamshard.kafka import TopicSpec
from streamshard.testing import Cluster
from tests.support.waiting import wait_for


@dataclass
class Sale:
    shop: str
    amount: Decimal


def shops(handler=None, *, start="earliest", role=None):
    """An app with no source, or with one that calls `handler(ctx, record, Shop)`."""
    app = App("shops", shards=3, topics=["out"])

    @app.entity
    class Shop(Entity):
        amounts: list[Decimal] = []

        @op
        def sold(self, amount: Decimal) -> None:
            self.amounts.append(amount)

        @op
        def report(self) -> None:
            self.ctx.emit("out", Registered(Sale(self.ctx.key, sum(self.amounts))))

    if handler is not None:
        app.source("sales", start=start, role=role)(lambda ctx, record: handler(ctx, record, Shop))
    return app, Shop


def echo(ctx, record, _):
    ctx.emit("out", record.value)


def sell(ctx, record, shop):
    sale = record.json(Sale)
    ctx.send(shop.sold(sale.shop, sale.amount))


def create_sales(cluster, partitions):
    admin = cluster.kafka.connect("other team").admin
    admin.create([TopicSpec("sales", partitions)])
    return admin


@pytest.mark.parametrize("partitions", [1, 2, 3, 8])
def test_every_partition_is_read_once_and_in_order_through_a_crash(partitions):
    with Cluster(shops()[0], regions=2) as cluster:
        create_sales(cluster, partitions)
        app, shop = shops(sell)
        for amount in range(6):
            if amount in (2, 4):
                cluster.restart(app=app, crash=True, lose_disks=amount == 4)
            for number in range(partitions):
                cluster.feed("sales", {"shop": f"s{number}", "amount": amount}, partition=number)
        for number in range(partitions):
            assert cluster.read(shop, f"s{number}").amounts == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("start", ["earliest", "latest"])
def test_start_applies_once_and_a_new_partition_is_read_from_its_beginning(start):
    with Cluster(shops()[0]) as cluster:
        admin = create_sales(cluster, 2)
        cluster.feed("sales", "before", partition=0)
        cluster.restart(app=shops(echo, start=start)[0])
        (region,) = cluster.regions
        cluster.stop_region(region, crash=True)
        admin.add_partitions("sales", 4)
        for number in range(4):
            cluster.feed("sales", f"while down {number}", partition=number)
        cluster.add_region()
        admin.add_partitions("sales", 7)
        for number in range(7):
            cluster.feed("sales", f"while up {number}", partition=number)
        for _ in range(12):
            cluster.advance(10)
        expected = [f"while down {n}" for n in range(4)] + [f"while up {n}" for n in range(7)]
        assert Counter(cluster.emitted("out")) == Counter(expected + ["before"] * (start == "earliest"))


def test_old_code_without_the_source_keeps_its_place():
    with Cluster(shops(echo, start="latest")[0]) as cluster:
        cluster.feed("sales", "one", partition=0)
        cluster.restart(app=shops()[0], lose_disks=True)
        cluster.feed("sales", "two", partition=0)
        cluster.restart(app=shops(echo, start="latest")[0])
        assert cluster.emitted("out") == ["one", "two"]


def test_a_recreated_source_is_reported_and_then_read_from_its_beginning():
    with Cluster(shops()[0]) as cluster:
        admin = create_sales(cluster, 4)
        cluster.restart(app=shops(echo)[0])
        for number in range(4):
            cluster.feed("sales", f"old {number}", partition=number)
        cluster.stop_region(*cluster.regions)
        admin.delete(["sales"])
        create_sales(cluster, 3)
        with pytest.raises(DataLoss, match=r"sales\[\d\] was recreated.*skip_missing_input"):
            cluster.add_region()
        cluster.settings = replace(cluster.settings, skip_missing_input=True)
        cluster.restart(crash=True)
        admin.add_partitions("sales", 4)
        for number in range(4):
            cluster.feed("sales", f"new {number}", partition=number)
        cluster.restart()
        assert sorted(cluster.emitted("out")) == [f"{age} {n}" for age in ("new", "old") for n in range(4)]


def test_a_record_shows_its_raw_parts_and_its_key_carries_over():
    seen = []

    def keep(ctx, record, _):
        seen.append(record)
        ctx.emit("out", record.value)

    with Cluster(shops(keep)[0]) as cluster:
        cluster.feed("sales", b"\xff\0", key=b"\xfe", headers={"streamshard.odd": b"1"}, partition=2)
        cluster.feed("sales", None, partition=2)
        raw, tombstone = seen
        assert (raw.key, raw.value, raw.headers) == (b"\xfe", b"\xff\0", {"streamshard.odd": b"1"})
        assert (raw.topic, raw.partition, raw.offset, raw.timestamp) == ("sales", 2, 0, cluster.now)
        assert (tombstone.key, tombstone.value, tombstone.offset) == (None, None, 1)
        assert [(each.key, each.value) for each in cluster.records("out")] == [
            (b"\xfe", b"\xff\0"),
            (None, None),
        ]


def test_json_keeps_every_digit_and_ignores_fields_that_the_other_team_adds():
    app, shop = shops(sell)
    with Cluster(app) as cluster:
        cluster.feed("sales", b'{"shop": "a", "amount": 0.12345678901234567890, "till": {"number": 4}}')
        assert cluster.read(shop, "a").amounts == [Decimal("0.12345678901234567890")]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"{", "JSON"),
        (None, "has no value"),
        ({"shop": "a"}, "Sale.amount: missing"),
        (b"[" * 100_000, "nest"),
    ],
    ids=["cut off", "tombstone", "no amount", "deep"],
)
def test_a_bad_record_is_a_dead_letter_with_no_effects_and_the_next_goes_on(value, cause):
    def announce_and_sell(ctx, record, shop):
        ctx.emit("out", record.offset)
        sell(ctx, record, shop)

    app, shop = shops(announce_and_sell)
    with Cluster(app) as cluster:
        cluster.feed("sales", value, partition=1, wait=False)
        cluster.feed("sales", {"shop": "a", "amount": 1}, partition=1)
        (letter,) = cluster.dead_letters()
        assert (letter.topic, letter.partition, letter.offset) == ("sales", 1, 0)
        assert cause in letter.cause
        assert (cluster.emitted("out"), cluster.read(shop, "a").amounts) == ([1], [1])


@pytest.mark.parametrize("role", [None, "intake"])
def test_a_redriven_record_looks_as_it_did_and_is_not_written_to_their_topic(role):
    seen = []

    def fail_twice(ctx, record, shop):
        seen.append(record)
        if len(seen) < 3:
            raise KeyError("not yet")
        sell(ctx, record, shop)

    with Cluster(shops()[0]) as cluster:
        create_sales(cluster, 5)
        app, shop = shops(fail_twice, role=role)
        cluster.restart(app=app)
        cluster.feed("sales", {"shop": "a", "amount": 1}, key="k", headers={"h": "1"}, partition=4)
        for _ in range(2):
            cluster.advance(60)
            assert [(each.topic, each.partition) for each in cluster.dead_letters()] == [("sales", 4)]
            assert cluster.redrive() == 1
        assert seen == [seen[0]] * 3
        assert (cluster.read(shop, "a").amounts, cluster.redrive()) == ([1], 0)
        assert len(cluster.records("sales")) == 1


def test_avro_waits_for_a_registry_that_is_away_and_other_work_goes_on(server, registry, theirs):
    def sell_avro(ctx, record, shop):
        sale = record.avro(Sale)
        ctx.send(shop.sold(sale.shop, sale.amount))
        ctx.send(shop.report(sale.shop))

    fields = '[{"name": "shop", "type": "string"}, {"name": "amount", "type": "long"}]'
    serialise = AvroSerializer(theirs, f'{{"type": "record", "name": "Sale", "fields": {fields}}}')
    context = SerializationContext("sales", MessageField.VALUE)
    values = [serialise({"shop": "a", "amount": amount}, context) for amount in (1, 2)]
    app, shop = shops(sell_avro)
    with Cluster(app, registry=registry) as cluster:
        server.status = 503
        for value in values:
            cluster.feed("sales", value, partition=0)
        for key in "bcdefg":
            cluster.call(shop.sold(key, Decimal(9)))
        cluster.call(shop.sold("b", Decimal(1)))
        cluster.send(shop.report("b"))
        cluster.advance(30)
        assert (cluster.read(shop, "a"), cluster.emitted("out"), cluster.dead_letters()) == (None, [], [])
        server.status = None
        wait_for(lambda: cluster.advance(1) or len(cluster.records("out")) == 3)
        reports = [AvroDeserializer(theirs)(each.value, context) for each in cluster.records("out")]
        assert [each["amount"] for each in reports if each["shop"] == "a"] == ["1", "3"]
        assert {"shop": "b", "amount": "10"} in reports


def test_a_handler_whose_body_would_never_run_is_refused():
    async def waits(ctx, record): ...

    def yields(ctx, record):
        yield

    for handler in (waits, yields):
        with pytest.raises(DeclarationError, match="plain def"):
            shops()[0].source("sales", start="latest")(handler)


def pay(cluster, number, card, country, amount="10"):
    payment = {"id": f"p{number}", "card": card, "amount": amount, "country": country, "merchant": "m"}
    cluster.feed("payments", payment, key=card)


@pytest.mark.parametrize("is_backlog", [False, True])
def test_the_fraud_example_goes_by_the_records_own_time(is_backlog):
    with Cluster(fraud.app) as cluster:
        if is_backlog:
            cluster.stop_region(*cluster.regions)
        for number, country in enumerate(["DE", "DE", "BR", "US"]):
            pay(cluster, f"-quick-{number}", "stolen", country)
            pay(cluster, f"-quick-{number}", "stolen", country)
            cluster.advance(timedelta(minutes=4))
        for number, country in enumerate(["DE", "DE", "BR", "US"]):
            pay(cluster, f"-slow-{number}", "traveller", country, "900")
            cluster.advance(timedelta(hours=2))
        if is_backlog:
            cluster.add_region()
        assert cluster.emitted("fraud-alerts") == [
            {"payment": "p-quick-2", "card": "stolen", "score": 60},
            {"payment": "p-quick-3", "card": "stolen", "score": 100},
        ]
        assert len(cluster.read(fraud.Card, "traveller").recent) == 1
