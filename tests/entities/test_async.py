"""Async operations, mailboxes, retries, message ids and redrive."""

import asyncio
import threading
from datetime import timedelta

import pytest

from streamshard import App, Entity, OperationError, Retry, op

app = App("jobs", shards=2, topics=["done"], deduplicate_for=timedelta(hours=1))
tries = []
outside = {}


@app.entity
class Job(Entity):
    log: list[str] = []

    @op
    def note(self, label: str) -> int:
        self.log.append(label)
        self.ctx.emit("done", label)
        return len(self.log)

    @op
    async def fetch(self, label: str, seconds: float = 1, failures: int = 0) -> int:
        count = self.note(label)
        await self.io(seconds)
        return self.fail(failures, count)

    @op(retry=Retry(on=OSError, attempts=4, backoff=10, max_backoff=25))
    def flaky(self, label: str, failures: int) -> int:
        tries.append((self.ctx.message.id, self.ctx.message.attempt, self.ctx.now))
        return self.fail(failures, self.note(label))

    @op
    def fragile(self, label: str) -> int:
        return self.fail(0, self.note(label))

    @op(timeout=5, retry=Retry(attempts=2))
    async def hurried(self, seconds: float) -> None:
        self.note("hurried")
        await self.io(seconds)

    @op(concurrency=2)
    async def polite(self) -> None:
        await self.io(1)

    @op(timeout=5)
    def blocking(self) -> bool:
        self.note("blocking")
        return threading.current_thread() is outside["thread"]

    @op(timeout=5)
    def meet(self) -> None:
        outside["keys"].append(self.ctx.key)
        outside["barrier"].wait(60)

    @op
    async def leak(self) -> None:
        outside["ctx"] = self.ctx

    @op
    async def remove(self) -> None:
        self.ctx.delete()

    async def io(self, seconds):
        tries.append((self.ctx.message.id, self.ctx.message.attempt, self.ctx.now))
        outside["running"] += 1
        outside["most"] = max(outside["most"], outside["running"])
        try:
            await asyncio.sleep(seconds)
        finally:
            outside["running"] -= 1

    def fail(self, failures, result):
        if outside["error"] or self.ctx.message.attempt <= failures:
            raise outside["error"] or OSError("try again")
        return result


@pytest.fixture(autouse=True)
def _clean():
    tries.clear()
    outside.update(running=0, most=0, error=None, thread=threading.current_thread())


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(app)


def seconds_of_tries():
    return [round((time - tries[0][2]).total_seconds()) for _, _, time in tries]


def test_operations_on_one_entity_never_overlap(cluster):
    for label, seconds in (("a", 3), ("b", 1), ("c", 2)):
        cluster.send(Job.fetch("j", label, seconds))
        cluster.send(Job.note("j", label.upper()))
    cluster.advance(10)
    assert (cluster.emitted("done"), outside["most"]) == (list("aAbBcC"), 1)


def test_status_shows_the_mailbox_and_reads_show_committed_state(cluster):
    cluster.send(Job.note("j", "first"))
    cluster.send(Job.fetch("j", "slow", 30))
    cluster.send(Job.note("j", "behind"))
    status = cluster.status(Job, "j")
    assert (status.exists, status.mailbox, status.locked_by) == (True, 2, None)
    assert [message.operation for message in status.messages] == ["fetch", "note"]
    assert cluster.read(Job, "j").log == cluster.emitted("done") == ["first"]
    cluster.advance(31)
    assert cluster.status(Job, "j").mailbox == 0


@pytest.mark.parametrize(
    ("settings", "build", "most"),
    [
        ({}, lambda key: Job.fetch(key, key), 12),
        ({"max_tasks": 3}, lambda key: Job.fetch(key, key), 3),
        ({}, Job.polite, 2),
    ],
)
def test_async_operations_on_different_entities_overlap_up_to_a_cap(start_cluster, settings, build, most):
    cluster = start_cluster(app, settings=settings)
    for number in range(12):
        cluster.send(build(f"j{number}"), wait=False)
    cluster.advance(12 / most + 0.5)
    assert (outside["most"], len(dict(cluster.list(Job)))) == (most, 12)


def test_timeout_fails_an_attempt_and_undoes_it(cluster):
    with pytest.raises(OperationError, match="TimeoutError"):
        cluster.call(Job.hurried("j", 6))
    assert (seconds_of_tries(), outside["running"]) == ([0, 6], 0)
    assert (cluster.read(Job, "j"), cluster.emitted("done")) == (None, [])


@pytest.mark.parametrize("crash", [False, True])
def test_unfinished_operations_run_again_in_order_with_the_same_id(cluster, crash):
    cluster.send(Job.fetch("j", "a", 30))
    cluster.send(Job.note("j", "b"))
    cluster.send(Job.fetch("j", "c", 1))
    cluster.restart(crash=crash, lose_disks=True)
    cluster.send(Job.note("j", "d"))
    cluster.advance(60)
    assert cluster.read(Job, "j").log == cluster.emitted("done") == list("abcd")
    assert (len(tries), tries[0][:2]) == (3, tries[1][:2])


def test_plain_operation_with_a_timeout_runs_on_a_thread(cluster):
    assert cluster.call(Job.blocking("j")) is False
    assert cluster.read(Job, "j").log == ["blocking"]


def test_operation_on_threads_runs_64_at_a_time(start_cluster):
    cluster, counts = start_cluster(app, patience=60), []
    outside.update(keys=[], barrier=threading.Barrier(64, lambda: counts.append(len(outside["keys"]))))
    for number in range(128):
        cluster.send(Job.meet(f"j{number}"), wait=False)
    cluster.flush()
    assert (len(dict(cluster.list(Job))), counts) == (128, [64, 128])


def test_async_operation_deletes_its_entity(cluster):
    cluster.send(Job.note("j", "a"))
    cluster.send(Job.remove("j"))
    assert cluster.read(Job, "j") is None
    assert cluster.call(Job.note("j", "b")) == 1


def test_ctx_is_of_no_use_after_its_operation(cluster):
    cluster.call(Job.leak("j"))
    with pytest.raises(Exception, match="after its operation ended"):
        outside["ctx"].emit("done", "late")
    assert cluster.emitted("done") == []


def test_failed_operation_is_retried_in_order_while_other_keys_go_on(cluster):
    cluster.send(Job.flaky("j", "a", failures=3))
    cluster.send(Job.note("j", "b"))
    assert [cluster.call(Job.note(key, key)) for key in "wxyz"] == [1] * 4
    status = cluster.status(Job, "j")
    assert (status.failures, status.waiting) == (1, "a retry: OSError: try again")
    cluster.advance(15)
    cluster.restart(crash=True, lose_disks=True)
    cluster.advance(100)
    assert (seconds_of_tries(), [attempt for _, attempt, _ in tries]) == ([0, 10, 30, 55], [1, 2, 3, 4])
    assert cluster.emitted("done") == list("wxyzab")


def test_call_waits_through_its_retries(cluster):
    assert cluster.call(Job.flaky("j", "a", failures=1)) == 1


@pytest.mark.parametrize(
    ("call", "error", "count"),
    [
        (Job.flaky("j", "a", 0), OSError("down"), 4),
        (Job.flaky("j", "a", 0), KeyError("not in on="), 1),
        (Job.fetch("j", "a"), KeyError("async is tried five times"), 5),
        (Job.fetch("j", "a"), OperationError("a refusal"), 1),
        (Job.fetch("j", "a"), asyncio.CancelledError("from a library"), 1),
    ],
)
def test_policy_ends_in_a_dead_letter_and_the_mailbox_moves_on(cluster, call, error, count):
    outside["error"] = error
    cluster.send(call)
    cluster.send(Job.note("j", "next"))
    cluster.advance(1_000)
    assert [letter.type_name for letter in cluster.dead_letters()] == [type(error).__name__]
    assert (len(tries), cluster.read(Job, "j").log) == (count, ["next"])


def test_redrive_sends_a_dead_letter_again_once(cluster):
    outside["error"] = OSError("down")
    cluster.send(Job.fragile("j", "with an id"), id="m-1")
    cluster.send(Job.fragile("k", "scheduled"), delay=5)
    cluster.advance(10)
    assert cluster.redrive(key="j") == 1
    assert [letter.key for letter in cluster.dead_letters()] == [b"k", b"j"]
    outside["error"] = None
    assert [cluster.redrive(), cluster.redrive()] == [2, 0]
    cluster.send(Job.fragile("j", "with an id"), id="m-1")
    assert (sorted(cluster.emitted("done")), cluster.dead_letters()) == (["scheduled", "with an id"], [])


def test_repeated_id_gets_the_first_result_until_it_expires(cluster):
    assert cluster.call(Job.note("j", "a"), id="m-1") == 1
    cluster.send(Job.note("j", "b"))
    cluster.restart(crash=True, lose_disks=True)
    cluster.advance(3_500)
    cluster.send(Job.note("j", "again"), id="m-1")
    assert cluster.call(Job.note("j", "again"), id="m-1") == 1
    assert cluster.call(Job.note("other", "ids belong to an entity"), id="m-1") == 1
    cluster.advance(200)
    assert cluster.call(Job.note("j", "c"), id="m-1") == 3


def test_expired_ids_leave_nothing_behind(cluster):
    cluster.send(Job.note("j", "a"), id="m-1")
    cluster.advance(3_601)
    last = {record.key: record.value for record in cluster.records("jobs.engine")}
    assert [value for key, value in last.items() if key.endswith(b"m-1")] == [None]


def test_repeated_call_gets_the_first_error(cluster):
    outside["error"] = OperationError("no")
    for _ in range(2):
        with pytest.raises(OperationError, match="no"):
            cluster.call(Job.fragile("j", "a"), id="m-1")
        outside["error"] = None


def test_repeated_call_joins_a_pending_operation(cluster):
    with pytest.raises(TimeoutError):
        cluster.call(Job.fetch("j", "a", 20), id="m-1", timeout=5)
    assert cluster.call(Job.fetch("j", "a", 20), id="m-1") == 1
    assert len(tries) == 1


def test_repeated_call_joins_a_scheduled_signal(cluster):
    before = cluster.now
    for _ in range(2):
        cluster.send(Job.note("j", "a"), id="m-1", delay=7_200)
    assert cluster.call(Job.note("j", "a"), id="m-1", timeout=10_000) == 1
    assert (cluster.emitted("done"), (cluster.now - before).seconds) == (["a"], 7_200)
