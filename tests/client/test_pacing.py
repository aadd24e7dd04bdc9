"""Calls gather only while Kafka is slow and others are out, and no message overtakes one that gathers."""

import asyncio
from types import SimpleNamespace

import pytest

from streamshard.client.dispatcher import Dispatcher
from streamshard.client.pacing import Pacer
from streamshard.client.tracker import Request


def taught(pacer, confirmation_s, reply_s):
    for _ in range(100):
        pacer.confirmed(confirmation_s)
        pacer.answered(reply_s)
    return pacer


@pytest.mark.parametrize(
    ("confirmation_s", "reply_s", "wait_s"),
    [(0.001, 0.01, 0), (0.002, 30, 0), (0.02, 0.045, 0), (0.05, 0.3, 0.1), (0.01, 30, 0.04), (9, 30, 0.2)],
    ids=["quick", "slow operations", "distant broker", "slow commits", "both", "bounded"],
)
def test_wait_follows_how_slow_kafka_is(confirmation_s, reply_s, wait_s):
    pacer = taught(Pacer(), confirmation_s, reply_s)
    pacer.sent(50)
    assert pacer.wait_s(50) == pytest.approx(wait_s)
    assert pacer.wait_s(51) == 0


class Rig:
    """A dispatcher on a loop whose time moves only by hand. Nothing is confirmed or answered by itself."""

    def __init__(self, loop):
        self.now_s, self.written, self.loop = 100.0, {}, loop
        loop.time = lambda: self.now_s
        producer = SimpleNamespace(write=lambda record, done: self.written.update({record[1]: done}))
        link = SimpleNamespace(producer=producer, settings=SimpleNamespace(kafka={}))
        self.dispatcher = Dispatcher(link, loop)

    def submit(self, name, *, is_call=True, timeout_s=30):
        record, waiter = ("topic", name, b"key", 0, None), self.loop.create_future()
        request = Request(record, name if is_call else None, waiter, timeout_s, self.now_s + timeout_s)
        self.dispatcher.submit(request)
        return request

    def advance(self, duration_s=0):
        self.now_s += duration_s
        self.loop.run_until_complete(asyncio.sleep(0))
        return list(self.written)


@pytest.fixture
def slow():
    """Kafka has taken 0.1 s to confirm, and 0.3 s to answer, for a while."""
    rig = Rig(asyncio.new_event_loop())
    for _ in range(50):
        request = rig.submit(b"earlier")
        assert rig.advance() == [b"earlier"], "A lone call waited."
        rig.advance(0.1)
        rig.written.pop(b"earlier")(None)
        rig.advance(0.2)
        rig.dispatcher.tracker.settle(request, b"")
        rig.advance()
    rig.submit(b"out")
    rig.advance()
    yield rig
    rig.loop.close()


def test_calls_gather_for_a_third_of_an_answers_time(slow):
    slow.submit(b"a")
    slow.submit(b"b")
    assert slow.advance(0.09) == [b"out"]
    assert slow.advance(0.02) == [b"out", b"a", b"b"]


@pytest.mark.parametrize("how", [{"is_call": False}, {"timeout_s": 0.5}], ids=["signal", "short timeout"])
def test_what_cannot_wait_takes_gathered_calls_along(slow, how):
    slow.submit(b"a")
    slow.submit(b"b", **how)
    assert slow.advance() == [b"out", b"a", b"b"]


def test_unwaited_signal_follows_gathered_calls(slow):
    slow.submit(b"a")
    slow.dispatcher.post(("topic", b"b", b"key", 0, None))
    assert list(slow.written) == [b"out", b"a", b"b"]


def test_many_calls_leave_at_once(slow):
    for number in range(200):
        slow.submit(b"%d" % number)
    assert len(slow.advance()) == 201
