"""An operator finds failed and suspended runs, deploys a fix and has them go on, on real Apache Kafka."""

import json

from tests.support.invoking import invoke
from tests.support.regions import Regions

SHOP = """
import os
from streamshard import App, Context, Event

app = App({name!r}, shards=2)

def charge(who: str) -> None:
    with open({charges!r}, "a") as file:
        print(who, file=file)

@app.workflow
async def checkout(ctx: Context, cents: int) -> int:
    await ctx.run(charge, ctx.id + {suffix!r})
    return cents // {divisor}

@app.workflow
async def payroll(ctx: Context) -> None:
    ctx.send(checkout("paid", os.getpid()), delay=3600)
    await ctx.wait_for(Event("go"))
"""


def test_kept_and_suspended_runs_are_shown_and_mended(broker, app_name, tmp_path):
    charges, wait = tmp_path / "charges", ("--timeout", 120)

    def deploy(**changes):
        (tmp_path / "shop.py").write_text(SHOP.format(name=app_name, charges=str(charges), **changes))

    def workflow(command, *words):
        return invoke("workflow", command, app_name, *words, brokers=broker.address)

    env = {"PYTHONPATH": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    with Regions("shop:app", broker.address, tmp_path, env=env) as regions:
        deploy(suffix="", divisor=0)
        assert regions.command("topics", "create", "shop:app").returncode == 0
        for id in ("o-1", "o-2", "o-3"):
            assert "No region has yet said" in workflow("start", "checkout", id, '{"cents": 6}').err
        assert regions.start("--until-idle", state="a").wait() == 3
        assert "3 failed workflows kept" in invoke("status", app_name, brokers=broker.address).err

        deploy(suffix="/v2", divisor=2)
        region = regions.start(state="a")
        regions.wait_until_hosted(app_name, region)
        assert (
            "already exists, and is failed" in workflow("start", "checkout", "o-1", '{"cents": 6}', *wait).err
        )
        assert 'Arguments: {"cents":6}' in workflow("show", "checkout", "o-1", "--all-steps", *wait).out
        page = workflow(
            "list", "checkout", "--state", "kept", "--since", "1h", "--after", "o-1", "--limit", 1, "--json"
        )
        assert [row["id"] for row in page.rows] == ["o-2"]
        assert "'o-3' was deleted" in workflow("delete", "checkout", "o-3", *wait).err
        assert workflow("retry", "checkout", "--all", "--cause", "KeyError", "--json").rows == []
        for outcome in (["would be retried"] * 2, ["retried"] * 2, []):
            flags = ["--dry-run"] * ("would be retried" in outcome)
            rows = workflow(
                "retry", "checkout", "--all", "--cause", "zerodivision", "--json", *flags, *wait
            ).rows
            assert [row["outcome"] for row in rows] == outcome
        assert json.loads(workflow("start", "checkout", "o-2", '{"cents": 6}', "--wait", *wait).out) == 3
        assert sorted(charges.read_text().split()) == ["o-1", "o-2", "o-3"]
        for words, code, said in [
            (("retry", "checkout", "o-1"), 0, "has not failed"),
            (("retry", "checkout", "o-3"), 1, "There is no checkout"),
            (("retry", "checkout"), 2, "either an ID or --all"),
            (("list", "--after", "o-1"), 2, "name the workflow too"),
            (("list", "--since", "2025-01-01"), 2, "with its zone"),
            (("start", "payroll", "p"), 0, "Started payroll 'p'. It is running."),
        ]:
            ran = workflow(*words)
            assert (ran.code, said in ran.err) == (code, True), ran.err

        assert region.stop() == 0
        regions.wait_until_hosted(app_name, regions.start(state="a"))
        assert "gave step 0, send checkout.start 'paid', other" in workflow("show", "payroll", "p", *wait).out
        assert "1 suspended run accepted" in workflow("accept", "payroll", "--all", *wait).err
        assert "is running" in workflow("show", "payroll", "p", *wait).out
