"""`streamshard backup`, `restore` and `reshard`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import click

from streamshard.admin.backups import restore as restoring
from streamshard.admin.backups.archive import Archive
from streamshard.admin.backups.backup import Contents, back_up
from streamshard.admin.backups.sources import Choice
from streamshard.admin.moving import reshard as resharding
from streamshard.admin.moving.stored_app import OnProgress
from streamshard.cli.common.apps import app_or_name
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import counted, note, print_json
from streamshard.cli.common.progress import Progress
from streamshard.model.app import MOST_SHARDS
from streamshard.model.durations import to_datetime

_SHARDS = click.IntRange(1, MOST_SHARDS)


@click.command(
    epilog=examples(
        "streamshard backup bank:app --to bank.backup", "streamshard backup bank --to s3://vault/bank"
    )
)
@click.argument("app")
@click.option("--to", "path", metavar="PATH", required=True, help="A new file, or a URL that fsspec knows.")
@common(prints=True)
def backup(invocation: Invocation, app: str, path: str) -> None:
    """Write one consistent copy of an app, whether it runs or not. APP may be the app's bare name."""
    target = app_or_name(app)
    code = None if isinstance(target, str) else target
    with _progress() as on_progress:
        made = back_up(
            invocation.kafka, invocation.clock, invocation.catalog(target), path, code, on_progress
        )
    if invocation.as_json:
        facts = {"path": path, "bytes": made.size, "sha256": made.checksum, "held_ms": made.held_ms}
        print_json(asdict(made.contents) | facts)
    else:
        note(f"Wrote {path}, {counted(made.size, 'byte')}: {_described(made.contents)}")


@click.command(
    epilog=examples(
        "streamshard restore bank.backup --verify",
        "streamshard restore bank.backup --brokers other:9092",
        "streamshard restore bank.backup --as staging --shards 2 --output ledger=staging-ledger",
    )
)
@click.argument("path")
@click.option("--as", "name", metavar="NAME", help="Another name for the app.")
@click.option("--shards", type=_SHARDS, metavar="N", help="More shards than it had, or fewer.")
@click.option(
    "--sources",
    type=click.Choice(["resume", "earliest", "latest"]),
    default="resume",
    help="Where sources are read from. By default, where they were.",
)
@click.option("--output", "redirects", metavar="OLD=NEW", multiple=True, help="Redirect a topic or a table.")
@click.option("--keep-output", "kept", metavar="NAME", multiple=True, help="Let a copy write to this one.")
@click.option("--verify", is_flag=True, help="Only check the backup. It needs no broker.")
@common(prints=True)
def restore(
    invocation: Invocation,
    path: str,
    name: str | None,
    shards: int | None,
    sources: Choice,
    redirects: tuple[str, ...],
    kept: tuple[str, ...],
    verify: bool,
) -> None:
    """Make a new app from a backup. It starts paused.

    If it is interrupted, run it again. Under another name, each output, sink and mirror must be redirected
    or kept.
    """
    plan = restoring.Plan(name, shards, sources, _outputs(redirects, kept), invocation.settings.replication)
    with _progress() as on_progress:
        archive = Archive(path, lambda size: on_progress("Checking", size, None))
        if verify:
            restored = restoring.Restored(restoring.verify(archive, on_progress), [])
        else:
            plan = restoring.settled(archive.header, plan)
            restored = restoring.restore(invocation.kafka, invocation.clock, archive, plan, on_progress)
    contents = restored.contents
    for text in restored.notes:
        note(text)
    if invocation.as_json:
        facts = {"path": path, "sha256": archive.checksum, "outputs": archive.header.outputs}
        print_json(asdict(contents) | facts | {"restored": not verify, "notes": restored.notes})
    elif verify:
        note(f"{path} is whole: {_described(contents)}")
    else:
        note(f"Restored {_described(contents)}\nIt is paused. To go on: streamshard resume {contents.app}")


@click.command(epilog=examples("streamshard reshard bank --shards 24"))
@click.argument("app")
@click.option("--shards", type=_SHARDS, metavar="N", required=True, help="The new count.")
@common(prints=True)
def reshard(invocation: Invocation, app: str, shards: int) -> None:
    """Give an app more shards, in place. Input waits meanwhile, and regions and clients follow by themselves.

    If it is interrupted, the app stays stopped until it is run again. APP may be the app's bare name.
    """
    catalog = invocation.catalog(app_or_name(app))
    with _progress() as on_progress:
        done = resharding.reshard(invocation.kafka, invocation.clock, catalog, shards, on_progress)
    if invocation.as_json:
        print_json(asdict(done))
    elif done.before == done.shards:
        note(f"{done.app} already has {counted(shards, 'shard')}.")
    else:
        note(
            f"{done.app} went from {done.before} to {done.shards} shards. Moved {_entities(done.entities)}, "
            f"{counted(done.records, 'other record')} and {counted(done.messages, 'waiting message')}."
        )


def _outputs(redirects: tuple[str, ...], kept: tuple[str, ...]) -> dict[str, str]:
    outputs: dict[str, str] = {}
    for old, new in [*(text.partition("=")[::2] for text in redirects), *zip(kept, kept, strict=True)]:
        if not old.strip() or not new.strip():
            raise click.UsageError("--output takes OLD=NEW, and --keep-output a name.")
        if outputs.setdefault(old.strip(), new.strip()) != new.strip():
            raise click.UsageError(f"The output {old} is named twice, with two places to go.")
    return outputs


def _described(contents: Contents) -> str:
    at = to_datetime(contents.at_ms).isoformat(timespec="seconds")
    return (
        f"{contents.app} as of {at}, in {counted(contents.shards, 'shard')}, with "
        f"{_entities(contents.entities)}, {counted(contents.records, 'other record')}, "
        f"{counted(contents.messages, 'waiting message')} and "
        f"{counted(contents.dead_letters, 'dead letter')}."
    )


def _entities(count: int) -> str:
    return "1 entity" if count == 1 else f"{count:,} entities"


@contextmanager
def _progress() -> Iterator[OnProgress]:
    """One line at a time, for whatever is being done."""
    shown: dict[str, Progress] = {}

    def close() -> None:
        while shown:
            shown.popitem()[1].close()

    def on_progress(doing: str, done: int, total: int | None) -> None:
        if doing not in shown:
            close()
            shown[doing] = Progress(doing, total).__enter__()
        shown[doing].update(done, total)

    try:
        yield on_progress
    finally:
        close()
