"""Shards with nothing to do add nothing to a commit, and still wake for all that is theirs."""

import cProfile
import pstats

import pytest

from streamshard import App, Context, Entity, op
from streamshard.engine.shard import Shard
from streamshard.region.process.region import Region


def counter_app(shards):
    app = App(f"many-{shards}", shards=shards)

    @app.entity
    class Counter(Entity):
        count: int = 0

        @op
        def add(self) -> int:
            self.count += 1
            return self.count

        @op
        def pass_on(self, key: str, delay: int) -> None:
            self.ctx.send(Counter.add(key), delay=delay or None)

    @app.workflow
    async def both(ctx: Context, first: str, second: str) -> None:
        async with ctx.transaction((Counter, first), (Counter, second)):
            await ctx.call(Counter.add(first))
            await ctx.call(Counter.add(second))

    return app, Counter, both


@pytest.mark.parametrize("kind", ["call", "transaction"])
def test_a_commit_runs_no_more_code_among_many_shards(start_cluster, monkeypatch, kind):
    def functions_called(shards):
        app, Counter, both = counter_app(shards)
        cluster, profile, turn = start_cluster(app), cProfile.Profile(), Region.turn
        cluster.call(both("first", "a", "b"))
        with monkeypatch.context() as patched:
            patched.setattr(Region, "turn", lambda *arguments: profile.runcall(turn, *arguments))
            for number in range(5):
                cluster.call(Counter.add("a") if kind == "call" else both(str(number), "a", "b"))
        calls = pstats.Stats(profile).stats.items()
        return sum(count for (file, _, _), (count, *_) in calls if "/region/" in file or "/engine/" in file)

    assert functions_called(120) <= functions_called(12)


def test_a_resting_shard_takes_signals_timers_and_transactions(start_cluster):
    app, Counter, both = counter_app(48)
    cluster = start_cluster(app)
    cluster.send(Counter.pass_on("a", "now", 0))
    cluster.send(Counter.pass_on("b", "later", 60))
    cluster.call(both("t", "now", "later"))
    cluster.advance(59)
    assert {key: each.count for key, each in cluster.list(Counter) if each.count} == {"now": 2, "later": 1}
    cluster.advance(1)
    cluster.restart(crash=True, lose_disks=True)
    assert {key: each.count for key, each in cluster.list(Counter) if each.count} == {"now": 2, "later": 2}


def test_idle_shards_take_turns_at_upkeep_and_a_woken_one_is_reported_at_once(start_cluster, monkeypatch):
    monkeypatch.setattr("streamshard.region.process.upkeep._IDLE_AT_ONCE", 8)
    app, Counter, _ = counter_app(48)
    cluster, visited = start_cluster(app), []
    (region,) = cluster.regions.values()

    def upkeep(after_s=0.3):
        cluster.clock.advance(after_s)
        region.turn()
        region.turn()

    upkeep()
    with monkeypatch.context() as patched:
        patched.setattr(Shard, "pass_markers", lambda shard, _: visited.append(shard.number))
        for rounds in range(1, 7):
            upkeep()
            assert len(visited) == 8 * rounds
        assert sorted(visited) == list(range(48))
        upkeep(after_s=60)
        assert sorted(visited[48:]) == list(range(48))
    for count, key in enumerate("abcdef", 1):
        cluster.call(Counter.add(key))
        upkeep()
        assert sum(shard.counts.get("Counter", 0) for shard in region.latest_report.shards) == count
