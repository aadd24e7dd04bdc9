"""`streamshard reset`."""

import click

from streamshard.admin import reset as resetting
from streamshard.cli.common.apps import app_or_name
from streamshard.cli.common.frame import Invocation, common, examples
from streamshard.cli.common.output import counted, note
from streamshard.errors import ConfigurationError


@click.command(epilog=examples("streamshard reset bank:app --yes", "streamshard reset bank --yes"))
@click.argument("app")
@click.option("--yes", is_flag=True, help="Really delete. Without it, the topics are only named.")
@common()
def reset(invocation: Invocation, app: str, yes: bool) -> None:
    """Delete an app's own topics and groups: its state, messages, timers and dead letters.

    Outputs and sources stay. It refuses while a region runs. APP may be the app's bare name.
    """
    target = app_or_name(app)
    footprint = resetting.snapshot(invocation.kafka, invocation.clock, target)
    name, topics = footprint.topics.app, footprint.topic_ids
    if not yes:
        listed = "".join(f"\n  {topic}" for topic in topics)
        raise ConfigurationError(
            f"This would delete {counted(len(topics), 'topic')} of {name}, for good. "
            f"Add --yes to do it.{listed}"
        )
    resetting.reset(invocation.kafka, footprint, invocation.settings.replication)
    note(
        f"Deleted {counted(len(topics), 'topic')} of {name}."
        if topics
        else f"{name} has no topics to delete."
    )
