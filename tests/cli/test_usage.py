"""Help, exit codes and messages. `invoke` raises whatever would have been a traceback."""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import click
import pytest

from streamshard.cli import main
from streamshard.cli.commands import COMMANDS
from tests.support import savings as apps
from tests.support.invoking import invoke

ROOT = Path(__file__).parents[2]


def leaves(command=main, words=()):
    if not isinstance(command, click.Group):
        yield words, command
        return
    context = click.Context(command)
    for name in command.list_commands(context):
        yield from leaves(command.get_command(context, name), (*words, name))


def test_every_command_has_examples_that_use_its_real_options():
    for words, command in leaves():
        name, ran = " ".join(["streamshard", *words]), invoke(*words, "--help")
        examples = [line for line in ran.out.partition("Examples:")[2].splitlines() if name in line]
        assert ran.code == 0
        assert examples, f"{name} has no example."
        for line in examples:
            arguments = shlex.split(re.split(r" [|>#&]", line.partition(name)[2])[0])
            command.make_parser(click.Context(command)).parse_args(arguments)


def test_every_command_takes_the_common_options():
    for words, command in leaves():
        flags = {flag for option in command.params for flag in option.opts}
        assert {"--brokers", "--config", "-X"} <= flags, words


def test_manual_has_every_command():
    manual = (ROOT / "docs/cli.md").read_text()
    assert [words for words, _ in leaves() if f"`{' '.join(words)}" not in manual] == []
    assert all(name in invoke("--help").out for name in COMMANDS)


@pytest.fixture
def savings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return apps.install(tmp_path)


MISUSES = {
    "cal": "Did you mean call?",
    "state list absent:app Account": "There is no module absent",
    "state list {name}:ap Account": "Did you mean {name}:app?",
    "state list {name}:Account Account": "not a streamshard.App",
    "state list absent Account": "no app named absent",
    "topics create {name}": "module:attribute",
    "state list {spec} Acount": "Did you mean Account?",
    "state list {spec} Account --csv --json": "not both",
    "state get {spec} Account ''": "key is empty",
    "status {name} --where Account ''": "key is empty",
    "replay {spec} --role absent": "has the role 'absent'",
    "call {spec} Account deposet alice": "deposet",
    "call {spec} Account deposit alice": "amount",
    """call {spec} Account deposit alice '{{"amount": "five"}}'""": "amount",
    "call {spec} Account deposit alice '{{amount: 5}}'": "one JSON object",
    "call {spec} Account close alice --timeout never": "a duration",
    "call {spec} Account close alice --id ''": "id is empty",
    "dead-letters list {spec} --since 2030-01-31T09:00": "with its zone",
    "dead-letters redrive {spec} --position 17": "3:17",
    "config show --set sesion_timeout=5": "Did you mean session_timeout?",
    "config show --config absent.toml": "absent.toml cannot be read",
    "config show -X isolation.level=read_uncommitted": "isolation.level cannot be set",
    "config show --set kafka.acks=1": "acks cannot be set",
    "config show -X lingering=5": "no Kafka property lingering",
    "config show -X s3cret": "NAME=VALUE",
    "state list {name} Account --brokers ''": "brokers",
    "broker --port 70000": "--port",
}


@pytest.mark.parametrize(("line", "message"), MISUSES.items(), ids=range(len(MISUSES)))
def test_misuse_exits_with_2_and_a_short_message(savings, line, message):
    ran = invoke(*shlex.split(line.format(name=savings.name, spec=savings.spec)))
    assert (ran.code, ran.out) == (2, ""), ran.err
    assert message.format(name=savings.name) in ran.err
    assert len(ran.err.splitlines()) <= 5
    assert "s3cret" not in ran.err


def test_app_that_fails_to_import_shows_only_its_own_lines(savings, tmp_path):
    (tmp_path / "faulty_app.py").write_text("import streamshard\nlimit = 1 / 0\n")
    ran = invoke("topics", "create", "faulty_app:app")
    assert ran.code == 2
    assert re.findall(r'File ".*?(\w+\.py)", line (\d+)', ran.err) == [("faulty_app.py", "2")]
    assert "ZeroDivisionError" in ran.err


def test_config_show_gives_each_origin_and_hides_secrets():
    env = {"STREAMSHARD_KAFKA_SASL_PASSWORD": "s3cret"}
    file = ROOT / "config/production.toml"
    words = ["config", "show", "--config", file, "--set", "max_tasks=7"]
    words += ["--set", "schema_registry.url=https://registry.invalid"]
    rows = {row["setting"]: (row["value"], row["from"]) for row in invoke(*words, "--json", env=env).rows}
    assert rows["session_timeout"] == (15, str(file))
    assert rows["max_tasks"] == (7, "flag")
    assert rows["schema_registry.url"] == ("https://registry.invalid", "flag")
    assert rows["min_regions"] == (1, "default")
    assert rows["kafka.sasl.password"] == ("********", "STREAMSHARD_KAFKA_SASL_PASSWORD")
    assert re.search(r"^kafka\.sasl\.password +\*{8} ", invoke(*words, env=env).out, re.MULTILINE)


def test_unreachable_broker_is_one_line_and_exit_code_1():
    # The port is this test's, and never listens.
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        words = ["-m", "streamshard", "state", "list", "bank", "Account", "--brokers", address]
        done = subprocess.run([sys.executable, *words], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (1, "")
    (line,) = done.stderr.splitlines()
    assert line.startswith("Error: ")
    assert address in line
