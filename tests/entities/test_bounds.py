"""Memory and batches stay bounded, and one message cannot take down region after region."""

import pytest

from streamshard import App, Entity, OperationError, Retry, op

app = App("bounds", shards=2, topics=["out"])
BUMP = b'{"op": "bump"}'
deadly = set()


class Death(BaseException):
    """Nothing catches it, so it ends the region as a kill would."""


@app.entity
class Tally(Entity):
    count: int = 0

    @op
    def bump(self) -> int:
        self.count += 1
        self.ctx.emit("out", self.count)
        return self.count

    @op
    def quiet(self) -> None:
        self.count += 1

    @op
    def risk(self, label: str) -> None:
        if label in deadly:
            raise Death
        self.bump()

    @op
    def risk_later(self, label: str) -> None:
        self.ctx.send(Tally.risk(self.ctx.key, label), delay=5, name="risk")

    @op(retry=Retry(attempts=2, backoff=5))
    def stumble(self) -> None:
        if self.ctx.message.attempt == 1:
            raise OSError("once")

    @op
    def shout(self, size: int) -> None:
        self.ctx.emit("out", b"x" * size)

    @op
    def flood(self) -> None:
        for _ in range(100):
            self.ctx.emit("out", b"x" * 900_000)


def count_deaths(cluster, first=0):
    """Starts the region again each time that it dies, as a supervisor would."""
    for deaths in range(first, 12):
        try:
            if deaths:
                cluster.restart(crash=True)
            cluster.advance(30)
        except Death:
            continue
        return deaths
    raise AssertionError("The region never stayed up.")


@pytest.mark.parametrize("route", ["input", "timer", "mailbox"])
def test_message_that_kills_its_region_becomes_a_dead_letter(start_cluster, route):
    deadly.add("poison")
    cluster = start_cluster(app)
    if route == "mailbox":
        cluster.send(Tally.stumble("a"))
    for index in range(21):
        poison = Tally.risk_later("a", "poison") if route == "timer" else Tally.risk("a", "poison")
        cluster.send(poison if index == 10 else Tally.bump("a"), wait=False)
        cluster.send(Tally.bump("d"), wait=False)
    assert 2 <= count_deaths(cluster) <= 4
    [letter] = cluster.dead_letters()
    assert (letter.type_name, letter.key) == ("ProcessKilled", b"a")
    assert dict(cluster.list(Tally)) == {"a": Tally(count=20), "d": Tally(count=21)}
    assert len(cluster.emitted("out")) == 41
    deadly.clear()
    assert (cluster.redrive(), cluster.read(Tally, "a").count) == (1, 21)


def test_deadly_message_is_found_when_it_is_the_first_work_after_a_clean_stop(start_cluster):
    deadly.add("poison")
    cluster = start_cluster(app)
    cluster.send(Tally.risk_later("a", "poison"))
    with pytest.raises(Death):
        cluster.restart(downtime=10)
    assert count_deaths(cluster, first=1) <= 4
    assert [letter.type_name for letter in cluster.dead_letters()] == ["ProcessKilled"]


def test_kills_from_outside_fail_no_message(start_cluster):
    cluster = start_cluster(app)
    for _ in range(50):
        cluster.send(Tally.bump("a"), wait=False)
    for _ in range(6):
        cluster.restart(crash=True)
        cluster.send(Tally.bump("a"), wait=False)
    assert (cluster.read(Tally, "a").count, cluster.dead_letters()) == (56, [])


def test_hot_key_is_committed_in_parts_and_starves_no_other(start_cluster):
    cluster = start_cluster(app)
    other = next(key for key in "bcdef" if cluster.core.shard_of(key) != cluster.core.shard_of("a"))
    batches = []
    cluster.kafka.observe(
        lambda commit: batches.append([r.key() for rs in commit.records.values() for r in rs])
    )
    for _ in range(60):
        cluster.send(Tally.shout("a", 500_000), wait=False)
    cluster.send(Tally.bump(other))
    hot = [index for index, batch in enumerate(batches) if b"a" in batch]
    assert len(cluster.records("out")) == 61
    assert max(batch.count(b"a") for batch in batches) <= 20
    assert next(index for index, batch in enumerate(batches) if other.encode() in batch) < hot[-1]


def test_one_operation_cannot_fill_memory_with_its_output(start_cluster):
    cluster = start_cluster(app)
    with pytest.raises(OperationError, match="What was sent for this one message"):
        cluster.call(Tally.flood("a"))
    assert (cluster.call(Tally.bump("a")), cluster.emitted("out")) == (1, [1])


def test_backlog_is_taken_in_bounded_parts_and_nothing_is_dropped(start_cluster):
    cluster, count = start_cluster(app), 150_000
    [name] = cluster.regions
    cluster.stop_region(name)
    producer, shard = cluster.kafka.connect().producer(), cluster.core.shard_of("a")
    for _ in range(count):
        producer.write(("bounds.Tally", b'{"op": "quiet"}', b"a", shard, None))
    fetched, held = [0], []

    def on_poll(connection, available, most):
        fetched[0] += min(available.get(("bounds.Tally", shard), 0), most)
        return available

    def on_commit(commit):
        for offsets in commit.offsets.values():
            if (offset := offsets.get(("bounds.Tally", shard))) is not None:
                applied.append(offset.next_offset)
        held.append(fetched[0] - applied[-2 if len(applied) > 1 else -1])

    applied = [0]
    cluster.kafka.on_poll = on_poll
    cluster.kafka.observe(on_commit)
    cluster.add_region(name)
    assert cluster.read(Tally, "a").count == count
    assert 0 < max(held) < count * 2 / 3


def test_waiting_key_keeps_its_mail_on_disk_and_loses_none(start_cluster):
    cluster = start_cluster(app)
    cluster.send(Tally.stumble("a"))
    for _ in range(3_000):
        cluster.feed("bounds.Tally", BUMP, key="a", wait=False)
    assert cluster.status(Tally, "a").mailbox == 3_001
    [region] = cluster.regions.values()
    assert [shard.inbox.size + len(shard.store.open) for shard in region.shards.values()] == [0, 0]
    cluster.advance(6)
    assert cluster.emitted("out") == list(range(1, 3_001))


def test_active_entities_level_off_when_touched_and_when_restored(start_cluster):
    cluster = start_cluster(app, settings={"max_active": 200})

    def touch_all():
        counts = []
        for first in range(0, 8_000, 1_000):
            for key in range(first, first + 1_000):
                cluster.feed("bounds.Tally", b'{"op": "quiet"}', key=str(key), wait=False)
            cluster.flush()
            counts.append(active())
        return counts

    def active():
        [region] = cluster.regions.values()
        return sum(len(host.active_keys()) for s in region.shards.values() for host in s.hosts.values())

    assert touch_all() == [200] * 8
    cluster.restart(lose_disks=True)
    assert active() == 0
    assert touch_all() == [200] * 8
    assert [tally.count for _, tally in cluster.list(Tally)] == [2] * 8_000
