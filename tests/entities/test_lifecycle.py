"""Starting, stopping and remembering entities."""

import asyncio
import itertools

import pytest

from streamshard import App, Entity, OperationError, op
from streamshard.engine.entities.states import TRANSITIONS, IllegalTransition, Life, transition

app = App("lamps", shards=1, topics=["farewells"])
events = []
faults = {}


class Hooked(Entity):
    seen: list[int] = []

    def on_start(self):
        events.append(f"start {self.ctx.key}")
        if faults.get("on_start"):
            raise OSError("no power")
        if faults.get("cheat"):
            self.seen.append(-1)
        self._uses = 0

    def on_stop(self):
        events.append(f"stop {self.ctx.key}")
        self.ctx.emit("farewells", self.ctx.key)
        if faults.get("on_stop"):
            raise OSError("stuck")

    @op
    def use(self, number: int = 0) -> int:
        self.seen.append(number)
        self._uses += 1
        return self._uses

    @op
    def rest(self) -> None:
        self.ctx.passivate()
        self.ctx.passivate()

    @op
    async def rest_slowly(self) -> None:
        await asyncio.sleep(1)
        self.ctx.passivate()

    @op
    def remind_and_cancel(self) -> None:
        self.ctx.send(type(self).use(self.ctx.key), delay=0.5, name="soon")

    @op
    async def cancel_and_rest(self) -> None:
        await asyncio.sleep(1)
        self.ctx.cancel_timer("soon")
        self.ctx.passivate()

    @op
    def remove(self) -> None:
        self.ctx.delete()

    @op
    def refuse(self) -> None:
        raise OperationError("no")


class Polling(Hooked):
    async def background(self):
        try:
            for number in itertools.count(100):
                await asyncio.sleep(50)
                if faults.get("background"):
                    raise OSError("line down")
                if faults.get("report"):
                    self.ctx.send(type(self).use(self.ctx.key, number))
        except asyncio.CancelledError:
            await asyncio.sleep(faults.get("linger", 0))
            raise


@app.entity
class Lamp(Hooked): ...


@app.entity
class Poller(Polling): ...


@app.entity(remember=True)
class Beacon(Polling): ...


@pytest.fixture(autouse=True)
def _clean():
    events.clear()
    faults.clear()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(app)


def taken():
    found = events[:]
    events.clear()
    return found


def test_entity_starts_on_its_first_message_or_on_request(cluster):
    cluster.send(Lamp.use("a"))
    cluster.start(Lamp, "b")
    cluster.start(Lamp, "b")
    assert cluster.read(Lamp, "c") is None
    assert taken() == ["start a", "start b"]
    assert [cluster.status(Lamp, key).active for key in "abc"] == [True, True, False]


def test_start_request_gets_the_error_of_on_start(cluster):
    faults["on_start"] = True
    with pytest.raises(OperationError, match="no power"):
        cluster.start(Lamp, "a")
    assert not cluster.status(Lamp, "a").active


def test_idle_entity_is_passivated_and_keeps_its_state(cluster):
    cluster.send(Lamp.use("a", 1))
    cluster.advance(100)
    cluster.send(Lamp.use("a", 2))
    cluster.advance(119)
    assert taken() == ["start a"]
    cluster.advance(3)
    assert (taken(), cluster.emitted("farewells")) == (["stop a"], ["a"])
    assert [region.env.active.count for region in cluster.regions.values()] == [0]
    assert cluster.call(Lamp.use("a", 3)) == 1
    assert cluster.read(Lamp, "a").seen == [1, 2, 3]


def test_entity_that_asks_twice_is_stopped_once(cluster):
    cluster.send(Lamp.rest("a"))
    cluster.advance(1_000)
    assert taken() == ["start a", "stop a"]


def test_messages_that_arrive_while_it_stops_go_to_its_next_incarnation(cluster):
    faults["linger"] = 5
    cluster.send(Poller.use("a", 0))
    cluster.send(Poller.rest("a"))
    for number in (1, 2, 3):
        cluster.send(Poller.use("a", number))
    assert (taken(), cluster.status(Poller, "a").mailbox) == (["start a"], 3)
    assert cluster.call(Poller.use("a", 4)) == 4
    assert (taken(), cluster.read(Poller, "a").seen) == (["stop a", "start a"], [0, 1, 2, 3, 4])
    faults.clear()


def test_least_recently_used_entity_is_evicted(start_cluster):
    cluster = start_cluster(app, settings={"max_active": 3})
    for key in "abcad":
        cluster.send(Lamp.use(key))
    assert taken() == ["start a", "start b", "start c", "start d", "stop b"]
    cluster.send(Lamp.use("b"))
    assert (taken(), cluster.read(Lamp, "b").seen) == (["start b", "stop c"], [0, 0])


def test_active_entity_stays_in_memory_between_batches(cluster):
    assert [cluster.call(Lamp.use("a")) for _ in range(3)] == [1, 2, 3]
    assert taken() == ["start a"]


@pytest.mark.parametrize("how", ["handoff", "crash", "restart"])
def test_remembered_entity_restarts_without_a_message(cluster, how):
    cluster.start(Beacon, "b")
    cluster.send(Poller.use("p"))
    cluster.advance(1_000)
    assert taken() == ["start b", "start p", "stop p"]
    if how == "handoff":
        [first] = cluster.regions
        cluster.add_region()
        cluster.stop_region(first)
    else:
        cluster.restart(crash=how == "crash", lose_disks=True)
    assert taken()[-2:] == (["start b"] if how == "crash" else ["stop b", "start b"])
    faults["report"] = True
    cluster.advance(110)
    assert cluster.read(Beacon, "b").seen == [100, 101]


def test_start_is_stored_with_the_first_effects_or_not_at_all(cluster):
    with pytest.raises(OperationError):
        cluster.call(Beacon.refuse("b"))
    assert taken() == ["start b", "stop b"]
    cluster.restart()
    assert taken() == []


@pytest.mark.parametrize(("batch", "counts"), [(None, [7, 7, 7]), (2, [2, 4, 6])])
def test_remembered_entities_restart_at_once_or_at_a_rate(start_cluster, batch, counts):
    cluster = start_cluster(app, settings={"remember_batch": batch, "remember_interval": 10})
    for key in "abcdefg":
        cluster.start(Beacon, key)
    taken()
    cluster.restart(crash=True)
    for count in counts:
        assert len(events) == count
        cluster.advance(10)
    assert events == [f"start {key}" for key in "abcdefg"]


def test_message_starts_a_remembered_entity_ahead_of_its_turn(start_cluster):
    cluster = start_cluster(app, settings={"remember_batch": 1, "remember_interval": 10})
    for key in "abc":
        cluster.start(Beacon, key)
    taken()
    cluster.restart(crash=True)
    cluster.send(Beacon.use("c"))
    cluster.advance(40)
    assert taken() == ["start a", "start c", "start b"]


@pytest.mark.parametrize("operation", [Beacon.rest, Beacon.remove])
def test_passivating_or_deleting_forgets(cluster, operation):
    cluster.send(Beacon.use("b"))
    cluster.send(operation("b"))
    cluster.restart()
    cluster.advance(100)
    assert taken() == ["start b", "stop b"]


def test_entity_with_messages_waiting_is_not_forgotten(cluster):
    cluster.send(Beacon.rest_slowly("b"))
    cluster.call(Beacon.use("b"))
    cluster.restart(crash=True)
    assert taken() == ["start b", "stop b", "start b", "start b"]


def test_entity_that_stays_remembered_runs_even_if_its_mail_comes_to_nothing(cluster):
    cluster.send(Beacon.remind_and_cancel("b"))
    cluster.call(Beacon.cancel_and_rest("b"))
    assert (taken(), cluster.read(Beacon, "b").seen) == (["start b", "stop b", "start b"], [])


def test_failed_entity_restarts_after_a_backoff_only_if_remembered(cluster, caplog):
    cluster.start(Beacon, "b")
    cluster.start(Poller, "p")
    faults.update(background=True, on_start=True)
    cluster.advance(59)
    assert taken() == ["start b", "start p", "stop b", "stop p"]
    assert "line down" in caplog.text
    cluster.advance(2)
    assert (taken(), cluster.status(Beacon, "b").active) == (["start b"], False)
    faults.clear()
    cluster.advance(1_000)
    assert (taken(), cluster.status(Beacon, "b").active) == (["start b"], True)


def test_message_cuts_the_backoff_short(cluster):
    cluster.start(Beacon, "b")
    faults["background"] = True
    cluster.advance(51)
    faults.clear()
    cluster.send(Beacon.use("b"))
    assert taken() == ["start b", "stop b", "start b"]
    cluster.advance(100)
    assert taken() == []


def test_lifecycle_is_a_table_and_other_transitions_are_errors():
    assert set(TRANSITIONS) == set(Life)
    assert transition(Life.ACTIVE, Life.PASSIVATING) is Life.PASSIVATING
    with pytest.raises(IllegalTransition, match="from passivating to active"):
        transition(Life.PASSIVATING, Life.ACTIVE)
    with pytest.raises(IllegalTransition, match="from stopped to passivating"):
        transition(Life.STOPPED, Life.PASSIVATING)


def test_hook_may_not_change_state(cluster):
    faults["cheat"] = True
    with pytest.raises(OperationError, match=r"Lamp\.on_start changed state"):
        cluster.call(Lamp.use("a"))
    assert cluster.read(Lamp, "a") is None


def test_failed_on_stop_is_a_warning_and_loses_no_state(cluster, caplog):
    faults["on_stop"] = True
    cluster.send(Lamp.use("a", 1), wait=False)
    cluster.send(Lamp.rest("a"))
    assert (cluster.read(Lamp, "a").seen, cluster.emitted("farewells")) == ([1], [])
    assert "failed in on_stop" in caplog.text
