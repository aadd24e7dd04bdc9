"""A source on Apache Kafka, read by real processes."""

import json
from collections import defaultdict

from confluent_kafka import Producer
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from streamshard.kafka import TopicSpec
from tests.support.regions import PATIENCE_S, Regions, assert_exact, committed, outputs
from tests.support.waiting import wait_for

APP = """
import os, pathlib, signal
from dataclasses import dataclass
from streamshard import App, Entity, op

app = App("{name}", shards=2, topics=["{name}-out"])

@dataclass
class Sale:
    shop: str
    number: int

@app.source("{name}-sales", start="earliest")
def route(ctx, record):
    sale = record.avro(Sale)
    if sale.number == int(os.environ.get("DIE_AT", -1)):
        os.kill(os.getpid(), signal.SIGKILL)
    ctx.send(Shop.sold(sale.shop, sale.number))

@app.entity
class Shop(Entity):
    count: int = 0

    @op
    def sold(self, number: int) -> None:
        self.count += 1
        self.ctx.emit("{name}-out", [self.count, number])
"""
FIELDS = [{"name": "shop", "type": "string"}, {"name": "number", "type": "long"}]


def test_a_source_is_exactly_once_through_a_sigkill_an_abort_and_growth(
    broker, app_name, tmp_path, server, theirs
):
    (tmp_path / "shops.py").write_text(APP.format(name=app_name))
    (tmp_path / "shops.toml").write_text(f'[schema_registry]\nurl = "{server.url}"\n')
    topic, out, expected = f"{app_name}-sales", f"{app_name}-out", defaultdict(list)
    serialise = AvroSerializer(theirs, json.dumps({"type": "record", "name": "Sale", "fields": FIELDS}))
    context = SerializationContext(topic, MessageField.VALUE)

    def sell(numbers, partitions, *, is_aborted=False):
        producer = Producer({"bootstrap.servers": broker.address, "transactional.id": topic})
        producer.init_transactions(60)
        wait_for(lambda: len(producer.list_topics(topic, 60).topics[topic].partitions) == partitions)
        producer.begin_transaction()
        for number in numbers:
            shop = f"shop-{number % partitions}"
            producer.produce(
                topic, serialise({"shop": shop, "number": number}, context), None, number % partitions
            )
            if not is_aborted:
                expected[shop].append([len(expected[shop]) + 1, number])
        assert producer.flush(60) == 0
        producer.abort_transaction(60) if is_aborted else producer.commit_transaction(60)

    with Regions("shops:app", broker.address, tmp_path) as regions:
        kafka = regions.kafka
        doomed = regions.start("--config", "shops.toml", state="a", env={"DIE_AT": "2500"})
        doomed.wait_for_log(f"The source {topic} does not exist")
        kafka.admin.create([TopicSpec(topic, 3)])
        sell(range(300), 3)
        wait_for(lambda: len(committed(kafka, out)) >= 300, PATIENCE_S)
        kafka.admin.add_partitions(topic, 5)
        sell(range(300, 400), 5)
        wait_for(lambda: len(committed(kafka, out)) >= 400, PATIENCE_S)
        sell(range(10_000, 10_100), 5, is_aborted=True)
        sell(range(400, 3_000), 5)
        assert doomed.wait() == -9
        kafka.admin.add_partitions(topic, 6)
        sell(range(3_000, 3_100), 6)
        assert regions.start("--config", "shops.toml", "--until-idle", state="a").wait() == 0
        assert_exact(outputs(kafka, out), expected)
