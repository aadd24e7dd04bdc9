"""Records that Kafka will never take are told from an abort that is worth another try."""

import time

import pytest

from streamshard.kafka.protocol import MustAbort, Refused
from tests.support.contract import record


def commit(transactor, records):
    transactor.begin()
    transactor.write(records)
    transactor.commit()


def refusal(transactor, records):
    with pytest.raises(MustAbort) as raised:
        commit(transactor, records)
    if not isinstance(raised.value, Refused):
        transactor.abort()
        with pytest.raises(Refused) as raised:
            commit(transactor, records)
    return raised.value


def test_refusal_names_its_topic_and_key_by_the_second_attempt(world):
    good, small = world.partition(), world.partition({"max.message.bytes": "2000"})
    found = refusal(world.transactor(), [record(good, b"x" * 5000), record(small, b"x" * 5000, b"big")])
    assert (found.topic, found.keys) == (small[0], {b"big"})


def test_flush_says_whether_a_record_would_be_taken(world):
    compacted, transactor = world.partition({"cleanup.policy": "compact"}), world.transactor()
    transactor.begin()
    transactor.write_tracked([record(compacted, b"keyed")])
    transactor.flush()
    transactor.write_tracked([record(compacted, b"keyless", None)])
    with pytest.raises(Refused, match=compacted[0]):
        transactor.flush()


def test_small_batches_fit_a_topic_with_a_small_limit(world):
    small = world.partition({"max.message.bytes": "2000"})
    transactor = world.kafka.transactor(world.name(), 60, batch_bytes=1900)
    commit(transactor, [record(small, b"x" * 500)] * 50)
    transactor.close()
    assert world.admin.end_offsets([small])[small] >= 50


def test_deleted_topic_is_refused_long_before_the_transaction_times_out(world):
    doomed, transactor = world.partition(), world.transactor(timeout_s=120)
    commit(transactor, [record(doomed, b"first")])
    world.admin.delete([doomed[0]])
    started_s = time.monotonic()
    assert refusal(transactor, [record(doomed, b"second")]).topic == doomed[0]
    assert time.monotonic() - started_s < 60
