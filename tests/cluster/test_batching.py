"""How long a batch grows: not at all without a backlog, and less when someone waits for it."""

import pytest

from streamshard import Call
from streamshard.wire.options import Options
from tests.support.counting import add

TURN_S = 0.03


@pytest.fixture
def region(stage, monkeypatch):
    monkeypatch.setattr("streamshard.region.process.region._POLL_RECORDS", 10)
    monkeypatch.setattr("streamshard.region.process.scheduler._SLICE", 6)
    stage.share(actor := stage.start("a"))
    stage.client.call(add("k", 0))
    stage.settle()
    return actor


def send_backlog(stage):
    for number in range(200):
        stage.client.send(add("k", number), wait=False)


def first_commit_s(stage, actor):
    before = actor.count("commits")
    for turns in range(1, 100):
        stage.clock.advance(TURN_S)
        stage.turn(actor)
        if actor.count("commits") > before:
            return turns * TURN_S
    raise AssertionError("It never committed.")


def test_lone_message_commits_at_once(stage, region):
    stage.client.send(add("k", 1), wait=False)
    assert first_commit_s(stage, region) <= 2 * TURN_S


def test_batch_grows_under_a_backlog_also_through_turns_that_fetch_nothing(stage, region):
    send_backlog(stage)
    assert 0.4 < first_commit_s(stage, region) < 0.6


@pytest.mark.parametrize("waiter", ["caller", "task"])
def test_batch_that_is_waited_for_grows_less(stage, region, waiter):
    if waiter == "task":
        stage.client.send(Call.named("Counter", "slow", "k", {"number": 1, "seconds": 0}), wait=False)
    else:
        record = stage.client.core.record("Counter", "k", add("k", 1).encode(), Options(reply=(0, b"token")))
        stage.connection.producer().write(record)
    send_backlog(stage)
    assert first_commit_s(stage, region) < 0.2
