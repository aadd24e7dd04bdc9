"""`streamshard topics create` and `check`."""

from dataclasses import replace

import click

from streamshard.catalog import Catalog, open_app
from streamshard.catalog.setup import disagreements
from streamshard.catalog.topics import output_specs, own_specs, problems
from streamshard.cli.common.apps import load_app
from streamshard.cli.common.failures import FAILED
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import counted, note, print_json, printable


@click.group()
def topics() -> None:
    """Create or check an app's topics."""


@topics.command(
    epilog=examples(
        "streamshard topics create bank:app --replication 3",
        "streamshard topics create bank:app --dry-run --json",
    )
)
@click.argument("app")
@click.option("--dry-run", is_flag=True, help="Only print the topics and their settings. It needs no broker.")
@common(prints=True, settings={"replication": "Replicas of each partition. The default is the cluster's."})
def create(invocation: Invocation, app: str, dry_run: bool) -> None:
    """Create the topics that an app lacks, for clusters where regions may not.

    Topics that exist are left as they are.
    """
    loaded, settings = load_app(app), replace(invocation.settings, create_topics=True)
    specs = own_specs(loaded, settings.replication) + output_specs(loaded, settings.replication)
    statuses = {spec.name: "needed" for spec in specs}
    if not dry_run:
        before = invocation.kafka.admin.describe(statuses)
        open_app(invocation.kafka, invocation.clock, loaded, settings)
        statuses = {name: "exists" if name in before else "created" for name in statuses}
    rows = (
        {"topic": s.name, "partitions": s.partitions, "status": statuses[s.name], "config": dict(s.config)}
        for s in specs
    )
    invocation.print_rows(rows, ["topic", "partitions", "config" if dry_run else "status"])


@topics.command(epilog=examples("streamshard topics check bank:app --config production.toml"))
@click.argument("app")
@common(prints=True)
def check(invocation: Invocation, app: str) -> None:
    """Check that an app's topics exist, and that no setting of theirs breaks a guarantee.

    It prints each problem with the way out, and exits with 1 if there is any. It changes nothing.
    """
    loaded = load_app(app)
    kafka = invocation.kafka
    catalog = Catalog(kafka, invocation.clock, loaded.name)
    if kafka.admin.describe([catalog.topics.schemas]):
        catalog.refresh()
    found = disagreements(catalog, loaded) or problems(kafka.admin, loaded)
    for problem in found:
        if invocation.as_json:
            print_json({"problem": problem})
        else:
            click.echo(printable(problem))
    if found:
        note(f"The topics of {loaded.name} have {counted(len(found), 'problem')}.")
        raise click.exceptions.Exit(FAILED)
    note(f"The topics of {loaded.name} are in order.")
