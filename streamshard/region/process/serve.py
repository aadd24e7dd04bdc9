"""Runs one region in this process: real threads, a real disk, and signals."""

import contextlib
import gc
import logging
import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack

from streamshard.clock import SystemClock
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka import KafkaFailure, connect
from streamshard.kafka.registry import open_registry
from streamshard.model.app import App
from streamshard.region.deaths.exit_hooks import ExitHooks
from streamshard.region.process.idleness import is_cluster_idle
from streamshard.region.process.region import Region
from streamshard.region.process.signals import stop_on_signal
from streamshard.region.process.slots import Slot
from streamshard.region.process.threads import ThreadLoop, ThreadRunner
from streamshard.region.process.watchdog import Watchdog
from streamshard.region.world import Identity, World
from streamshard.settings import Settings
from streamshard.store.rocks import RocksStores
from streamshard.telemetry.tracing import find_tracer

log = logging.getLogger("streamshard.region")

_WAIT_S = 0.1
_IDLE_CHECK_S = 0.2


def serve(
    app: App,
    settings: Settings,
    slot: Slot,
    *,
    until_idle: bool = False,
    beside: Iterable[Callable[[Region], AbstractContextManager[object]]] = (),
    http: str | None = None,
) -> int:
    """Returns how many dead letters it wrote, and `until_idle` also how many runs it kept or suspended.

    Each of `beside` is entered once the region exists.
    """
    with ExitStack() as opened:
        runner, loop = ThreadRunner(), ThreadLoop()
        opened.callback(loop.close)
        kafka = connect(settings.brokers, settings.kafka)
        # A job that still waits for a broker is inside a client, which must then stay open.
        opened.callback(lambda: kafka.close() if runner.close() else None)
        stores = RocksStores(slot.directory, settings.store_bytes, app.shards)
        world = World(kafka, SystemClock(), stores, runner, loop, open_registry(settings), find_tracer())
        region = Region(app, settings, Identity(slot.name, socket.gethostname(), os.getpid(), http), world)
        opened.callback(region.close)
        opened.enter_context(stop_on_signal(region.request_stop))
        for companion in beside:
            opened.enter_context(companion(region))
        opened.enter_context(_tuned_interpreter())
        opened.enter_context(ExitHooks(region.crash_recorder))
        opened.enter_context(Watchdog(region, loop))
        opened.enter_context(region.broadcasts.relaying(region.stand_in))
        log.info("Region %s of %s has started.", slot.name, app.name)
        if until_idle:
            _run_until_idle(region)
        while not region.is_stopped:
            region.turn(_WAIT_S)
        log.info("Region %s has stopped.", slot.name)
        counters = region.env.counters
        stuck_runs = counters["workflows_kept"] + counters["workflow_suspensions"] if until_idle else 0
        return counters["dead_letters"] + stuck_runs


def _run_until_idle(region: Region) -> None:
    world, env = region.world, region.env
    check: Future[bool] | None = None
    next_check_s, has_warned = 0.0, False
    while not region.is_stopped:
        if region.latest_report.is_refused:
            raise ConfigurationError(f"This region will never be idle. {region.latest_report.problem}")
        if env.pauses.holds and not has_warned:
            has_warned, names = True, ", ".join(sorted(name or env.app.name for name in env.pauses.names))
            log.warning("Paused: %s. While input waits there, --until-idle waits for a resume.", names)
        if region.turn(_WAIT_S / 4) or not region.is_quiet:
            continue
        if check is not None and check.done():
            with contextlib.suppress(Unavailable, KafkaFailure):
                if check.result():
                    return region.request_stop()
            check, next_check_s = None, world.clock.monotonic_s() + _IDLE_CHECK_S
        if check is None and world.clock.monotonic_s() >= next_check_s:
            job = is_cluster_idle(world.kafka, world.clock, env.app, env.settings.role)
            if region.sql_tables is not None:
                job = region.sql_tables.are_written_after(job)
            check = world.runner.submit("idle", job)
    return None


@contextlib.contextmanager
def _tuned_interpreter() -> Iterator[None]:
    interval_s, thresholds = sys.getswitchinterval(), gc.get_threshold()
    # The commit thread needs the interpreter's lock several times for each commit.
    sys.setswitchinterval(0.0005)
    # A batch holds tens of thousands of tuples for a moment, and none is part of a cycle.
    gc.set_threshold(100_000, 10, 10)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*thresholds)
        sys.setswitchinterval(interval_s)
