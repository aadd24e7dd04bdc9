"""`streamshard call`."""

import click

from streamshard.cli.common.apps import app_or_name
from streamshard.cli.common.frame import Invocation, Seconds, common, examples
from streamshard.cli.common.messages import check_key, json_message
from streamshard.cli.common.output import print_json
from streamshard.errors import InvalidValue
from streamshard.wire.options import Options


@click.command(
    epilog=examples(
        """streamshard call bank:app Account deposit alice '{"amount": 5}'""",
        """streamshard call bank Account withdraw alice '{"amount": 5}' --id order-17 --timeout 5s""",
    )
)
@click.argument("app")
@click.argument("entity")
@click.argument("operation", metavar="OP")
@click.argument("key")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--id", "message_id", metavar="ID", help="Makes the call safe to repeat: it takes effect once.")
@click.option("--timeout", type=Seconds(), default="30s", show_default=True, help="How long to wait.")
@common(prints=True)
def call(
    invocation: Invocation,
    app: str,
    entity: str,
    operation: str,
    key: str,
    arguments: str,
    message_id: str | None,
    timeout: float,
) -> None:
    """Call an operation, and print its result as JSON.

    JSON is an object of arguments. APP may be the app's bare name. After a timeout the outcome is unknown.
    """
    target, options = app_or_name(app), Options(id=message_id)
    check_key(key)
    try:
        options.headers()
    except InvalidValue as error:
        raise click.BadParameter(str(error), param_hint="--id") from None
    value = json_message(target, entity, operation, arguments)
    client = invocation.client(target)
    print_json(client.core.result(None, client.request(entity, key, value, options, timeout)))
