"""`streamshard produce`, in this process and on the in-memory Kafka."""

import gzip
import json
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from streamshard.cli.commands import main
from streamshard.cli.common import frame
from streamshard.codec import NO_SCHEMAS
from streamshard.errors import Unavailable
from streamshard.files import load
from streamshard.testing.kafka import MemoryCluster

APP = """
from datetime import datetime
from decimal import Decimal
from streamshard import App, Context, Entity, op

app = App("till", shards=1)

@app.entity
class Account(Entity):
    balance: int = 0

    @op
    def deposit(self, amount: int, memo: str = "none") -> None: ...

    @op
    def book(self, price: Decimal, at: datetime) -> None: ...

@app.workflow
async def audit(ctx: Context) -> None: ...
"""
DEPOSIT = ("till_app:app", "Account", "deposit")
FROM_FILE = (*DEPOSIT, "--file", "rows.csv", "--key", "account")


class Till:
    def __init__(self):
        self.cluster = MemoryCluster()
        self.connections = 0

    def connect(self, *_):
        self.connections += 1
        return self.cluster.connect()

    def produce(self, *words, input=None):
        return CliRunner().invoke(main, ["produce", *words], input=input, catch_exceptions=False)

    def records(self):
        return self.cluster.committed(("till.Account", 0))

    def received(self):
        decode = sys.modules["till_app"].app.entities["Account"].decoder.decode
        return [(each.key().decode(), *decode(each.value(), NO_SCHEMAS)[1]) for each in self.records()]


@pytest.fixture
def till(tmp_path, monkeypatch):
    (tmp_path / "till_app.py").write_text(APP)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    till = Till()
    monkeypatch.setattr(frame, "connect", till.connect)
    monkeypatch.setattr(frame, "set_up_logging", lambda settings: None)
    yield till
    sys.modules.pop("till_app", None)


def write(text):
    Path("rows.csv").write_text(text)


def test_one_message_is_sent_with_the_apps_code_or_its_bare_name(till):
    assert till.produce(*DEPOSIT, "007", '{"amount": 5}').exit_code == 0
    timed = ("--id", "x-1", "--at", "2030-01-01T00:00:00Z", "--json")
    done = till.produce("till", "Account", "deposit", "bob", '{"amount": 6, "memo": "é"}', *timed)
    assert (done.exit_code, json.loads(done.stdout)) == (0, {"sent": 1})
    assert till.received() == [("007", 5, "none"), ("bob", 6, "é")]
    assert dict(till.records()[1].headers()) == {"streamshard.id": b"x-1", "streamshard.at": b"1893456000000"}


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (DEPOSIT, "Give a KEY"),
        ((*DEPOSIT, "a", '{"amount": "five"}'), "amount"),
        ((*DEPOSIT, "a", "[1]"), "one JSON object"),
        ((*DEPOSIT, "", '{"amount": 5}'), "key"),
        ((*DEPOSIT, "a", "--dry-run"), "--dry-run is only for --file"),
        ((*DEPOSIT, "a", "--at", "2030-01-01T00:00"), "with its zone"),
        ((*DEPOSIT, "a", "--at", "2030-01-01T00:00Z", "--delay", "5"), "--at cannot go with --delay"),
        ((*DEPOSIT, "--file", "rows.csv"), "--key account"),
        ((*DEPOSIT, "--file", "gone.csv", "--key", "account"), "Cannot read gone.csv"),
        ((*DEPOSIT, "--file", "rows.csv", "--key", "acount"), "Did you mean 'account'?"),
        (("till_app:app", "Account", "depossit", *FROM_FILE[3:]), "deposit"),
        (("till_app:app", "audit", "start", *FROM_FILE[3:]), "audit is a workflow"),
        (("till", *FROM_FILE[1:]), "module:attribute"),
        ((*FROM_FILE, "a"), "Leave out KEY"),
        ((*FROM_FILE, "--id", "x"), "--id is for one message"),
        ((*FROM_FILE, "--rejects", "x"), "--rejects needs --skip-bad-rows"),
        ((*FROM_FILE, "--arg", "amount"), "NAME=COLUMN"),
        ((*FROM_FILE, "--arg", "amount=a", "--arg", "amount=b"), "two columns"),
        ((*FROM_FILE, "--delimiter", "::"), "one character"),
        ((*FROM_FILE, "--timezone", "Mars/Olympus"), "not a time zone"),
        ((*FROM_FILE, "--encoding", "klingon"), "klingon"),
    ],
)
def test_wrong_usage_is_named_before_anything_connects(till, words, says):
    write("account,amount\na,1\n")
    done = till.produce(*words)
    assert (done.exit_code, till.connections) == (2, 0)
    assert says in done.stderr


def test_file_is_described_and_sent_in_order(till):
    Path("rows.csv").write_bytes(
        "Payments\r\nAccount;Sum;Branch\r\n007;5;x\r\nZoë;6;y\r\n".encode("utf-8-sig")
    )
    done = till.produce(*FROM_FILE, "--arg", "amount=Sum")
    assert (done.exit_code, done.stdout) == (0, "")
    assert done.stderr.splitlines() == [
        "rows.csv: CSV with semicolons, UTF-8, header on line 2",
        "  (key)  <- 'Account'",
        "  amount <- 'Sum'",
        "  memo   <- its default",
        "  ignored: 'Branch'",
        "Sent 2 rows to Account.deposit.",
    ]
    assert till.received() == [("007", 5, "none"), ("Zoë", 6, "none")]


def test_standard_input_is_sent_and_its_schema_is_published(till):
    rows = gzip.compress(b'{"account": "a", "amount": 1}\n{"account": "b", "amount": 2, "memo": "m"}\n')
    assert till.produce(*DEPOSIT, "--file", "-", "--key", "account", input=rows).exit_code == 0
    assert till.received() == [("a", 1, "none"), ("b", 2, "m")]
    catalog = frame.open_by_name(till.connect(), till.cluster.clock, "till")
    assert catalog.get(till.records()[0].value()[2:10]).about["name"] == "deposit"


def test_flags_settle_what_is_ambiguous(till):
    write("a\t1,234\t03/04/2025 10:00\n")
    words = ["till_app:app", "Account", "book", *FROM_FILE[3:], "--columns", "account, price, at"]
    words += ["--delimiter", "tab"]
    refused = till.produce(*words)
    assert refused.exit_code == 1
    assert "--decimal" in refused.stderr
    assert "--date-order" in refused.stderr
    assert (
        till.produce(*words, "--decimal", ",", "--date-order", "dmy", "--timezone", "+02:00").exit_code == 0
    )
    assert [tuple(map(str, row)) for row in till.received()] == [("a", "1.234", "2025-04-03 08:00:00+00:00")]


def test_one_bad_row_stops_the_whole_file_and_faults_past_twenty_are_counted(till):
    write("account,amount\na,1\n" + "b,many\n" * 25)
    done = till.produce(*FROM_FILE, "--json")
    assert (done.exit_code, till.connections) == (1, 0)
    for words in ("line 3, column 'amount'", "5 more faults", "25 bad rows", "--skip-bad-rows"):
        assert words in done.stderr
    assert json.loads(done.stdout) == {
        "rows": 26,
        "sent": 0,
        "sent_before": 0,
        "rejected": 25,
        "rejects": None,
    }


def test_skipped_rows_are_saved_and_can_be_corrected_and_loaded(till):
    write("account,amount\na,1\nb,many\nc,3\n")
    done = till.produce(*FROM_FILE, "--skip-bad-rows", "--json")
    outcome = {"rows": 3, "sent": 2, "sent_before": 0, "rejected": 1, "rejects": "rows.rejects.csv"}
    assert (done.exit_code, json.loads(done.stdout)) == (3, outcome)
    rejects = Path("rows.rejects.csv")
    rejects.write_text(rejects.read_text().replace("b,many", "b,2"))
    assert till.produce(*DEPOSIT, "--file", rejects.name, "--key", "account").exit_code == 0
    assert [row[:2] for row in till.received()] == [("a", 1), ("c", 3), ("b", 2)]


def test_nothing_is_sent_if_the_bad_rows_cannot_be_saved(till):
    write("account,amount\na,1\nb,many\n")
    done = till.produce(*FROM_FILE, "--skip-bad-rows", "--rejects", "rows.csv")
    assert (done.exit_code, till.received()) == (2, [])
    assert Path("rows.csv").read_text() == "account,amount\na,1\nb,many\n"


@pytest.mark.parametrize(
    ("rows", "flags", "code"), [("a,1", [], 0), ("a,x", [], 1), ("a,x", ["--skip-bad-rows"], 3)]
)
def test_dry_run_needs_no_broker_and_saves_nothing(till, rows, flags, code):
    write(f"account,amount\n{rows}\n")
    assert (till.produce(*FROM_FILE, "--dry-run", *flags).exit_code, till.connections) == (code, 0)
    assert list(Path().glob("*rejects*")) == []


def test_a_file_goes_twice_only_with_again(till):
    write("account,amount\na,1\n")
    assert till.produce(*FROM_FILE).exit_code == 0
    refused = till.produce(*FROM_FILE)
    assert (refused.exit_code, len(till.received())) == (1, 1)
    assert "--again" in refused.stderr
    assert (till.produce(*FROM_FILE, "--again").exit_code, len(till.received())) == (0, 2)


@pytest.mark.parametrize(("cause", "code"), [(KeyboardInterrupt, 130), (Unavailable, 1)])
def test_interrupted_load_says_how_to_finish_it(till, monkeypatch, cause, code):
    write("account,amount\n" + "".join(f"a,{number}\n" for number in range(5)))
    monkeypatch.setattr(load, "CHUNK_ROWS", 2)

    def interrupt(connection, call, *_):
        if call == "transactor.begin" and till.records():
            raise cause("away")

    till.cluster.on_call = interrupt
    stopped = till.produce(*FROM_FILE)
    assert stopped.exit_code == code
    assert "2 of 5 rows" in stopped.stderr
    assert "the same command" in stopped.stderr
    till.cluster.on_call = None
    outcome = json.loads(till.produce(*FROM_FILE, "--json").stdout)
    assert (outcome["sent_before"], outcome["sent"]) == (2, 3)
    assert [amount for _, amount, _ in till.received()] == [0, 1, 2, 3, 4]
