from datetime import timedelta

import pytest

from streamshard import App, DeclarationError, Entity, op
from streamshard.admin.cluster import ClusterView
from streamshard.catalog.topics import own_specs
from streamshard.testing import Cluster

HOUR = timedelta(hours=1)


def build(cron=None, *, failing=(), name="job", **options):
    app = App("books", shards=4, topics=["runs"])

    @app.entity
    class Report(Entity):
        @op
        def write(self) -> None:
            self.ctx.emit("runs", self.ctx.key)

        @op
        def repeat(self, target: str, cron: str, catch_up: bool = False) -> None:
            self.ctx.send(Report.tick(target), cron=cron, tz="Europe/Berlin", catch_up=catch_up, name="t")

        @op
        def tick(self) -> None:
            if (due := self.ctx.message.timestamp).hour in failing:
                raise RuntimeError("a bad night")
            self.ctx.emit("runs", f"{due:%H:%M}")

    def make_call(due):
        if due.hour in failing:
            raise RuntimeError("a bad night")
        return Report.write(f"{due:%H:%M}")

    if cron:
        app.schedule(name, cron, make_call, **options)
    app.Report = Report
    return app


def status(cluster):
    return ClusterView(cluster.kafka.connect("status"), cluster.clock, "books").status()


@pytest.mark.parametrize("target", ["own", "other"])
@pytest.mark.parametrize(("catch_up", "missed"), [(False, ["04:00"]), (True, ["02:00", "03:00", "04:00"])])
def test_a_cron_timer_makes_the_latest_missed_run_or_all(target, catch_up, missed):
    app = build()
    with Cluster(app) as cluster:
        cluster.call(app.Report.repeat("own", target, "0 * * * *", catch_up))
        cluster.advance(1.5 * HOUR)
        cluster.restart(crash=True, lose_disks=True, downtime=3 * HOUR)
        cluster.call(app.Report.repeat("own", target, "0 * * * *", catch_up))
        cluster.advance(HOUR)
        assert cluster.emitted("runs") == ["01:00", *missed, "05:00"]


def test_a_cron_timer_goes_on_after_a_failure_and_a_wrong_one_fails_its_operation():
    app = build(failing=[1])
    with Cluster(app) as cluster:
        cluster.call(app.Report.repeat("own", "own", "0 * * * *"))
        with pytest.raises(Exception, match="bad hour"):
            cluster.call(app.Report.repeat("own", "own", "0 25 * * *"))
        cluster.advance(2.5 * HOUR)
        assert (cluster.emitted("runs"), len(cluster.dead_letters())) == (["02:00"], 1)


def test_each_due_time_runs_once_through_rebalances_and_crashes():
    with Cluster(build("0 * * * *", tz="Europe/Berlin"), regions=3) as cluster:
        for crash in (True, False, True):
            cluster.advance(1.1 * HOUR)
            cluster.stop_region(next(iter(cluster.regions)), crash=crash)
            cluster.add_region()
        assert cluster.emitted("runs") == ["02:00", "03:00", "04:00"]


@pytest.mark.parametrize(("catch_up", "missed"), [(False, ["03:00"]), (True, ["01:00", "02:00", "03:00"])])
def test_a_schedule_after_an_outage(catch_up, missed):
    with Cluster(build("0 * * * *", catch_up=catch_up)) as cluster:
        cluster.restart(downtime=3.5 * HOUR)
        cluster.advance(HOUR)
        assert cluster.emitted("runs") == [*missed, "04:00"]


def test_a_failed_run_is_a_dead_letter_that_can_be_redriven():
    with Cluster(build("0 * * * *", failing=[1])) as cluster:
        cluster.advance(2.5 * HOUR)
        assert [letter.cause for letter in cluster.dead_letters()] == ["a bad night"]
        cluster.restart(app=build("0 * * * *"))
        cluster.redrive()
        assert cluster.emitted("runs") == ["02:00", "01:00"]


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize(("cron", "runs"), [("30 * * * *", ["00:30", "01:30"]), (None, [])])
def test_a_deploy_takes_effect_beside_old_code_and_so_does_its_rollback(cron, runs, which):
    with Cluster(build("0 * * * *"), regions=2) as cluster:
        replaced = sorted(cluster.regions)[which]
        cluster.stop_region(replaced)
        cluster.add_region(replaced, app=build(cron))
        cluster.advance(0.75 * HOUR)
        cluster.advance(1.1 * HOUR)
        assert cluster.emitted("runs") == runs
        cluster.stop_region(replaced)
        cluster.add_region(replaced)
        cluster.advance(0.9 * HOUR)
        assert cluster.emitted("runs") == [*runs, "02:00"]


def test_old_code_that_restarts_does_not_undo_a_deploy():
    with Cluster(build("0 * * * *"), regions=2) as cluster:
        cluster.add_region(app=build("30 * * * *"))
        cluster.stop_region("region-1", crash=True)
        cluster.add_region("region-1")
        cluster.advance(1.2 * HOUR)
        assert cluster.emitted("runs") == ["00:30"]


def test_a_schedule_that_was_removed_during_an_outage_makes_no_run():
    with Cluster(build("0 * * * *")) as cluster:
        cluster.restart(downtime=2 * HOUR, app=build())
        cluster.advance(2 * HOUR)
        assert (cluster.emitted("runs"), status(cluster).schedules) == ([], [])


def test_a_run_that_only_new_code_has_waits_for_that_code():
    with Cluster(build("0 0 1 6 *", name="other"), regions=2) as cluster:
        host = next(name for name, region in cluster.regions.items() if region.report().schedules)
        spare = next(name for name in cluster.regions if name != host)
        cluster.stop_region(spare)
        cluster.add_region(spare, app=build("0 * * * *"))
        cluster.advance(1.5 * HOUR)
        cluster.stop_region(host)
        assert cluster.emitted("runs") == ["01:00"]


def test_status_has_the_last_and_next_run_with_or_without_a_region():
    with Cluster(build("0 * * * *")) as cluster:
        start_ms = cluster.clock.now_ms() // 3_600_000 * 3_600_000
        cluster.advance(1.5 * HOUR)
        [running] = status(cluster).schedules
        cluster.stop_region("region-1")
        assert status(cluster).schedules == [running]
        assert (running.last_ms - start_ms, running.next_ms - start_ms) == (3_600_000, 7_200_000)


def test_schedules_wait_for_the_second_format():
    with Cluster(build("* * * * *"), settings={"max_format": 1}) as cluster:
        cluster.advance(70)
        assert cluster.emitted("runs") == []
        cluster.upgrade()
        cluster.advance(70)
        assert cluster.emitted("runs") == ["00:02"]


def test_middleware_sees_only_the_apps_own_operations():
    app, seen = build("0 * * * *"), []

    @app.middleware
    def note(dispatch):
        seen.append(dispatch.operation)
        return (yield)

    with Cluster(app) as cluster:
        cluster.advance(1.5 * HOUR)
    assert seen == ["write"]


def test_mistakes_are_refused_as_they_are_declared():
    app = build("0 * * * *")
    with pytest.raises(DeclarationError, match="two schedules"):
        app.schedule("job", "0 * * * *", lambda due: None)
    with pytest.raises(DeclarationError, match="takes the due time"):
        app.schedule("other", "0 * * * *", lambda: None)
    with pytest.raises(DeclarationError, match=r"schedule other.*not a time zone"):
        app.schedule("other", "0 * * * *", lambda due: None, tz="Mars/Olympus")


def test_an_app_without_them_has_no_topics_for_schedules_or_limits():
    app = build()
    app.prepare()
    assert [spec.name for spec in own_specs(app) if "._" in spec.name] == []
