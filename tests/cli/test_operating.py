"""`call`, `state`, `dead-letters` and `reset`, beside real regions on the real broker."""

import csv
import io
import json
from functools import partial

import pytest

from streamshard import Client
from tests.support import savings as apps
from tests.support.invoking import invoke
from tests.support.regions import Regions
from tests.support.waiting import wait_for


@pytest.fixture(scope="module")
def savings(broker, tmp_path_factory):
    with apps.running(broker, tmp_path_factory.mktemp("savings")) as module:
        yield module


@pytest.fixture
def run(broker):
    return partial(invoke, brokers=broker.address)


@pytest.fixture
def key(app_name):
    return app_name


def test_call_prints_the_result_or_the_error_and_state_shows_it(savings, run, key):
    deposit = ["Account", "deposit", key, '{"amount": 5}', "--id", "once"]
    assert run("call", savings.spec, *deposit) == (0, "5\n", "")
    assert run("call", savings.name, *deposit) == (0, "5\n", "")
    refused = run("call", savings.spec, "Account", "withdraw", key, '{"amount": 6}')
    assert refused == (1, "", "Error: Overdrawn: insufficient funds\n")
    row = {"key": key, "state": {"balance": 5, "rate": "0", "note": ""}}
    assert run("state", "get", savings.spec, "Account", key, "--json").rows == [row]
    assert row in run("state", "list", savings.name, "Account", "--json").rows
    table = run("state", "get", savings.name, "Account", key).out
    assert table.split() == ["key", "balance", "rate", "note", key, "5", "0"]
    absent = run("state", "get", savings.spec, "Account", "nobody")
    assert absent == (1, "", "Error: Account 'nobody' does not exist.\n")


def test_users_text_is_neither_a_formula_nor_a_terminal_command(savings, broker, run):
    formulas = ["=1+1", "+1", "-1+1", "@SUM(A1)", " =1", "\t=1", "\n=1"]
    plain = ["007", "-5", 'a,"b"\nc', "a;=1", "\x1b[2J", "é"]
    with Client(savings.app, broker.address) as client:
        for text in formulas + plain:
            client.call(savings.Account.describe(text, text))
    output = run("state", "list", savings.spec, "Account", "--csv").out
    cells = {row["key"]: row["note"] for row in csv.DictReader(io.StringIO(output, newline=""))}
    expected = [*("'" + text for text in formulas), *plain]
    assert {text: cells.get(text) for text in expected} == {text: text for text in expected}
    assert '"a;=1"' in output
    assert "\x1b" not in run("state", "list", savings.spec, "Account").out


def test_redrive_sends_each_letter_once_however_often_it_runs(savings, broker, run, key):
    def letters(*words):
        return run("dead-letters", *words, savings.name, "--key", key, "--json").rows

    with Client(savings.app, broker.address) as client:
        client.send(savings.Account.withdraw(key, 30), id="rent")
        client.send(savings.Account.share(key, 0))
        client.call(savings.Account.deposit(key, 100))
        rent, share = letters("list")
        assert (rent["error"], rent["message"]) == ("Overdrawn", {"op": "withdraw", "args": {"amount": 30}})
        assert "self.balance // ways" in share["traceback"]

        only_rent = ["redrive", "--cause", "INSUFFICIENT", "--since", "1h", "--type", "Account"]
        assert [row["outcome"] for row in letters(*only_rent, "--dry-run")] == ["would send"]
        assert [row["position"] for row in letters(*only_rent)] == [rent["position"]]
        assert letters(*only_rent) == []
        assert client.read(savings.Account, key).balance == 70

        assert len(letters("redrive", "--position", share["position"])) == 1
        client.call(savings.Account.deposit(key, 0))
    found = [(row["operation"], row["redriven"]) for row in letters("list", "--all")]
    assert found == [("withdraw", True), ("share", True), ("share", False)]


def test_state_outlives_its_region_until_a_reset_after_which_old_files_start_afresh(broker, run, tmp_path):
    savings = apps.install(tmp_path)

    def deposit(key):
        return json.loads(run("call", savings.spec, "Account", "deposit", key, '{"amount": 5}').out)

    with Regions(savings.spec, broker.address, tmp_path) as regions:
        region = regions.start(state="kept")
        regions.wait_until_hosted(savings.name, region)
        assert [deposit("alice"), deposit("alice"), deposit("bob")] == [5, 10, 5]
        refused = run("reset", savings.spec, "--yes")
        assert refused.code == 1
        assert "is running" in refused.err
        assert region.stop() == 0
        wait_for(lambda: not regions.kafka.admin.group_members(savings.name))

        with Client(savings.app, broker.address) as client:
            assert client.read(savings.Account, "alice").balance == 10
            assert client.read(savings.Account, "nobody") is None
            assert [(key, found.balance) for key, found in client.list(savings.Account)] == [
                ("alice", 10),
                ("bob", 5),
            ]
        unanswered = run("call", savings.spec, "Account", "close", "bob", "--timeout", "100ms")
        assert unanswered.code == 1
        assert "may still take effect" in unanswered.err

        assert run("reset", savings.name, "--yes").code == 0
        regions.wait_until_hosted(savings.name, regions.start(state="kept"))
        assert deposit("alice") == 5
        assert [row["key"] for row in run("state", "list", savings.spec, "Account", "--json").rows] == [
            "alice"
        ]
