"""`streamshard topics create` and `check`."""

from dataclasses import replace

import click

from streamshard.admin import check as checking
from streamshard.catalog import open_app, safety
from streamshard.catalog.fitting import fitted
from streamshard.catalog.topics import REPLICAS, output_specs, own_specs, with_replicas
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
@click.option("--trim", is_flag=True, help="Have regions trim the topics that an operator had kept whole.")
@common(prints=True, settings={"replication": "Replicas of each partition. The default is up to three."})
def create(invocation: Invocation, app: str, dry_run: bool, trim: bool) -> None:
    """Create the topics that an app lacks, for clusters where regions may not.

    Topics that exist get the safe settings that they lack, unless an operator has chosen others.
    """
    loaded, settings = load_app(app), replace(invocation.settings, create_topics=True)
    specs = own_specs(loaded, settings.replication) + output_specs(loaded, settings.replication)
    specs = [with_replicas(spec, REPLICAS) for spec in specs]
    statuses = {spec.name: "needed" for spec in specs}
    if not dry_run:
        admin = invocation.kafka.admin
        before = admin.list_topics()
        catalog = open_app(invocation.kafka, invocation.clock, loaded, settings)
        loaded = fitted(loaded, catalog)
        specs = own_specs(loaded) + output_specs(loaded)
        statuses = {spec.name: "needed" for spec in specs}
        safety.make_safe(admin, catalog, loaded, settings, trim_all=trim)
        statuses = {name: "exists" if name in before else "created" for name in statuses}
        found = admin.describe(statuses)
        overrides = admin.overrides([spec.name for spec in own_specs(loaded)])
        specs = [
            replace(s, replication=found[s.name].replicas, config=overrides.get(s.name, {})) for s in specs
        ]
    rows = (
        {
            "topic": spec.name,
            "partitions": spec.partitions,
            "replicas": spec.replication,
            "status": statuses[spec.name],
            "config": dict(spec.config),
        }
        for spec in specs
    )
    invocation.print_rows(rows, ["topic", "partitions", "replicas", "config" if dry_run else "status"])


@topics.command(epilog=examples("streamshard topics check bank:app --config production.toml"))
@click.argument("app")
@common(prints=True)
def check(invocation: Invocation, app: str) -> None:
    """Try all that an app's regions need of the cluster: the login, ACLs, topics, transactions and the clock.

    Give it the regions' account and settings. It prints each problem with the way out, and exits with 1 if
    there is any. It is safe beside running regions.
    """
    loaded = load_app(app)
    found = checking.check(invocation.kafka, invocation.clock, loaded, invocation.settings)
    for problem in found:
        if invocation.as_json:
            print_json({"problem": problem})
        else:
            click.echo(printable(problem))
    if found:
        note(f"The cluster has {counted(len(found), 'problem')} for {loaded.name}.")
        raise click.exceptions.Exit(FAILED)
    note(f"The cluster is in order for {loaded.name}.")
