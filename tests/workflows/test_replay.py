"""A replay gives each step its own result, and ordinary Python gives right results in a workflow."""

import asyncio
import contextvars
import decimal
import functools
import logging
import subprocess
import sys
import threading
import uuid
from datetime import datetime

import pytest

from streamshard import App, Context, OperationError, Retry, WorkflowConflict, step
from streamshard.codec import NO_SCHEMAS
from streamshard.engine.workflows.context import WorkflowContext
from streamshard.engine.workflows.machine import Machine
from streamshard.testing import Cluster
from streamshard.wire.journal import Run
from tests.support.vault import Go, Vault

TENANT = contextvars.ContextVar("tenant", default="nobody")


def echo(value: str) -> str:
    return value


@pytest.mark.parametrize("make", [uuid.uuid4, datetime.now], ids=["uuid4", "now"])
@pytest.mark.parametrize("kind", ["call Box.add", "send Box.add", "run echo", "emit vault-out"])
def test_other_arguments_from_the_same_code_suspend_the_run(cluster, vault, make, kind):
    async def script(ctx):
        value = str(make())
        made = {
            "call": lambda: ctx.call(vault.Box.add("a", value)),
            "send": lambda: ctx.send(vault.Box.add("a", value)),
            "run": lambda: ctx.run(echo, value),
            "emit": lambda: ctx.emit(vault.out, {"at": value}),
        }[kind.split()[0]]()
        await (made or ctx.sleep(1))

    with pytest.raises(TimeoutError, match=f"is suspended. The same code gave step 0, {kind}"):
        cluster.call(vault.script(script))
    assert cluster.accept(vault.run, "script")
    assert (cluster.result(vault.run, "script"), cluster.accept(vault.run, "script")) == (None, False)


def test_a_suspended_run_that_a_test_never_reads_fails_it():
    vault = Vault()

    async def script(ctx):
        await ctx.run(echo, str(uuid.uuid4()))

    with pytest.raises(AssertionError, match="'script' is suspended"), Cluster(vault.app) as cluster:
        cluster.send(vault.script(script))


def test_accepting_does_not_cover_other_steps(cluster, vault):
    async def script(ctx):
        await ctx.wait_for(Go)

    async def changed(ctx):
        await ctx.sleep(1)

    cluster.send(vault.script(script))
    vault.script(changed, "script")
    with pytest.raises(WorkflowConflict, match="stays suspended"):
        cluster.accept(vault.run, "script")


def release(fee, draws_jitter=False):
    app = App("shop", shards=1)

    @app.workflow
    async def pay(ctx: Context) -> list[str]:
        _ = draws_jitter and ctx.random()
        key = str(ctx.uuid())
        first = await ctx.run(echo, f"{key} {fee}")
        await ctx.wait_for(Go)
        return [*first.split(), key, str(fee)]

    return app, pay


def test_a_deploy_may_change_arguments_and_add_a_draw(start_cluster):
    app, pay = release(1)
    cluster = start_cluster(app)
    cluster.send(pay("p"))
    cluster.restart(app=release(2, draws_jitter=True)[0])
    cluster.notify(pay, "p", Go)
    old_key, old_fee, key, fee = cluster.result(pay, "p")
    assert (old_key, old_fee, fee) == (key, "1", "2")


def test_the_version_of_code_follows_its_source_and_not_its_process(tmp_path):
    (tmp_path / "shop.py").write_text(
        "import fees\nfrom streamshard import App\napp = App('shop')\n"
        "@app.workflow\nasync def pay(ctx) -> None: ...\n"
    )

    def version(fee, *imports):
        (tmp_path / "fees.py").write_text(f"FEE = {fee}\n")
        script = f"import {', '.join([*imports, 'shop'])}; print(shop.pay.code_version)"
        return subprocess.check_output([sys.executable, "-B", "-c", script], cwd=tmp_path)

    assert version(1) == version(1, "click", "sqlite3") != version(2)


def test_a_run_of_the_first_format_keeps_its_draws():
    app, pay = release(1)
    ctx = WorkflowContext(
        Machine(app, pay, NO_SCHEMAS, "p", Run(id="7", started_ms=1000), None, contextvars.Context())
    )
    ctx._machine.thread = threading.get_ident()
    assert (str(ctx.uuid()), ctx.random(), str(ctx.uuid())) == (
        "4befd380-c215-4ca5-bb19-cf6d3f0d3483",
        0.06733950204449424,
        "294032c7-3134-4522-93e8-ef5399e16a84",
    )


def test_a_uuid_does_not_come_again_on_new_topics():
    def drawn(incarnation):
        app, pay = release(1)
        with Cluster(app) as cluster:
            cluster.regions["region-1"].env.incarnation = incarnation
            cluster.notify(pay, "p", Go)
            return cluster.call(pay("p"))[0]

    assert drawn("a" * 12) == drawn("a" * 12) != drawn("b" * 12)


def test_a_lambda_is_refused_and_a_partial_or_a_closure_is_the_plain_call(cluster, vault):
    paid = []

    @step(retry=Retry(attempts=1))
    def wire(who: list[str]) -> None:
        paid.append(who[0])
        raise OSError

    async def with_lambda(ctx):
        await ctx.run(lambda: wire(["x"]))

    async def with_partials(ctx):
        who, steps = [""], []
        for who[0] in "ab":
            steps.append(ctx.run(functools.partial(wire, who)))
        with pytest.raises(OSError):  # noqa: PT011
            await ctx.gather(*steps)

    async def with_closures(ctx):
        steps = []
        for who in "cd":

            def pay() -> None:
                paid.append(who)  # noqa: B023

            steps.append(ctx.run(pay))
        await ctx.gather(*steps)

    with pytest.raises(OperationError, match="takes no lambda"):
        cluster.call(vault.script(with_lambda))
    cluster.call(vault.script(with_partials))
    cluster.call(vault.script(with_closures))
    assert sorted(paid) == list("abcd")


def test_the_log_is_silent_in_a_replay_and_at_an_eviction(cluster, vault, caplog):
    live = []

    async def script(ctx):
        try:
            ctx.log.warning("accepted %s", ctx.id)
            live.append(not ctx.is_replaying)
            await ctx.sleep(1)
            await ctx.sleep(1)
        finally:
            ctx.log.warning("ended")

    with caplog.at_level(logging.WARNING):
        cluster.call(vault.script(script))
    assert [(r.getMessage(), r.workflow_id) for r in caplog.records] == [
        ("accepted script", "script"),
        ("ended", "script"),
    ]
    assert (live.count(True), len(live) > 1) == (1, True)


def test_context_variables_and_arithmetic_belong_to_one_coroutine(cluster, vault):
    for region in cluster.regions.values():
        region.env.replay_always = False

    def read() -> list[str]:
        return [TENANT.get(), str(decimal.Decimal(1) / 3)[:6]]

    async def part(ctx, name):
        TENANT.set(name)
        decimal.getcontext().prec = len(name)
        await ctx.sleep(1)
        return read()

    async def script(ctx):
        TENANT.set(ctx.id)
        with decimal.localcontext(prec=3):
            return [*await ctx.gather(part(ctx, "x"), part(ctx, "yy")), read(), await ctx.run(read)]

    for id in "ab":
        cluster.send(vault.script(script, id))
    for id in "ab":
        assert cluster.result(vault.run, id) == [["x", "0.3"], ["yy", "0.33"], [id, "0.333"], read()]
    assert read() == ["nobody", "0.3333"]


def test_an_async_def_under_a_plain_decorator_is_awaited(start_cluster):
    def logged(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    app = App("decorated", shards=1)

    @step(name="fetch")
    @logged
    async def fetch(number: int) -> decimal.Decimal:
        await asyncio.sleep(1)
        return decimal.Decimal(number)

    @app.workflow
    @logged
    async def double(ctx: Context, number: int) -> decimal.Decimal:
        return 2 * await ctx.run(fetch, number)

    assert start_cluster(app).call(double("d", 4)) == decimal.Decimal(8)
