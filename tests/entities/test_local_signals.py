"""Signals between the entities of one region skip Kafka, and nobody can tell."""

import pytest

from streamshard import App, Entity, op
from streamshard.testing import Cluster

app = App("relay", shards=4)


@app.entity
class Node(Entity):
    got: list[int] = []
    ids: list[str] = []

    @op
    def take(self, number: int) -> None:
        if number < 0:
            raise ValueError("negative")
        self.got.append(number)
        self.ids.append(self.ctx.message.id)

    @op
    def fan_out(self, to: str, numbers: list[int]) -> None:
        for number in numbers:
            self.ctx.send(Node.take(to, number))

    @op
    def count_down(self, left: int) -> None:
        self.got = [left]
        if left:
            self.ctx.send(Node.count_down(self.ctx.key, left - 1))


@app.source("numbers", start="earliest")
def route(ctx, record):
    ctx.send(Node.take("sink", record.json()))


def handed_over(cluster):
    return sum(region.env.counters["local_signals"] for region in cluster.regions.values())


def test_signals_within_a_region_are_handed_over_in_order():
    with Cluster(app) as cluster:
        cluster.call(Node.fan_out("a", "sink", [0, 1]))
        before = handed_over(cluster)
        cluster.call(Node.fan_out("a", "sink", [2, 3]))
        cluster.feed("numbers", 4)
        assert cluster.read(Node, "sink").got == [0, 1, 2, 3, 4]
        assert handed_over(cluster) - before == 3


def test_signal_has_the_same_id_whichever_way_it_goes():
    ids, counts = [], []
    for regions in (1, 4):
        with Cluster(app, regions=regions) as cluster:
            for sender in "abcdef":
                cluster.call(Node.fan_out(sender, "sink", [1, 1]))
            assert all(id.count("/") == 1 for id in cluster.read(Node, "sink").ids)
            ids.append(cluster.read(Node, "sink").ids[:2])
            counts.append(handed_over(cluster))
    assert ids[0] == ids[1]
    assert len(set(ids[0])) == 2
    assert counts[0] > counts[1]


def test_signal_that_fails_is_a_dead_letter_that_holds_it():
    with Cluster(app) as cluster:
        cluster.call(Node.fan_out("a", "sink", [0]))
        cluster.call(Node.fan_out("a", "sink", [1, -1, 2]))
        assert cluster.read(Node, "sink").got == [0, 1, 2]
        (letter,) = cluster.dead_letters()
        assert (letter.key, letter.cause) == (b"sink", "negative")


@pytest.mark.parametrize("settings", [{}, {"max_format": 1}])
def test_long_chain_goes_on_through_kafka(settings):
    with Cluster(app, settings=settings) as cluster:
        cluster.send(Node.count_down("a", 100))
        assert cluster.read(Node, "a").got == [0]
        assert handed_over(cluster) < (1 if settings else 100)
