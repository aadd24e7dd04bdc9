"""Backups and reshards of an app under load, through the command line."""

import json
import random
import threading
from contextlib import contextmanager

import pytest

from streamshard import Client
from streamshard.client import rerouting
from streamshard.kafka import TopicSpec
from tests.support.regions import PATIENCE_S, Regions
from tests.support.treasury import declare
from tests.support.waiting import wait_for

KEYS = [f"k{number}" for number in range(40)]
_ROUNDS_AHEAD = 8
"""So that a slow machine builds no backlog."""


@pytest.fixture
def regions(broker, app_name, tmp_path):
    with Regions(
        "tests.support.treasury:app", broker.address, tmp_path, env={"TREASURY": app_name}
    ) as regions:
        regions.kafka.admin.create([TopicSpec(f"{app_name}-payments", 3)])
        yield regions


@contextmanager
def load(client, app):
    """Moves money by signals and by transactions, and numbers its messages. Yields the rounds so far."""
    rounds, is_done, chance = [0], threading.Event(), random.Random(1)

    def send():
        while not is_done.wait(0.02):
            for key, other in zip(KEYS, KEYS[1:] + KEYS[:1], strict=True):
                client.send(app.Account.count(key, "client", rounds[0] + 1, other), wait=False)
                client.send(app.Account.pay(key, chance.choice(KEYS), chance.randint(1, 99)), wait=False)
            client.send(app.transfer(f"t{rounds[0]}", *chance.sample(KEYS, 2), 1_000), wait=False)
            rounds[0] += 1
            if rounds[0] > _ROUNDS_AHEAD:
                client.result(app.transfer, f"t{rounds[0] - _ROUNDS_AHEAD}", timeout=PATIENCE_S)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        wait_for(lambda: rounds[0] > 10)
        yield rounds
    finally:
        is_done.set()
        sender.join()
    client.flush()


def ran(regions, *words):
    done = regions.command(*words, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout or "{}")


def test_a_busy_app_is_resharded_and_backed_up_and_loses_nothing(regions, app_name, monkeypatch):
    monkeypatch.setattr(rerouting, "LOOK_S", 0.3)
    app, copy_name = declare(app_name, outputs=app_name), f"{app_name}-copy"
    processes = [regions.start(), regions.start()]
    regions.wait_until_hosted(app_name, *processes)
    with Client(app, regions.brokers) as client:
        with load(client, app) as rounds:
            assert ran(regions, "reshard", app_name, "--shards", 7)["entities"] > 0
            assert len(regions.wait_until_hosted(app_name, *processes).shards) == 7
            backup = ran(regions, "backup", app_name, "--to", "backup")
            wait_for(lambda: client._link.rerouter.shards == 7, what="the client to follow")
            goal = rounds[0] + 10
            wait_for(lambda: rounds[0] > goal)

        def accounts():
            found = [client.read(app.Account, key) for key in KEYS]
            is_done = all(list(each.last.values()) == rounds * 2 for each in found)
            return is_done and sum(each.balance for each in found) == 0 and found

        assert not any(each.out_of_order for each in wait_for(accounts, what="all of it to be applied"))
    assert [process.stop() for process in processes] == [0, 0]

    redirect = f"{app_name}-ledger={copy_name}-ledger"
    restored = ran(regions, "restore", "backup", "--as", copy_name, "--shards", 3, "--output", redirect)
    assert (restored["entities"], restored["sha256"]) == (len(KEYS), backup["sha256"])
    assert "same offsets" in restored["notes"][0]
    assert regions.command("resume", copy_name).returncode == 0
    copy = regions.start("--until-idle", env={"TREASURY": copy_name, "TREASURY_OUTPUTS": app_name})
    assert copy.wait() == 0
    with Client(copy_name, regions.brokers) as client:
        states = [state for _, state in client.list("Account")]
    assert any(state["balance"] for state in states)
    assert [sum(state[name] for state in states) for name in ("balance", "out_of_order")] == [0, 0]
