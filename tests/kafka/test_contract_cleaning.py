"""Compaction and retention."""

from tests.support.contract import record

COMPACT = {"cleanup.policy": "compact", "segment.ms": "20", "min.cleanable.dirty.ratio": "0"}


def cleaned(world, partition, condition):
    """Writes filler until the condition holds, since a real broker never cleans its newest segment."""

    def attempt():
        world.put(partition, b"", key=b"filler")
        found = [(each.offset(), each.key(), each.value()) for each in world.read(partition)]
        found = [entry for entry in found if entry[1] != b"filler"]
        return condition(found) and [found]

    return world.until(attempt)[0]


def test_compaction_keeps_each_keys_last_committed_record_at_its_offset(world):
    partition = world.partition(COMPACT)
    transactor = world.transactor()
    world.put(partition, b"1", b"2", key=b"a")
    transactor.begin()
    transactor.write([record(partition, b"aborted", b"a")])
    world.reach(partition, 3)
    transactor.abort()
    world.reach(partition, 4)
    world.put(partition, b"1", None, key=b"b")
    assert cleaned(world, partition, lambda found: len(found) <= 2) == [(1, b"a", b"2"), (5, b"b", None)]
    assert world.admin.first_offsets([partition]) == {partition: 0}


def test_tombstone_goes_only_after_its_retention(world):
    partition = world.partition({**COMPACT, "delete.retention.ms": "1000"})
    written_ms = world.now_ms()
    world.put(partition, b"1", None)
    cleaned(world, partition, lambda found: not found)
    assert world.now_ms() - written_ms >= 1000
    assert world.admin.first_offsets([partition]) == {partition: 0}


def test_compaction_never_passes_an_open_transaction(world):
    partition = world.partition(COMPACT)
    transactor = world.transactor()
    world.put(partition, b"1", b"2")
    rolled_ms = world.now_ms() + 100
    world.until(lambda: world.now_ms() > rolled_ms)
    transactor.begin()
    transactor.write([record(partition, b"open")])
    world.reach(partition, 3)
    world.put(partition, b"behind")

    def stable_values():
        world.put(partition, b"", key=b"filler")
        reader = world.reader({partition: 0})
        found = [each.value() for each in world.drain(reader, partition, 2)]
        reader.close()
        return b"1" not in found and [found]

    assert world.until(stable_values) == [[b"2"]]
    transactor.commit()
    assert cleaned(world, partition, lambda found: len(found) <= 1) == [(3, b"k", b"behind")]


def test_retention_empties_a_quiet_log_markers_included_and_spares_a_compacted_one(world):
    compacted = world.partition({"cleanup.policy": "compact", "retention.ms": "100"})
    expiring = world.partition({"retention.ms": "100"})
    world.put(compacted, b"kept")
    transactor = world.transactor()
    transactor.begin()
    transactor.write([record(expiring, b"old")])
    transactor.commit()
    world.until(lambda: world.admin.first_offsets([expiring]) == {expiring: 2})
    assert (world.end(expiring), world.values(compacted)) == (2, [b"kept"])
