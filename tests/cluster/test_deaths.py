"""Code that ends its process is found, wherever it is. A kill from outside convicts nobody."""

import contextlib
import time

import pytest

from streamshard import Client
from streamshard.engine.crash_watch import Evidence, Watch
from streamshard.engine.work import WorkQueue
from streamshard.testing.kafka import Crashed
from streamshard.wire.stored import Probation
from tests.support import culprits
from tests.support.regions import Regions, committed
from tests.support.stage import Stage
from tests.support.waiting import wait_for


class Scene:
    """One region in memory, which starts again with an empty disk whenever it has died."""

    def __init__(self):
        app, self.Job, self.Daemon, self.flow = culprits.build("app", self._end)
        self.stage = Stage(app)
        self.client = self.stage.client
        self.deaths, self.has_last_words = 0, True
        self.stage.share(actor := self.stage.start("a"))
        self.actor = actor

    def run(self, duration_s):
        for _ in range(round(duration_s * 4)):
            self.stage.advance(0.25, step_s=0.25)
            if self.actor.connection.crashed:
                self.actor = self.stage.start("a")

    def kill(self):
        self.actor.connection.crash()

    def letters(self):
        return [record.key() for record in committed(self.stage.connection, "app.dead-letters")]

    def _end(self, how):
        if how == "quietly":
            self.stage.clock.advance(0.05)
            self.actor.region.crash_recorder.sample()
        elif self.has_last_words:
            self.actor.region.crash_recorder.note_fatal()
        self.deaths += 1
        self.kill()
        raise Crashed


@pytest.fixture(params=["with last words", "silently"])
def scene(request):
    scene = Scene()
    scene.has_last_words = request.param != "silently"
    with contextlib.closing(scene.stage):
        yield scene


@pytest.mark.parametrize("operation", ["plain", "awaiting"])
def test_operation_that_kills_is_the_only_dead_letter_among_many(scene, operation):
    for number in range(300):
        scene.client.send(scene.Job.wait(f"k{number % 50}", 0.3), wait=False)
        if number == 170:
            scene.client.send(getattr(scene.Job, operation)("culprit", "exit"), wait=False)
    scene.run(10)
    assert scene.letters() == [b"culprit"]
    assert scene.deaths <= (3 if scene.has_last_words else 6)
    assert sum(job.done for _, job in scene.client.list(scene.Job)) == 300


@pytest.mark.parametrize("hook", ["on_start", "on_stop", "background"])
def test_hook_that_kills_stops_only_its_own_entity(scene, hook):
    for key in ("culprit", "beside"):
        scene.client.send(scene.Daemon.arm(key, hook if key == "culprit" else ""))
    scene.run(1)
    scene.client.send(scene.Daemon.rest("culprit")) if hook == "on_stop" else scene.kill()
    scene.run(60)
    deaths = scene.deaths
    scene.run(60)
    assert 2 <= deaths == scene.deaths <= 6
    scene.client.call(scene.Job.finish("after"))
    scene.client.call(scene.Daemon.arm("beside", ""))
    assert scene.letters() == []


def test_source_record_that_kills_becomes_a_dead_letter(scene):
    producer = scene.stage.connection.producer()
    for key, value in [(b"1", b"fine"), (b"2", b"poison"), (b"3", b"fine")]:
        producer.write(("app-in", value, key, 0, None))
    scene.run(10)
    assert (scene.letters(), scene.client.read(scene.Job, "fed").done) == ([b"2"], 2)


@pytest.mark.parametrize("where", ["step", "code"])
def test_workflow_that_kills_fails_alone(scene, where):
    scene.client.send(scene.flow("culprit", where), wait=False)
    scene.client.send(scene.flow("beside", ""), wait=False)
    scene.run(15)
    scene.client.result(scene.flow, "beside")
    with pytest.raises(Exception, match="crashed, hung or exhausted"):
        scene.client.result(scene.flow, "culprit")


@pytest.mark.parametrize("scene", ["silently"], indirect=True)
def test_kills_from_outside_neither_convict_nor_slow_operations_that_await(scene):
    for number in range(400):
        scene.client.send(scene.Job.wait(f"k{number % 20}", 1), wait=False)
    scene.client.send(scene.Job.wait("long", 25), wait=False)
    for _ in range(15):
        scene.run(0.75)
        assert scene.actor.region.report().tasks == 21
        scene.kill()
        scene.run(0.25)
    scene.run(27)
    assert (sum(job.done for _, job in scene.client.list(scene.Job)), scene.letters()) == (401, [])
    assert scene.actor.region.shards[0].queue.watch is None


@pytest.mark.parametrize("scene", ["silently"], indirect=True)
def test_operation_that_is_quiet_at_each_death_holds_back_only_its_key_until_it_is_convicted(scene):
    for call in (scene.Job.plain("a", "quietly"), scene.Job.finish("a"), scene.Job.finish("b")):
        scene.client.send(call, wait=False)
    scene.run(3)
    assert (dict(scene.client.list(scene.Job)), scene.letters()) == ({"b": scene.Job(done=1)}, [])
    scene.run(260)
    assert (scene.deaths, scene.letters(), scene.client.read(scene.Job, "a").done) == (13, [b"a"], 1)


def test_probation_of_the_first_release_opens_and_counts_for_nothing():
    stored = Probation(level=2, running="app.Job:0:7", suspect="app.Job:0:7", strikes=1, left=20)
    watch = Watch.resume(None, 0, 1, stored, {}, 0, WorkQueue())
    slow, other, found = watch.suspect("slow"), watch.suspect("other"), []
    for _ in range(5):
        watch = Watch.resume(None, 0, 1, watch.stored, {slow.name: Evidence.QUIET}, 0, WorkQueue())
        found.append((watch.is_postponed(slow), watch.is_at_fault(slow), watch.is_postponed(other)))
    assert found == [(False, False, False)] * 2 + [(True, False, False)] * 3


@pytest.fixture
def real(broker, app_name, tmp_path):
    app, job, _, _ = culprits.build(app_name)
    env, settings = {"CULPRITS_APP": app_name}, {"session_timeout": 100}
    regions = Regions("tests.support.culprits:app", broker.address, tmp_path, env=env, settings=settings)
    with regions, Client(app, broker.address) as client:
        regions.letters = lambda: [r.key() for r in committed(regions.kafka, f"{app_name}.dead-letters")]
        yield regions, client, job


@pytest.mark.parametrize(
    ("operation", "how", "most_deaths"),
    [
        ("plain", "segfault", 3),
        ("awaiting", "exit", 3),
        ("threaded", "kill", 3),
        ("plain", "memory", 4),
        ("plain", "silently", 6),
    ],
)
def test_real_culprit_is_convicted(real, operation, how, most_deaths):
    regions, client, job = real
    for call in (job.finish("a"), getattr(job, operation)("a", how), job.finish("a"), job.wait("b", 0.5)):
        client.send(call)
    assert 3 in (regions.start("--until-idle", state="a").wait() for _ in range(most_deaths + 1))
    assert (regions.letters(), dict(client.list(job))["a"].done) == ([b"a"], 2)


def test_real_kills_during_a_slow_plain_operation_convict_nobody(real, tmp_path):
    regions, client, job = real
    (mark := tmp_path / "mark").touch()
    client.send(job.slow("a", str(mark)))
    for life in range(1, 6):
        region = regions.start(state="a")
        wait_for(lambda life=life: mark.stat().st_size >= life, 120)
        time.sleep(0.3)
        region.kill()
    assert regions.start("--until-idle", state="a").wait() == 0
    assert dict(client.list(job))["a"].done == 1
