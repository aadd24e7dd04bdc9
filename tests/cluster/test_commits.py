"""Commits that abort, or whose outcome is unknown, on the in-memory Kafka."""

import threading
from concurrent.futures import Future

import pytest

from streamshard.kafka.protocol import MustAbort, TransactorLost
from streamshard.region.world import InlineRunner, finish
from tests.support.counting import Load, add
from tests.support.regions import assert_exact

STEPS = ["begin", "write", "write_tracked", "send_offsets", "commit"]


def fail(stage, error, step, when="before", times=1):
    """Returns the failures that are still to come."""
    left = [error] * times

    def hook(connection, operation, phase):
        if left and (connection.name, operation, phase) == ("a", f"transactor.{step}", when):
            raise left.pop()("It was made to fail.")

    stage.kafka.on_call = hook
    return left


def start(stage):
    stage.share(a := stage.start("a"))
    load = Load(stage.client)
    load.send()
    stage.settle()
    return a, load


def assert_goes_on(stage, load):
    load.send()
    stage.until(lambda: sum(map(len, stage.outputs().values())) >= load.sent.total())
    stage.advance(2, step_s=0.5)
    assert_exact(stage.outputs(), load.expected)
    assert {key: stage.client.read("Counter", key)["total"] for key in load.keys} == load.sent


@pytest.mark.parametrize("step", STEPS[1:])
def test_aborted_batch_is_sent_again_and_its_shards_do_not_restart(stage, step):
    a, load = start(stage)
    shards, left = a.region.shards, fail(stage, MustAbort, step, times=3)
    load.send()
    assert_goes_on(stage, load)
    assert (left, a.count("aborts"), a.region.shards) == ([], 3, shards)


def test_batch_that_keeps_aborting_is_dropped_and_its_work_done_again(stage, caplog):
    a, load = start(stage)
    left = fail(stage, MustAbort, "commit", times=20)
    load.send()
    assert_goes_on(stage, load)
    assert (left, a.count("restores")) == ([], 8)
    assert "It was made to fail." in caplog.text


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", STEPS)
def test_commit_of_unknown_outcome_takes_effect_once(stage, step, when):
    a, load = start(stage)
    left = fail(stage, TransactorLost, step, when)
    load.send()
    assert stage.client.call(add("caller", 1)) == 1
    load.sent["caller"] = 1
    load.keys.append("caller")
    assert_goes_on(stage, load)
    assert (left, a.count("unknown_commits")) == ([], 1)


@pytest.mark.parametrize(
    ("error", "when", "times"),
    [
        (MustAbort, "before", 2),
        (MustAbort, "before", 50),
        (TransactorLost, "before", 1),
        (TransactorLost, "after", 1),
    ],
)
@pytest.mark.parametrize("cause", ["stop", "join"])
def test_handoff_whose_last_commit_fails_loses_and_repeats_nothing(stage, cause, error, when, times):
    a, load = start(stage)
    left = fail(stage, error, "commit", when, times)
    load.send()
    stage.turn(a)
    if cause == "stop":
        stage.stop(a)
    b = stage.start("b")
    stage.share(*([b] if cause == "stop" else [a, b]))
    assert len(left) < times
    assert_goes_on(stage, load)


class StuckRunner(InlineRunner):
    """Its commit lane never gets past the job that it has."""

    def submit(self, lane, job):
        return Future() if lane == "commit" else super().submit(lane, job)


def test_commit_that_never_returns_is_given_up(stage, caplog):
    a, load = start(stage)
    a.region.world.runner = StuckRunner()
    load.send()
    stage.advance(115, step_s=5)
    assert a.count("unknown_commits") == 0
    assert_goes_on(stage, load)
    assert "did not answer within 120 s" in caplog.text


class HangingRunner(InlineRunner):
    """Its commit lane is a thread, which hangs as it sends offsets."""

    def __init__(self):
        self.is_hanging, self.may_end = threading.Event(), threading.Event()

    def submit(self, lane, job):
        if lane != "commit":
            return super().submit(lane, job)
        future = Future()
        self.thread = threading.Thread(target=finish, args=(job, future), daemon=True)
        self.thread.start()
        assert self.is_hanging.wait(60)
        return future

    def hook(self, connection, operation, phase):
        if operation == "transactor.send_offsets" and not self.is_hanging.is_set():
            self.is_hanging.set()
            self.may_end.wait(300)
            raise TransactorLost("It came back too late.")


def test_offsets_that_are_never_sent_are_given_up_after_one_transaction_timeout(stage, caplog):
    a, load = start(stage)
    runner = a.region.world.runner = HangingRunner()
    stage.kafka.on_call = runner.hook
    load.send()
    stage.advance(25, step_s=5)
    assert (runner.is_hanging.is_set(), a.count("unknown_commits")) == (True, 0)
    stage.advance(15, step_s=5)
    assert "did not answer within 30 s" in caplog.text
    runner.may_end.set()
    runner.thread.join(60)
    assert_goes_on(stage, load)


def test_region_whose_transactor_was_fenced_by_mistake_goes_on(stage):
    a, load = start(stage)
    stage.connection.transactor(a.region.env.topics.transactional_id("a"), 10).close()
    assert_goes_on(stage, load)
    assert a.count("unknown_commits") == 1
