"""`streamshard dev`."""

import importlib.util
import logging
import os
import re
import signal
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import click

from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import note
from streamshard.cli.hosting.processors import Processors
from streamshard.cli.hosting.serving import HTTP_FLAGS
from streamshard.cli.hosting.trial import Trial, try_app
from streamshard.devbroker import Broker
from streamshard.errors import ConfigurationError

_HTTP = "127.0.0.1:8080"
_BROKER_DIRECTORY = "dev.kafka"
_TEST = re.compile(r"(test_.*|conftest)\.py")


@click.command(
    epilog=examples(
        "streamshard dev bank:app",
        "streamshard dev bank:app --http 127.0.0.1:9000 --port 19092",
        "streamshard dev bank:app --brokers localhost:9092",
    )
)
@click.argument("app")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=9092,
    show_default=True,
    help="The broker's port. 0 picks a free one.",
)
@common(settings={**HTTP_FLAGS, "state_dir": "Where the broker's data and the local stores are kept."})
def dev(invocation: Invocation, app: str, port: int) -> None:
    """Run a broker, a processor and the dashboard, and reload when a Python file changes.

    State is kept through reloads and restarts. If the new code does not import, the error is shown and the
    last good code keeps running. The dashboard is at 127.0.0.1:8080. With --brokers, no broker is started.
    """
    if os.name != "posix":
        raise ConfigurationError("dev needs Linux or macOS. Use `streamshard broker` and `streamshard run`.")
    if importlib.util.find_spec("watchfiles") is None:
        raise ConfigurationError("dev needs the extra streamshard[dev-server]. Install it.")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    invocation.opened.callback(signal.signal, signal.SIGTERM, previous)
    with suppress(KeyboardInterrupt):
        _develop(invocation, app, port)


def _develop(invocation: Invocation, app: str, port: int) -> None:
    settings, opened = invocation.settings, invocation.opened
    # The watch begins before the first import, so that no change can fall between them.
    changes = _changes(Path(settings.state_dir).absolute())
    next(changes)
    trial = try_app(app)
    if trial.is_missing:
        raise ConfigurationError(trial.problem)
    broker = None
    if "brokers" not in invocation.resolved.origins:
        broker = opened.enter_context(closing(Broker(port, Path(settings.state_dir) / _BROKER_DIRECTORY)))
        settings = replace(settings, brokers=broker.address)
    processors = opened.enter_context(
        closing(Processors(app, replace(settings, http=settings.http or _HTTP)))
    )
    if broker is not None:
        note("Starting Apache Kafka...")
        broker.start()
    _load(processors, trial)
    has_banner = False
    for paths in changes:
        if broker is not None:
            broker.wait(0)
        if paths:
            note(f"{', '.join(sorted(map(os.path.relpath, paths))[:3])} changed.")
            _load(processors, try_app(app))
        match processors.news():
            case "ready":
                note("Reloaded." if has_banner else _banner(processors))
                has_banner = True
            case "ended":
                note("The processor has stopped. It starts again when you change a file.")


def _load(processors: Processors, trial: Trial) -> None:
    if trial.problem:
        meanwhile = "The last good code keeps running until" if processors.is_running else "It starts when"
        note(f"Error: {trial.problem}\n{meanwhile} you fix that.")
    else:
        processors.restart(trial.name, trial.roles)


def _changes(state_dir: Path) -> Iterator[set[str]]:
    """Ten times a second, the Python files that have changed, but for tests."""
    import watchfiles

    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    only_python = watchfiles.PythonFilter(ignore_paths=[state_dir, *(p.parent for p in _environments())])
    for changes in watchfiles.watch(
        Path.cwd(),
        watch_filter=only_python,
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    ):
        paths = {path for _, path in changes if not _TEST.fullmatch(os.path.basename(path))}
        for path in paths:
            # Python would trust its cache after an edit in the same second that kept the size.
            with suppress(OSError):
                os.remove(importlib.util.cache_from_source(path))
        yield paths


def _environments() -> Iterator[Path]:
    return Path.cwd().glob("*/pyvenv.cfg")


def _banner(processors: Processors) -> str:
    settings = processors.settings
    return f"""
  {processors.app_name} is running. It reloads when you save, and Ctrl-C stops it.

  Dashboard  http://{processors.address}/
  HTTP API   http://{processors.address}/openapi.json
  Kafka      {settings.brokers}
  State      {settings.state_dir}
"""
