"""Tables: loaded before anything runs, kept on disk, and following their topics."""

import logging
from dataclasses import dataclass
from datetime import timedelta

import pytest

from streamshard import App, Context, Entity, InvalidValue, StreamshardError, op, step
from streamshard.kafka import TopicSpec
from streamshard.store.protocol import TABLES
from streamshard.testing import Cluster

PARSED = []


@dataclass
class Airline:
    name: str
    hubs: list[str]


@dataclass
class Counted:
    name: str

    def __post_init__(self):
        PARSED.append(self.name)


def looking_up(value_type=Airline):
    app = App("lookup", shards=2, topics=["out"])
    airlines = app.table("airlines", value_type)

    @app.source("flights", start="earliest")
    def route(ctx, carrier: str):
        ctx.emit("out", airlines.get(carrier))

    @app.entity
    class Desk(Entity):
        @op
        def ask(self) -> str | None:
            if (airline := airlines.get(self.ctx.key)) is None:
                return None
            name, airline.name = airline.name, "changed by an operation"
            return name

    return app, airlines, Desk


def put(cluster, code, name, **more):
    cluster.feed("airlines", name and {"name": name, "hubs": []}, key=code, **more)


def test_a_table_is_loaded_before_a_source_runs_and_then_follows_its_topic():
    app, _, desk = looking_up()
    with Cluster(app, regions=2) as cluster:
        cluster.stop_region("region-1")
        cluster.stop_region("region-2")
        cluster.feed("flights", "c5999")
        for number in range(6000):
            put(cluster, f"c{number}", f"Air {number}", partition=0, wait=False)
        cluster.add_region()
        assert cluster.emitted("out") == [{"name": "Air 5999", "hubs": []}]
        assert [cluster.call(desk.ask("c1")) for _ in range(2)] == ["Air 1", "Air 1"]
        put(cluster, "c1", "Renamed", partition=0)
        assert cluster.call(desk.ask("c1")) == "Renamed"
        put(cluster, "c1", None, partition=0)
        assert cluster.call(desk.ask("c1")) is None


def test_a_restart_reads_only_what_is_new_and_a_bad_record_is_reported_once(caplog):
    app, _, desk = looking_up(Counted)
    with caplog.at_level(logging.WARNING), Cluster(app) as cluster:
        put(cluster, "AA", "American")
        cluster.feed("airlines", {"name": 5}, key="AA")
        cluster.feed("airlines", {"name": "No key"})
        PARSED.clear()
        cluster.restart()
        assert PARSED == []
        assert cluster.call(desk.ask("AA")) == "American"
    assert caplog.text.count("The table airlines skips") == 2


@pytest.mark.parametrize("change", ["type", "topic", "long absence"])
def test_a_copy_that_may_be_wrong_is_loaded_again(change):
    app, _, desk = looking_up()
    with Cluster(app) as cluster:
        put(cluster, "AA", "American")
        stored = cluster.disks["region-1"].contents[TABLES]
        cluster.stop_region("region-1")
        stored[b"airlines\0ZZ"] = stored[b"airlines\0AA"]
        if change == "topic":
            admin = cluster.kafka.connect("other team").admin
            admin.delete(["airlines"])
            admin.create([TopicSpec("airlines", 2)])
        put(cluster, "AA", "American")
        cluster.advance(timedelta(days=change == "long absence"))
        cluster.add_region("region-1", app=looking_up(Counted)[0] if change == "type" else None)
        assert [cluster.call(desk.ask(code)) for code in ("AA", "ZZ")] == ["American", None]


def test_a_step_reads_a_table_and_a_workflow_may_not():
    app, airlines, _ = looking_up()

    @step
    def name_of(code: str) -> str:
        return airlines.get(code).name

    @app.workflow
    async def book(ctx: Context) -> list[str]:
        try:
            airlines.get("AA")
        except StreamshardError as error:
            return [await ctx.run(name_of, "AA"), str(error)]

    with Cluster(app) as cluster:
        put(cluster, "AA", "American")
        name, refusal = cluster.call(book("w"))
        assert (name, refusal.endswith("Read it in a step.")) == ("American", True)
    with pytest.raises(InvalidValue, match="text or bytes"):
        airlines.get(5)
    with pytest.raises(StreamshardError, match="not open here"):
        airlines.get("AA")
