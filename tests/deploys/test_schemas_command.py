"""`streamshard schemas export` and `check`."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

import fastavro
import pytest
from click.testing import CliRunner

from streamshard import Entity, op
from streamshard.catalog import open_app
from streamshard.catalog.releases import admit
from streamshard.cli import main
from streamshard.clock import SystemClock
from streamshard.kafka import connect
from streamshard.settings import Settings
from tests.support.releases import extended, first, in_euros, release, renamed


@pytest.fixture
def schemas(tmp_path, monkeypatch, app_name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr("streamshard.cli.common.frame.set_up_logging", lambda settings: None)
    monkeypatch.setenv("STREAMSHARD_BROKERS", f"memory://{app_name}")

    def run(command, app, *flags):
        monkeypatch.setitem(sys.modules, "bank", SimpleNamespace(app=app[0]))
        return CliRunner().invoke(main, ["schemas", command, "bank:app", *flags])

    return run


def files():
    return {path: path.read_bytes() for path in Path("schemas").iterdir()}


def test_export_writes_schemas_that_avro_reads_and_only_ever_adds(schemas):
    assert schemas("export", release(first)).exit_code == 0
    before = files()
    (state,) = Path("schemas").glob("bank.Account.state.*.avsc")
    assert [each["name"] for each in fastavro.schema.load_schema(str(state))["fields"]] == ["balance"]
    again = schemas("export", release(first), "--json")
    assert {json.loads(line)["status"] for line in again.stdout.splitlines()} == {"exists"}
    assert files() == before
    assert schemas("export", release(extended)).exit_code == 0
    assert all(files()[path].startswith(content) for path, content in before.items())


def test_check_fails_on_a_loss_and_says_how_to_declare_it(schemas):
    schemas("export", release(first))
    before = files()
    for declare in (first, extended, renamed, in_euros):
        assert schemas("check", release(declare), "--strict").exit_code == 0
    for command in ("check", "export"):
        result = schemas(command, release(renamed, field_was=None, op_was=None))
        assert result.exit_code == 1
        assert all(way in result.stdout for way in ('was="balance"', 'dropped=["balance"]', 'was="deposit"'))
    assert files() == before


def test_check_takes_going_back_for_a_change_like_any_other(schemas):
    for declare in (first, extended):
        schemas("export", release(declare), "--dir", "history")
    result = schemas("check", release(first), "--dir", "history", "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    errors = sorted(row["problem"].split()[0] for row in rows if row["level"] == "error")
    assert (result.exit_code, errors) == (
        1,
        ["Account.annotate", "Account.deposit.memo", "Account.memos", "Audit"],
    )
    final = release(first, types_dropped="Audit", dropped=["memos", "annotate", "deposit.memo"])
    assert schemas("check", final, "--dir", "history").exit_code == 0


def test_strict_check_fails_on_a_warning(schemas):
    def silent(app):
        def deposit(self, amount: int) -> None: ...

        body = {"__annotations__": {"balance": int}, "balance": 0, "deposit": op(deposit)}
        return app.entity(type("Account", (Entity,), body), dropped="repeat")

    schemas("export", release(first))
    assert schemas("check", release(silent)).exit_code == 0
    strict = schemas("check", release(silent), "--strict")
    assert (strict.exit_code, strict.stdout.startswith("warning: The result of Account.deposit")) == (1, True)


def test_check_against_the_cluster_publishes_nothing(schemas, app_name):
    app = release(first)[0]
    catalog = open_app(connect(f"memory://{app_name}"), SystemClock(), app, Settings())
    admit(catalog, app, "")
    before = dict(catalog.schemas)
    assert schemas("check", release(extended)).exit_code == 0
    result = schemas("check", release(renamed, field_was=None), "--cluster")
    assert (result.exit_code, 'was="balance"' in result.stdout) == (1, True)
    catalog.refresh()
    assert catalog.schemas == before


def test_check_never_passes_for_want_of_something_to_compare(schemas):
    assert schemas("check", release(first)).exit_code == 2
    result = schemas("check", release(first), "--dir", "typo")
    assert (result.exit_code, "has no schemas of bank" in result.stderr) == (2, True)
    schemas("export", release(first))
    (state,) = Path("schemas").glob("*.state.*")
    state.write_text("<<<<<<< HEAD")
    result = schemas("check", release(first))
    assert (result.exit_code, state.name in result.stderr) == (1, True)
