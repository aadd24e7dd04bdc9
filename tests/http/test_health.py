"""The probes, beside a region whose every turn the test decides."""

import asyncio
import contextlib

from streamshard.http.health import STALLED_S, Health
from streamshard.http.hosting import _notice
from tests.support import counting
from tests.support.stage import Stage


def test_region_is_healthy_but_not_ready_through_a_long_restore_and_unhealthy_once_it_stalls(monkeypatch):
    with contextlib.closing(Stage(counting.build("app"))) as stage:
        stage.share(first := stage.start("first"))
        counting.Load(stage.client, keys=100).send()
        stage.advance(1)
        stage.stop(first)
        monkeypatch.setattr("streamshard.region.restore.restorer._POLL_RECORDS", 1)
        empty = stage.start("empty")
        healthz, readyz, _ = Health(lambda: [_notice(empty.region)], stage.clock).routes()

        def probe():
            return tuple(asyncio.run(route.handler(None)).status for route in (healthz, readyz))

        restoring_s = 0
        while (statuses := probe()) != (200, 200):
            assert statuses == (200, 503)
            assert restoring_s < 1000
            restoring_s += any(shard.state == "restoring" for shard in empty.region.report().shards)
            stage.clock.advance(1)
            stage.turn(empty)
        assert restoring_s > STALLED_S
        stage.clock.advance(STALLED_S + 1)
        assert probe() == (503, 503)
