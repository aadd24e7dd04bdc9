"""Writes tests/formats/v1, with work of every kind left in the middle: python -m tests.formats.generate

Once a release has shipped, its files are never written again. A new format gets a directory of its own.
"""

import logging
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from unittest import mock

from streamshard import Call
from streamshard.catalog.exported import Exported
from streamshard.catalog.releases import engine_schemas
from streamshard.coordinator import encoding
from streamshard.coordinator.events import ProxyRegistered, ProxyTerminated
from streamshard.engine.shard import Shard
from streamshard.files.journal import VERSION, Entry, Journal
from streamshard.wire import keys, messages
from streamshard.wire.records import BY_KEY
from tests.formats import archive
from tests.formats.v1 import app as v1
from tests.formats.v1.values import VALUES

DIRECTORY = Path(__file__).parent / "v1"


def leave_entities(cluster):
    account = v1.Account
    cluster.send(v1.Sample.keep("all", VALUES))
    cluster.send(v1.Watcher.watch("gate"))
    cluster.call(account.deposit("once", 5), id="first")
    with suppress(v1.Overdrawn):
        cluster.call(account.withdraw("once", 6), id="refused")
    cluster.send(account.deposit("later", 9), delay=1800, id="scheduled")
    cluster.send(account.earn("saver", 2))
    for call in (account.deposit("busy", 1), account.double("busy"), account.deposit("busy", 10)):
        cluster.send(call)
    cluster.send(Call.named("Account", "deposit", "typo", {"amount": "five"}))
    cluster.feed("payments", 1, key="easy")
    cluster.feed("payments", 10, key="hard")
    cluster.redrive(key="hard")


def leave_workflows(cluster):
    for key in ("alice", "audited"):
        cluster.send(v1.Account.deposit(key, 100))
    cluster.send(v1.transfer("t-1", "alice", "bob"))
    cluster.send(v1.Account.deposit("alice", 1))
    cluster.send(v1.audit("a-1", "audited"))
    cluster.call(v1.saga("done", 0))
    cluster.send(v1.saga("long", 40))
    cluster.send(v1.parent("p-1"))
    with suppress(TimeoutError):
        cluster.result(v1.saga, "long", timeout=1)
    cluster.notify(v1.priced, "early", v1.Approved, 100)
    cluster.send(v1.priced("retrying"))
    cluster.send(v1.bargain("running"))


def leave_messages_on_their_way(cluster):
    """Starts a workflow on each turn of the region, so that its stop finds one in every phase."""
    region, topic = cluster.regions[cluster.slot.name], cluster.core.topics.inbox("gift")
    with closing(cluster.kafka.connect("giver").producer()) as producer:
        for number in range(v1.GIFTS):
            producer.write((topic, messages.named("start"), b"g%d" % number, BY_KEY, None))
            producer.flush(30)
            cluster.turn(region)
    region.request_stop()
    cluster.stop_region(cluster.slot.name)


def unread(cluster, saved):
    topics = [cluster.core.topics.inbox(name) for name in v1.app.types]
    partitions = [(topic, number) for topic in topics for number in range(v1.app.shards)]
    committed = cluster.kafka.connect("auditor").admin.group_offsets(v1.app.name, partitions, 1)
    return [
        record.value
        for topic, number in partitions
        for record in saved.topics[topic].partitions[number]
        if record.offset >= committed[topic, number].next_offset
    ]


def leave_other_programs_records(cluster):
    topics, now_ms = cluster.core.topics, cluster.clock.now_ms()
    journal = Journal(topics.schemas)

    def load(sent):
        return Entry(VERSION, "Account.deposit", "00ff", "rows.csv", "key from id", sent, 9, now_ms)

    events = [ProxyRegistered(now_ms, "proxy", "host", 1, None), ProxyTerminated(now_ms, "proxy")]
    with closing(cluster.kafka.connect("other").producer()) as producer:
        for record in (journal.progress("half", load(4)), *journal.completion("whole", load(9))):
            producer.write(record)
        for event in events:
            producer.write((topics.coordinator, encoding.encode(event), None, 0, None))
        producer.flush(30)


def gaps(saved, on_their_way):
    """Formats of today's code that the archive has no sample of, and anything that is this machine's."""
    values = [record.value or b"" for topic in saved.topics for record in saved.records(topic)]
    live = {record.key: record.value for record in saved.records("v1.engine")}
    kinds = {key[:2] for key, value in live.items() if value is not None}
    for name, kind in vars(keys).items():
        if isinstance(kind, bytes) and len(kind) == 2 and kind not in kinds:
            yield f"No key of the kind {name} is stored."
    for schema in engine_schemas():
        if not any(schema.prefix in value for value in values):
            yield f"No record has the schema {schema.about['name']}."
    published = {record.key for record in saved.records("v1.schemas")}
    for fingerprint in {value[2:10].hex() for value in values if value.startswith(messages.AVRO)}:
        if f"schema/{fingerprint}".encode() not in published:
            yield f"The schema {fingerprint} is used, and was never published."
    for codec in messages.CODECS:
        if not any(value.startswith(codec.prefixes) for value in on_their_way):
            yield f"No {codec.name} is on its way."
    if any(str(DIRECTORY.parents[2]).encode() in value for value in values):
        yield "A record holds a path of this machine."


def main():
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as state_dir:
        options = {"resources": {v1.is_repaired: False}, "settings": {"snapshot_every": 5}}
        with archive.OnDisk(v1.app, state_dir, **options) as cluster:
            cluster.restart()
            leave_entities(cluster)
            leave_workflows(cluster)
            leave_other_programs_records(cluster)
            cluster.dead_letters()
            # As between two regions, where every message goes through its topic.
            with mock.patch.object(Shard, "take_directly", return_value=False):
                leave_messages_on_their_way(cluster)
            cluster.send(v1.Account.deposit("unread", 3))
            cluster.send(Call.named("Account", "deposit", "unread", {"amount": 30}), id="json", delay=5)
            saved = archive.take(cluster)
            if found := list(gaps(saved, unread(cluster, saved))):
                sys.exit("\n".join(found))
        Exported(Path(state_dir, "exported"), v1.app).add_own()
        archive.write(DIRECTORY, saved, Path(state_dir))


if __name__ == "__main__":
    main()
