"""Workflows on real Apache Kafka, while their regions are killed."""

import asyncio
import itertools
import os
import random
from collections import defaultdict

import pytest

from streamshard import AsyncClient, Client
from tests.support import ledger_bank
from tests.support.invoking import invoke
from tests.support.ledger_bank import Approved, Refused
from tests.support.regions import Regions, outputs
from tests.support.waiting import wait_for

TRANSFERS = int(os.environ.get("TEST_TRANSFERS", "160"))
"""Thousands also need `-o faulthandler_timeout=0`."""
TOGETHER = min(TRANSFERS // 2, 240)
"""Two regions share this many, through Kafka. One does the rest alone, and takes shortcuts."""
KILLS = {*range(60, TOGETHER, 60), *range(TOGETHER + 40, TRANSFERS, 2_000)}
ACCOUNTS = [f"a{number}" for number in range(50)]
OPENING = 1_000
IN_FLIGHT = 25
PATIENCE_S = 200
APP = "tests.support.ledger_bank:app"


@pytest.fixture
def regions(broker, app_name, tmp_path):
    with Regions(APP, broker.address, tmp_path, env={ledger_bank.NAME_VARIABLE: app_name}) as opened:
        yield opened


async def transfer_under_kills(app, regions):
    """Returns the outcome of each transfer: its bookings, or None if it was refused."""
    Account, transfer = app.entities["Account"].cls, app.workflows["transfer"]
    chance, numbers, outcomes = random.Random(1), iter(range(TRANSFERS)), {}
    running = {state: regions.start(state=state) for state in "ab"}
    has_left = asyncio.Event()
    victims = itertools.cycle("ba")

    async def teller():
        for number in numbers:
            id, (source, target), amount = f"t{number}", chance.sample(ACCOUNTS, 2), chance.randint(1, 500)
            if number > TOGETHER + 20:
                await has_left.wait()
            if number in KILLS:
                running[state := next(victims) if number < TOGETHER else "a"].kill()
                running[state] = regions.start(state=state)
            elif number == TOGETHER:
                await asyncio.to_thread(regions.wait_until_hosted, app.name, *running.values())
                assert await asyncio.to_thread(running.pop("b").stop) == 0
                has_left.set()
            try:
                await client.call(transfer(id, source, target, amount, number % 3 == 0), timeout=PATIENCE_S)
                outcomes[id] = {source: -amount, target: amount}
            except Refused:
                outcomes[id] = None

    async with AsyncClient(app, regions.brokers) as client:
        for account in ACCOUNTS:
            await client.send(Account.book(account, "opening", OPENING), wait=False)
        await asyncio.to_thread(regions.wait_until_hosted, app.name, *running.values())
        await asyncio.gather(*(teller() for _ in range(IN_FLIGHT)))
        # A read goes behind the last releases of the refused transfers.
        await asyncio.gather(*(client.status(Account, each, timeout=PATIENCE_S) for each in ACCOUNTS))
        assert [lock async for lock in client.locks()] == []
        states = {each.id: each.state async for each in client.workflows(transfer)}
        assert states == {id: "completed" if booked else "failed" for id, booked in outcomes.items()}
        assert len(regions.processes) == 2 + len(KILLS)
        return outcomes, {key: account.balance async for key, account in client.list(Account)}


@pytest.mark.timeout(360 + TRANSFERS // 10)
def test_transfers_are_all_or_nothing_while_regions_are_killed(regions, app_name):
    outcomes, balances = asyncio.run(transfer_under_kills(ledger_bank.declare(app_name), regions))
    done = {id: booked for id, booked in outcomes.items() if booked}
    assert len(outcomes) == TRANSFERS
    assert TRANSFERS / 3 < len(done) <= TRANSFERS * 2 / 3
    assert sum(balances.values()) == OPENING * len(ACCOUNTS)
    booked = defaultdict(dict)
    for account, entries in outputs(regions.kafka, f"{app_name}-ledger").items():
        totals = list(itertools.accumulate(entry["amount"] for entry in entries))
        assert totals == [entry["balance"] for entry in entries]
        assert totals[-1] == balances[account]
        for entry in entries:
            assert account not in booked[entry["transfer"]]
            booked[entry["transfer"]][account] = entry["amount"]
    assert booked == {"opening": dict.fromkeys(ACCOUNTS, OPENING), **done}


def test_an_open_transaction_survives_a_kill_and_the_commands_explain_it(regions, app_name):
    def command(*words):
        return invoke(*words[:2], app_name, *words[2:], brokers=regions.brokers)

    app, wait = ledger_bank.declare(app_name), ("--timeout", PATIENCE_S)
    escrow, first = app.workflows["escrow"], regions.start(state="a")
    with Client(app, regions.brokers) as client:
        for id, account in (("e-1", "alice"), ("e-2", "bob")):
            started = command("workflow", "start", "escrow", id, f'{{"account": "{account}", "amount": 5}}')
            assert started.code == 0
        wait_for(
            lambda: all(client.status(escrow, id, timeout=PATIENCE_S).steps == 3 for id in ("e-1", "e-2"))
        )
        first.kill()
        assert [(row["key"], row["id"]) for row in command("locks", "list", "--json").rows] == [
            ("alice", "e-1"),
            ("bob", "e-2"),
        ]
        assert "the journals of 2 running workflows" in regions.command("workflow", "check", APP).stderr
        regions.start(state="a")
        client.send(app.workflows["transfer"]("t\x1b", "alice", "carol", 2))
        shown = command("workflow", "show", "transfer", "t\x1b", *wait).out
        assert "transfer 't\\x1b' is running" in shown
        assert "Account 'alice' is locked by escrow 'e-1'" in shown
        assert "waits for step 2: wait approved" in command("workflow", "show", "escrow", "e-1", *wait).out

        assert command("locks", "break", "Account", "bob", "--json", *wait).rows[0]["outcome"] == "broken"
        assert command("workflow", "notify", "escrow", "e-1", Approved.name, "true").code == 0
        again = '{"source": "x", "target": "y", "amount": 1}'
        assert command("workflow", "start", "transfer", "t\x1b", again, "--wait", *wait).out == "3\n"
        assert {key: each["balance"] for key, each in client.list("Account")} == {"alice": 3, "carol": 2}
    rows = command("workflow", "list", "escrow", "--json").rows
    assert [(row["id"], row["state"]) for row in rows] == [("e-1", "completed"), ("e-2", "cancelled")]
    assert "An operator broke" in command("workflow", "list", "--state", "cancelled").out
    assert "Result: 5" in command("workflow", "show", "escrow", "e-1", *wait).out
    for words, code, said in [
        (("workflow", "cancel", "escrow", "e-1", *wait), 1, "is not running"),
        (("workflow", "show", "escrow", "e-3", *wait), 1, "never started"),
        (("locks", "break", "Account", "bob", *wait), 1, "is not locked"),
        (("workflow", "start", "Account", "a"), 2, "is an entity type"),
        (("workflow", "notify", "escrow", "e-1", "approved", "yes"), 2, "must be JSON"),
    ]:
        ran = command(*words)
        assert (ran.code, said in ran.err) == (code, True), ran.err
