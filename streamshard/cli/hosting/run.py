"""`streamshard run`."""

import sys
from contextlib import closing

import click
import msgspec

from streamshard.admin.cluster import STATUS_TIMEOUT_S, ClusterView
from streamshard.catalog import open_app
from streamshard.cli.common.apps import load_app
from streamshard.cli.common.failures import DEAD_LETTERS, FAILED, MISUSED
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import note
from streamshard.cli.hosting import worker
from streamshard.cli.hosting.activity import show_activity
from streamshard.cli.hosting.serving import HTTP_FLAGS
from streamshard.errors import ConfigurationError, StreamshardError
from streamshard.http.hosting import Hosting, announce
from streamshard.http.port import Port, open_port
from streamshard.kafka import connect
from streamshard.model.app import App
from streamshard.region.process import slots
from streamshard.region.process.supervisor import Outcome, Supervisor
from streamshard.wire.topics import Topics

_BRIEF_LOOK_S = 1.0
"""A region that restarts after a kill waits this long for its former self to answer."""
_EXIT_CODES = {
    Outcome.DONE: 0,
    Outcome.DEAD_LETTERS: DEAD_LETTERS,
    Outcome.FAILED: FAILED,
    Outcome.MISCONFIGURED: MISUSED,
}
_MOST_WORKERS = 256


@click.command(
    epilog=examples(
        "streamshard run bank:app",
        "streamshard run bank:app --workers 4 --state-dir /var/lib/bank",
        "streamshard run bank:app --until-idle",
        "streamshard run delays:app --until-idle --close-windows",
        "streamshard run bank:app --http 127.0.0.1:8080",
    )
)
@click.argument("app")
@click.option(
    "--workers",
    type=click.IntRange(1, _MOST_WORKERS),
    metavar="N",
    help="Run this many regions, each in a process that is restarted if it dies.",
)
@click.option("--until-idle", is_flag=True, help="Exit once the whole cluster has nothing left to do.")
@common(
    settings={
        "state_dir": "Where regions keep their identities and local stores.",
        "standby": "Also keep warm copies of the shards that other regions host.",
        "role": "Host the types of this role, in place of those that name none.",
        "min_regions": "At start-up, host nothing until this many regions of the role are up.",
        "close_windows": "A backfill, with --until-idle: nothing is late, and at the end windows close.",
        **HTTP_FLAGS,
    }
)
def run(invocation: Invocation, app: str, workers: int | None, until_idle: bool) -> None:
    """Run regions, which host the app's shards. Start more, on any machine, to scale out.

    SIGTERM or Ctrl-C hands the shards over and exits. A second one exits at once, which is also safe.
    The exit code is 3 if messages became dead letters, or if --until-idle kept or suspended a workflow.
    """
    loaded = load_app(app)
    loaded.check_role(invocation.settings.role)
    if invocation.settings.close_windows:
        _check_backfill(invocation, loaded, until_idle)
    elif any(source.timing for source in loaded.sources.values()):
        _check_no_backfill(invocation, loaded)
    order = worker.Order(app, invocation.settings, until_idle)
    port = invocation.opened.enter_context(open_port(order.settings)) if order.settings.http else None
    if workers is None:
        outcome = _run_here(invocation, loaded, order, port)
    else:
        outcome = _supervise(invocation, loaded, order, port, workers)
    if outcome == Outcome.DEAD_LETTERS and until_idle and loaded.workflows:
        note(
            "Some messages became dead letters, or some workflows failed or were suspended. To see them: "
            f"streamshard dead-letters list {app}, and "
            f"streamshard workflow list {app} --state kept (or suspended)"
        )
    elif outcome == Outcome.DEAD_LETTERS:
        note(f"Some messages became dead letters. To see them: streamshard dead-letters list {app}")
    raise click.exceptions.Exit(_EXIT_CODES[outcome])


def _check_backfill(invocation: Invocation, app: App, until_idle: bool) -> None:
    """A live region would call records late, and see time jump past those that are still to come."""
    if not until_idle:
        raise ConfigurationError("--close-windows is for an input that ends, so it needs --until-idle.")
    for name, is_backfill in _other_regions(invocation, app, STATUS_TIMEOUT_S).items():
        if not is_backfill:
            raise ConfigurationError(
                f"--close-windows would close windows under the live region {name}. Stop it first. "
                "One that was killed counts until its session times out."
            )


def _check_no_backfill(invocation: Invocation, app: App) -> None:
    try:
        others = _other_regions(invocation, app, _BRIEF_LOOK_S)
    except StreamshardError:
        return  # The region itself waits for Kafka, or says what is wrong.
    for name, is_backfill in others.items():
        if is_backfill:
            raise ConfigurationError(
                f"The region {name} is running a backfill, and a live one would call its records late. "
                "Wait for it to end, or join it with --until-idle --close-windows."
            )


def _other_regions(invocation: Invocation, app: App, timeout_s: float) -> dict[str, bool]:
    """Each with whether it says that it runs a backfill."""
    if not any(invocation.kafka.admin.group_members(Topics(app.name).group(role)) for role in app.roles):
        return {}
    status = ClusterView(invocation.kafka, invocation.clock, app.name).status(timeout_s=timeout_s)
    return {
        region.name: bool(region.report and region.report.watermark and region.report.watermark.is_backfill)
        for region in status.regions
        if region.state != "gone"
    }


def _claim(invocation: Invocation, app: App) -> slots.Slot:
    settings = invocation.settings
    return invocation.opened.enter_context(slots.claim(settings.state_dir, app.name, settings.role))


def _run_here(invocation: Invocation, app: App, order: worker.Order, port: Port | None) -> Outcome:
    from streamshard.region.process.serve import serve

    beside = [show_activity] if sys.stderr.isatty() and order.settings.log_format == "text" else []
    if port is not None:
        beside.append(Hosting(app, order.settings, port).attach)
    slot, address = _claim(invocation, app), port.address if port else None
    written = serve(app, order.settings, slot, until_idle=order.until_idle, beside=beside, http=address)
    return Outcome.DEAD_LETTERS if written else Outcome.DONE


def _supervise(
    invocation: Invocation, app: App, order: worker.Order, port: Port | None, count: int
) -> Outcome:
    settings = order.settings
    held = [_claim(invocation, app) for _ in range(count)]
    if port is not None:
        order = msgspec.structs.replace(order, port=port.share(slot.name for slot in held))
    shared_fds = order.port.descriptors if order.port else []
    supervisor = Supervisor(
        worker.COMMAND, held, order.for_slot, until_idle=order.until_idle, shared_fds=shared_fds
    )
    # A wrong address or a changed shard count is then reported once, and not by every worker.
    with closing(connect(settings.brokers, settings.kafka)) as kafka:
        shards = open_app(kafka, invocation.clock, app, settings).shards
    if count > shards:
        note(f"{app.name} has {shards} shards, so {count - shards} of the workers will host none.")
    if port is not None:
        announce(port)
    return supervisor.run()
