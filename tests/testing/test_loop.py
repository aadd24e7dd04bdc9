"""The event loop on virtual time."""

import asyncio
import threading
from contextlib import closing

import pytest

from streamshard import Unavailable
from streamshard.testing.clock import VirtualClock
from streamshard.testing.loop import VirtualLoop


@pytest.fixture
def clock():
    return VirtualClock()


@pytest.fixture
def loop(clock):
    with closing(VirtualLoop(clock, patience_s=60)) as loop:
        yield loop


def test_it_runs_only_when_stepped_and_only_what_is_due(clock, loop):
    seen = []

    def schedule():
        running = asyncio.get_running_loop()
        running.call_later(1, seen.append, "cancelled").cancel()
        running.call_later(5, seen.append, "due")

    loop.call(schedule)
    assert loop.next_deadline_s is None
    assert (loop.run_ready(), loop.run_ready(), loop.next_deadline_s, seen) == (True, False, 5, [])
    clock.advance(5)
    assert (loop.run_ready(), loop.next_deadline_s, seen) == (True, None, ["due"])


def test_short_sleep_still_ends_after_a_century(clock, loop):
    clock.advance(100 * 365 * 86_400)
    assert loop.run(asyncio.sleep(0.001, "woke")) == "woke"


def test_results_of_threads_come_in_the_order_of_their_starts(loop):
    order, second_ended = [], threading.Event()

    async def work(name, function):
        await asyncio.to_thread(function)
        order.append(name)

    async def main():
        await asyncio.gather(work("first", second_ended.wait), work("second", second_ended.set))

    loop.run(main())
    assert order == ["first", "second"]


def test_coroutine_that_can_never_end_is_an_error(loop):
    with pytest.raises(Unavailable, match="does not come"):
        loop.run(asyncio.Event().wait())


def test_closing_cancels_tasks(clock, loop):
    tasks = []
    loop.call(lambda: tasks.append(asyncio.create_task(asyncio.sleep(10))))
    loop.close()
    assert (tasks[0].cancelled(), clock.monotonic_s()) == (True, 0)
