"""A Java program uses an app through docs/wire-format.md."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from streamshard.devbroker import classpath
from streamshard.devbroker.java import java
from tests.support.broker import require_java
from tests.support.regions import Regions

APP = """
from datetime import datetime
from decimal import Decimal
from streamshard import App, Context, Entity, Event, OperationError, op

app = App("{name}", shards=3)
Approved = Event("approved", Decimal)

class Overdrawn(OperationError): ...

@app.entity
class Account(Entity):
    balance: Decimal = Decimal(0)
    memo: str | None = None
    noted: datetime | None = None

    @op
    def deposit(self, amount: Decimal) -> Decimal:
        self.balance += amount
        return self.balance

    @op
    def withdraw(self, amount: Decimal) -> Decimal:
        if amount > self.balance:
            raise Overdrawn("insufficient funds")
        return self.deposit(-amount)

    @op
    def note(self) -> None:
        self.memo = self.ctx.message.headers["memo"].decode()
        self.noted = self.ctx.message.timestamp

    @op
    def close(self) -> None:
        self.ctx.delete()

@app.workflow
async def transfer(ctx: Context, source: str, target: str) -> Decimal:
    amount = await ctx.wait_for(Approved)
    async with ctx.transaction((Account, source), (Account, target)):
        left = await ctx.call(Account.withdraw(source, amount))
        await ctx.call(Account.deposit(target, amount))
    return left
"""


def run_java(*words):
    quick_start = [
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    ]
    command = [java(), *quick_start, "-cp", classpath(), Path(__file__).with_name("WireClient.java"), *words]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=200)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_java_signals_calls_runs_a_workflow_and_reads_a_changelog(broker, app_name, tmp_path):
    require_java()
    if not shutil.which("javac", path=Path(java()).resolve().parent):
        pytest.skip("This Java has no compiler. Install a JDK.")
    (tmp_path / "bank.py").write_text(APP.format(name=app_name))
    with Regions("bank:app", broker.address, tmp_path) as regions:
        region = regions.start()
        regions.wait_until_hosted(app_name, region)
        seen = run_java(broker.address, app_name)
        assert "forwarded" not in region.log

    assert seen["call"] == seen["repeat"] == {"result": "105.50"}
    assert seen["refusal"]["error"] == {
        "type": "Overdrawn",
        "message": "insufficient funds",
        "traceback": "",
        "refusal": "bank:Overdrawn",
        "properties": {},
    }
    assert seen["absent"] == seen["event"] == {"result": None}
    assert seen["result"] == seen["attached"] == {"result": "75.50"}
    assert (seen["status"]["result"]["state"], seen["cancel"]) == ("running", {"result": True})
    assert [seen[step]["error"]["type"] for step in ("cancelled", "unknown")] == [
        "Cancelled",
        "NoSuchWorkflow",
    ]
    alice = {"balance": "75.50", "memo": None, "noted": None}
    assert seen["read"] == {"result": alice}
    assert seen["changelog"] == {
        "alice": alice,
        "Zoë 東京": {"balance": "30", "memo": "from Java", "noted": 1_700_000_000_000_000},
    }
    (letter,) = seen["dead letters"]
    assert (letter["key"], json.loads(letter["value"])["args"]) == ("alice", {"amount": "five"})
    assert letter["streamshard.dead.topic"] == f"{app_name}.Account"
    assert "five" in letter["streamshard.dead.cause"]
