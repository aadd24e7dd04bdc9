"""Journals that meet code other than the code that wrote them."""

from streamshard import App, Context, step
from tests.support import releases
from tests.support.invoking import invoke
from tests.support.vault import Go, Vault


def release(script_for):
    vault = Vault()
    vault.scripts |= dict.fromkeys(["old", "new"], script_for(vault.Box))
    return vault


def original(Box):
    async def script(ctx):
        for _ in range(60):  # Enough for the journal to have pages.
            await ctx.sleep(0.01)
        async with ctx.transaction((Box, "a")):
            await ctx.call(Box.add("a", "first"))
            await ctx.wait_for(Go)

    return script


def changed(Box, *, patched=False):
    async def script(ctx):
        for _ in range(60):
            await ctx.sleep(0.01)
        async with ctx.transaction((Box, "a")):
            if not patched or ctx.patched("announce"):
                ctx.emit("vault-out", "announced")
            await ctx.call(Box.add("a", "first"))
            await ctx.wait_for(Go)

    return script


def fixed(Box):
    return changed(Box, patched=True)


def test_a_mismatch_suspends_with_its_locks_until_patched_code_arrives(start_cluster):
    vault = release(original)
    cluster = start_cluster(vault.app)
    cluster.send(vault.run("old"))
    cluster.advance(1)
    cluster.restart(app=release(changed).app)
    cluster.notify(vault.run, "old", Go)
    status = cluster.status(vault.run, "old")
    assert status.state == "suspended"
    assert "the journal has call Box.add 'a', and the code has emit vault-out" in status.suspended
    assert ([lock.id for lock in cluster.locks()], vault.contents(cluster)) == (["old"], {})

    cluster.restart(app=release(fixed).app)
    assert (cluster.status(vault.run, "old").state, cluster.emitted(vault.out)) == ("completed", ["first"])
    cluster.notify(vault.run, "new", Go)
    cluster.call(vault.run("new"))
    assert sorted(cluster.emitted(vault.out)) == ["announced", "first", "first"]


def test_check_finds_a_mismatch_before_the_deploy(start_cluster, monkeypatch):
    vault = release(original)
    cluster = start_cluster(vault.app)
    cluster.send(vault.run("old"))
    cluster.advance(1)
    monkeypatch.setattr("streamshard.cli.common.frame.connect", lambda *_: cluster.kafka.connect("command"))

    def check(app):
        monkeypatch.setattr("streamshard.cli.workflows.workflow.load_app", lambda _: app)
        return invoke("workflow", "check", "vault:app")

    assert [check(release(script_for).app).code for script_for in (original, fixed)] == [0, 0]
    for app, problem in ((release(changed).app, "at step 61"), (App("vault"), "no workflow named run")):
        ran = check(app)
        assert (ran.code, problem in ran.out, "1 of 1 running workflow" in ran.err) == (1, True, True)
    assert cluster.status(vault.run, "old").state == "running"


def test_a_former_name_serves_a_journal(start_cluster):
    def fetch() -> int:
        return 5

    @step(name="fetch")
    def renamed_fetch() -> int:
        raise AssertionError("A journaled step ran again.")

    def with_workflow(declare, operation, function):
        app, Account = releases.release(declare)

        @app.workflow
        async def pay(ctx: Context) -> int:
            await ctx.call(getattr(Account, operation)("a", await ctx.run(function)))
            await ctx.wait_for(Go)
            return await ctx.call(getattr(Account, operation)("a", 1))

        return app, pay

    app, pay = with_workflow(releases.first, "deposit", fetch)
    cluster = start_cluster(app)
    cluster.send(pay("p"))
    cluster.restart(app=with_workflow(releases.renamed, "credit", renamed_fetch)[0])
    cluster.notify(pay, "p", Go)
    assert cluster.result(pay, "p") == 6
