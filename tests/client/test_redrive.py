"""A redrive that is interrupted, overtaken or given what it cannot send."""

import pytest

from streamshard import App, Entity, StreamshardError, Unavailable, op
from streamshard.admin.dead_letters import DeadLetters
from streamshard.testing import Cluster

app = App("mail", shards=2)
LETTERS = 1_100
"""More than one transaction takes."""


@app.entity
class Box(Entity):
    is_open: bool = False
    received: list[int] = []

    @op
    def open(self) -> None:
        self.is_open = True

    @op
    def put(self, number: int) -> None:
        if not self.is_open:
            raise RuntimeError("shut")
        self.received.append(number)


@pytest.fixture
def cluster():
    with Cluster(app) as opened:
        for number in range(LETTERS):
            opened.send(Box.put("box", number), wait=False)
        opened.call(Box.open("box"))
        yield opened


def redrive(cluster):
    return DeadLetters(cluster.kafka.connect("redrive"), cluster.clock, cluster.core.catalog).redrive()


def test_redrive_that_is_overtaken_stops_and_no_letter_is_sent_twice(cluster):
    first = redrive(cluster)
    next(first)
    assert 0 < cluster.redrive() < LETTERS
    with pytest.raises(StreamshardError, match="another run on the dead letters took over"):
        list(first)
    assert cluster.read(Box, "box").received == list(range(LETTERS))


@pytest.mark.parametrize("when", ["before", "after"])
def test_redrive_that_loses_kafka_around_a_commit_is_finished_by_the_next(cluster, when):
    def cut(connection, call, phase):
        if (connection.name, call, phase) == ("redrive", "transactor.commit", when):
            raise Unavailable("The connection broke.")

    cluster.kafka.on_call = cut
    with pytest.raises(StreamshardError, match="Run it again"):
        list(redrive(cluster))
    cluster.redrive()
    assert cluster.read(Box, "box").received == list(range(LETTERS))


def test_letter_with_no_key_is_skipped_with_the_reason_and_stays():
    with Cluster(app) as cluster:
        cluster.feed("mail.Box", {"op": "open"}, partition=0)
        (outcome,) = redrive(cluster)
        assert "no usable key" in outcome.obstacle
        assert len(cluster.dead_letters()) == 1
