"""The commands in the manual's pages run as they are written, and have the effects that it says."""

import re
import shlex
from contextlib import closing

import pytest

from streamshard import Client
from streamshard.catalog.setup import open_by_name
from streamshard.clock import SystemClock
from streamshard.kafka import connect
from tests.support.invoking import invoke
from tests.support.regions import ROOT

APP = "streamshard.examples.bank:app"


@pytest.fixture
def run(tmp_path, monkeypatch, app_name):
    monkeypatch.chdir(tmp_path)

    def run(*words, code=0):
        ran = invoke(*words, brokers=run.brokers)
        assert ran.code == code, ran.err
        return ran

    run.brokers = f"memory://{app_name}"
    run("produce", APP, "Account", "deposit", "alice", '{"amount": 100}')
    run("run", APP, "--until-idle")
    return run


def commands_of(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    return [shlex.split(line)[1:] for block in blocks for line in block.splitlines()]


def catalog_of(run, name):
    with closing(connect(run.brokers, {})) as kafka:
        return open_by_name(kafka, SystemClock(), name)


def test_the_backup_runbook(run):
    outputs = [run(*words) for words in commands_of("backup.md")]
    assert sum(ran.out.split()[-2:] == ["alice", "100"] for ran in outputs) == 2
    bank, staging = catalog_of(run, "bank"), catalog_of(run, "staging")
    assert (bank.shards, bank.pauses.is_whole, staging.shards, staging.pauses.is_whole) == (
        12,
        False,
        2,
        True,
    )
    run("produce", APP, "Account", "deposit", "alice", '{"amount": 1}')
    run("run", APP, "--until-idle")
    with Client("bank", run.brokers) as client:
        assert client.read("Account", "alice") == {"balance": 101}


def test_the_resharding_runbook(run):
    for words in commands_of("resharding.md"):
        run(*words)
    assert "already has 24 shards" in run("reshard", "bank", "--shards", 24).err
    run("produce", APP, "Account", "deposit", "alice", '{"amount": 1}')
    run("run", APP, "--until-idle")
    for words in (["topics", "check", APP], ["topics", "create", APP], ["replay", APP, "--verify"]):
        run(*words)
    assert [row["state"] for row in run("state", "list", "bank", "Account", "--json").rows] == [
        {"balance": 101}
    ]


def test_mistakes_are_named(run, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a backup at all.")
    assert "not a backup" in run("restore", "notes.txt", code=1).err
    assert "no such place" in run("restore", "missing", code=2).err
    assert "OLD=NEW" in run("restore", "notes.txt", "--output", "ledger", code=2).err
    assert "no app named bonk" in run("backup", "bonk", "--to", "backup", code=2).err
