"""Scheduled signals, named timers and `ttl`."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from streamshard import App, Entity, op

app = App("clocks", shards=2)
DAY = 86_400


@app.entity
class Alarm(Entity):
    rings: list[tuple[str, datetime]] = []

    @op
    def ring(self, label: str) -> None:
        if label == "broken":
            raise ValueError(label)
        self.rings.append((label, self.ctx.now))

    @op
    def set(
        self,
        label: str,
        delay: float | None = None,
        every: float | None = None,
        name: str | None = None,
        to: str | None = None,
    ) -> None:
        self.ctx.send(Alarm.ring(to or self.ctx.key, label), delay=delay, every=every, name=name)

    @op
    def cancel(self, name: str) -> None:
        self.ctx.cancel_timer(name)

    @op
    async def nap(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    @op
    def remove(self) -> None:
        self.ctx.delete()


@app.entity(ttl=100)
class Session(Entity):
    user: str = ""

    @op
    def log_in(self, user: str) -> None:
        self.user = user


@pytest.fixture
def cluster(start_cluster):
    cluster = start_cluster(app)
    cluster.zero = cluster.now
    return cluster


def rings(cluster, key="a"):
    """Each label, with the second at which it rang."""
    alarm = cluster.read(Alarm, key) or Alarm()
    return [(label, int((time - cluster.zero).total_seconds())) for label, time in alarm.rings]


def pending_timers(cluster):
    return sum(s.store.counts["$timers"] for r in cluster.regions.values() for s in r.shards.values())


def test_scheduled_signal_comes_once_never_early_and_out_of_order(cluster):
    cluster.send(Alarm.ring("a", "decade"), at=cluster.now + timedelta(days=3650))
    cluster.send(Alarm.set("a", "month", delay=30 * DAY))
    cluster.send(Alarm.ring("a", "past"), at=datetime(2001, 1, 1, tzinfo=UTC))
    cluster.advance(30 * DAY - 0.1)
    assert rings(cluster) == [("past", 0)]
    cluster.advance(4000 * DAY)
    assert rings(cluster) == [("past", 0), ("month", 30 * DAY), ("decade", 3650 * DAY)]
    assert pending_timers(cluster) == 0


@pytest.mark.parametrize("crash", [False, True])
def test_timers_that_fell_due_in_an_outage_fire_once_in_their_order(cluster, crash):
    for delay in (30, 10, 20):
        cluster.send(Alarm.ring("a", str(delay)), delay=delay)
    cluster.restart(crash=crash, lose_disks=True, downtime=DAY)
    cluster.advance(1)
    cluster.restart(crash=crash)
    assert [label for label, _ in rings(cluster)] == ["10", "20", "30"]


def test_clock_that_is_set_back_fires_nothing_twice_or_early(cluster):
    cluster.send(Alarm.ring("a", "first"), delay=10)
    cluster.send(Alarm.ring("a", "second"), delay=20)
    cluster.advance(15)
    cluster.clock.jump(-15_000)
    cluster.advance(19)
    assert rings(cluster) == [("first", 10)]
    cluster.advance(2)
    assert rings(cluster) == [("first", 10), ("second", 20)]


def test_header_takes_rfc_3339(cluster):
    at = (cluster.now + timedelta(seconds=5)).isoformat()
    cluster.feed(
        "clocks.Alarm", {"op": "ring", "args": {"label": "x"}}, key="a", headers={"streamshard.at": at}
    )
    cluster.advance(9)
    assert rings(cluster) == [("x", 5)]


def test_more_timers_than_memory_holds_fire_once_and_in_order(cluster):
    count = 4_500
    for index in range(count):
        due = index * 7919 % count
        cluster.send(Alarm.ring(f"k{due % 300}", str(due)), delay=100 + due // 300, wait=False)
    cluster.advance(107)
    cluster.restart(crash=True)
    cluster.advance(100)
    rung = {key: [int(label) for label, _ in alarm.rings] for key, alarm in cluster.list(Alarm)}
    assert rung == {f"k{n}": list(range(n, count, 300)) for n in range(300)}


def test_named_timer_is_replaced_or_cancelled(cluster):
    cluster.send(Alarm.set("a", "old", delay=10, name="wake"))
    cluster.send(Alarm.set("a", "new", delay=20, name="wake"))
    cluster.send(Alarm.set("a", "never", delay=5, name="other"))
    cluster.send(Alarm.cancel("a", "other"))
    cluster.send(Alarm.cancel("a", "unknown"))
    assert [timer.name for timer in cluster.status(Alarm, "a").timers] == ["wake"]
    cluster.advance(DAY)
    assert (rings(cluster), pending_timers(cluster)) == ([("new", 20)], 0)


def test_names_belong_to_the_sender(cluster):
    cluster.send(Alarm.set("b", "from b", delay=10, name="wake", to="a"))
    cluster.send(Alarm.set("c", "from c", delay=20, name="wake", to="a"))
    cluster.send(Alarm.cancel("a", "wake"))
    cluster.advance(DAY)
    assert rings(cluster) == [("from b", 10), ("from c", 20)]


def test_timer_repeats_and_missed_repeats_fire_once(cluster):
    cluster.send(Alarm.set("a", "tick", delay=5, every=100))
    cluster.advance(210)
    cluster.restart(lose_disks=True, downtime=1_040)
    cluster.advance(100)
    cluster.send(Alarm.cancel("a", "ring"))
    cluster.advance(DAY)
    first, second, third, late, last = [second for _, second in rings(cluster)]
    assert (first, second, third, last) == (5, 105, 205, 1_305)
    assert 1_250 <= late < 1_305


def test_repeats_do_not_pile_up_behind_a_busy_entity(cluster):
    cluster.send(Alarm.set("a", "tick", every=10))
    cluster.send(Alarm.nap("a", 45))
    cluster.advance(55)
    assert rings(cluster) == [("tick", 45), ("tick", 50)]


def test_repeat_that_fails_is_a_dead_letter_and_the_timer_goes_on(cluster):
    cluster.send(Alarm.set("a", "broken", every=10))
    cluster.advance(25)
    assert [letter.cause for letter in cluster.dead_letters()] == ["broken"] * 2


def test_backlog_does_not_look_like_silence(cluster):
    cluster.send(Alarm.set("a", "silent", delay=60, name="watchdog"))
    [name] = cluster.regions
    cluster.stop_region(name)
    for _ in range(6_000):
        cluster.feed("clocks.Alarm", b'{"op": "cancel", "args": {"name": "x"}}', key="a", wait=False)
    cluster.send(Alarm.set("a", "silent", delay=60, name="watchdog"))
    cluster.advance(100)
    cluster.add_region(name)
    cluster.advance(30)
    assert rings(cluster) == []
    cluster.advance(60)
    assert [label for label, _ in rings(cluster)] == ["silent"]


def test_earlier_message_in_the_mailbox_still_cancels_a_due_timer(cluster):
    cluster.send(Alarm.set("a", "silent", delay=10, name="watchdog"))
    cluster.send(Alarm.nap("a", 30))
    cluster.send(Alarm.cancel("a", "watchdog"))
    cluster.advance(DAY)
    assert rings(cluster) == []


def test_delete_cancels_named_timers_and_leaves_scheduled_signals(cluster):
    cluster.send(Alarm.set("a", "named", every=10))
    cluster.send(Alarm.set("a", "plain", delay=20))
    cluster.send(Alarm.remove("a"))
    cluster.advance(100)
    assert rings(cluster) == [("plain", 20)]


def test_ttl_counts_from_the_last_change_through_a_restart(cluster):
    cluster.send(Session.log_in("s", "ann"))
    cluster.advance(60)
    cluster.send(Session.log_in("s", "bob"))
    cluster.advance(60)
    cluster.send(Session.log_in("s", "bob"))
    cluster.restart(lose_disks=True)
    assert cluster.read(Session, "s") == Session(user="bob")
    cluster.advance(41)
    assert (cluster.read(Session, "s"), pending_timers(cluster)) == (None, 0)
