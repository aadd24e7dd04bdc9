"""The deposits with no framework: what confluent-kafka, msgspec and rocksdict cost by themselves.

It commits output, changelog and offsets in one transaction, then writes RocksDB. It does not
restore, rebalance or survive a bad record. Its settings are one JSON argument.
"""

import gc
import json
import signal
import sys
import time
from typing import Any

import msgspec
from confluent_kafka import Consumer, Producer
from rocksdict import BlockBasedOptions, Options, Rdict, WriteBatch, WriteOptions


class Arguments(msgspec.Struct, gc=False):
    amount: int


class Deposit(msgspec.Struct, gc=False):
    op: str
    args: Arguments


class Entry(msgspec.Struct, gc=False):
    account: str
    balance: int
    count: int


decode_deposit = msgspec.json.Decoder(Deposit).decode
decode_entry = msgspec.json.Decoder(Entry).decode
encode = msgspec.json.Encoder().encode


class Loop:
    def __init__(self, job: dict[str, Any]) -> None:
        self.ledger, self.changelog = job["ledger"], f"{job['name']}-changelog"
        self.interval_s = job["commit_interval_ms"] / 1000
        self.store = open_store(job["state_dir"])
        self.changed: dict[bytes, Entry] = {}
        common = {"bootstrap.servers": job["brokers"]}
        reading = {"group.id": job["name"], "enable.auto.commit": False, "auto.offset.reset": "earliest"}
        writing = {
            "transactional.id": job["name"],
            "delivery.report.only.error": True,
            "queue.buffering.max.messages": 0,  # A commit interval bounds the queue.
        }
        self.consumer = Consumer(common | reading | job["consumer"])
        self.producer = Producer(common | writing | job["producer"])
        self.producer.init_transactions()
        self.consumer.subscribe([job["source"]])

    def run(self) -> None:
        stops: list[int] = []
        signal.signal(signal.SIGTERM, lambda number, _: stops.append(number))
        while not stops:
            if (first := self.consumer.poll(0.1)) is None:
                continue
            self.producer.begin_transaction()
            due_s = time.monotonic() + self.interval_s
            messages = [first]
            while messages:
                self.apply(messages)
                messages = self.consumer.consume(2000, 0) if time.monotonic() < due_s else []
            self.commit()
        self.consumer.close()

    def apply(self, messages: list[Any]) -> None:
        changed, load, produce, ledger = self.changed, self.store.get, self.producer.produce, self.ledger
        for message in messages:
            key = message.key()
            entry = changed.get(key)
            if entry is None:
                stored = load(key)
                entry = changed[key] = decode_entry(stored) if stored else Entry(key.decode(), 0, 0)
            entry.balance += decode_deposit(message.value()).args.amount
            entry.count += 1
            produce(ledger, encode(entry), key)

    def commit(self) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, entry in self.changed.items():
            value = encode(entry)
            self.producer.produce(self.changelog, value, key)
            batch.put(key, value)
        positions = self.consumer.position(self.consumer.assignment())
        self.producer.send_offsets_to_transaction(positions, self.consumer.consumer_group_metadata())
        self.producer.commit_transaction()
        self.store.write(batch)
        self.changed.clear()


def open_store(directory: str) -> Rdict:
    table = BlockBasedOptions()
    table.set_bloom_filter(10, False)
    options = Options(raw_mode=True)
    options.set_block_based_table_factory(table)
    options.set_memtable_prefix_bloom_ratio(0.1)
    options.set_memtable_whole_key_filtering(True)
    store = Rdict(directory, options)
    writes = WriteOptions()
    writes.disable_wal = True  # type: ignore[assignment, method-assign]
    store.set_write_options(writes)
    return store


if __name__ == "__main__":
    gc.disable()
    Loop(json.loads(sys.argv[1])).run()
