"""What `status` and `/v1/cluster` say of a cluster in trouble."""

from contextlib import closing

from streamshard import App, Client, Context
from streamshard.admin.cluster import ClusterView
from streamshard.clock import SystemClock
from streamshard.engine.workflows import status as workflow_status
from streamshard.testing import Cluster
from streamshard.wire.records import BY_KEY
from tests.support.serving import ANY_PORT, client_for, depot
from tests.support.waiting import wait_for


def test_busy_or_stalled_region_answers_and_can_be_paused(broker, app_name, tmp_path):
    def report():
        status = view.status(timeout_s=30)
        assert status.silent == []
        return status.regions[0].report

    with depot(broker.address, tmp_path, app_name) as regions:
        regions.wait_until_hosted(app_name, regions.start())
        view = ClusterView(regions.kafka, SystemClock(), app_name)
        with (
            Client(app_name, brokers=broker.address) as client,
            closing(regions.kafka.producer()) as producer,
        ):
            slow = b'{"op": "weigh", "args": {"seconds": 0.2}}'
            for number in range(3_000):
                producer.write((f"{app_name}.Parcel", slow, b"p%d" % number, BY_KEY, None))
            producer.flush(60)
            begun = wait_for(lambda: report().counters.get("messages"))
            wait_for(lambda: report().counters["messages"] > begun)
            assert sum(shard.lag for shard in report().shards) > 0
            assert client.top(0.5).operations[0].operation == "weigh"
            assert [hold.name for hold in client.pause("Parcel")] == ["Parcel"]
            client.post("Shelf", "s", b'{"op": "count", "args": {"seconds": 25}}')
            wait_for(lambda: "One piece of work has held it up" in report().problem)


def test_role_without_a_region_is_named_and_a_killed_proxy_is_not(broker, app_name, tmp_path):
    with depot(broker.address, tmp_path, app_name) as regions:
        region, proxy = regions.start(*ANY_PORT), regions.spawn("proxy", regions.app, *ANY_PORT)
        regions.wait_until_hosted(app_name, region)
        with client_for(region) as http:
            wait_for(
                lambda: [each["pid"] for each in http.get("/v1/cluster").json()["proxies"]] == [proxy.pid]
            )
            proxy.kill()
            status = http.get("/v1/cluster").json()
        assert (status["proxies"], status["roles_without_region"]) == ([], ["billing"])
        said = regions.command("status", app_name)
        assert "The role billing has no region" in said.stderr
        assert str(proxy.pid) not in said.stdout


def test_pending_step_has_its_time_however_long_the_journal_is(monkeypatch):
    monkeypatch.setattr(workflow_status, "_PAGES", 0)
    app = App("long")

    @app.workflow
    async def patient(ctx: Context) -> None:
        async def tick() -> None:
            for _ in range(80):
                await ctx.sleep(1)

        await ctx.gather(ctx.sleep(86_400), tick())

    with Cluster(app) as client:
        client.send(patient("p"))
        client.advance(100)
        status = client.status(patient, "p")
    assert status.history[0].step > 1
    assert [step.at_ms for step in status.waiting_for] == [status.started_ms]
