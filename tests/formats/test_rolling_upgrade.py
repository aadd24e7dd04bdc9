"""The first release, taken from git's history, runs beside today's code on a real broker."""

import io
import itertools
import subprocess
import sys
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from streamshard import Client
from streamshard.catalog.setup import open_by_name
from streamshard.clock import SystemClock
from tests.formats import rolling_app
from tests.support.regions import ROOT, Regions, assert_exact, committed, outputs
from tests.support.waiting import wait_for

FIRST_RELEASE = "e391d1f"
KEYS = [f"k{number}" for number in range(8)]


@pytest.fixture
def old(tmp_path):
    """The environment in which `streamshard` is the first release."""
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "streamshard"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This checkout's history lacks the first release, {FIRST_RELEASE}.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "old", filter="data")
    return {"PYTHONPATH": str(tmp_path / "old"), "PYTHONDONTWRITEBYTECODE": ""}


def keep_busy(client, app, stop):
    """Returns how many rounds it sent. Each message is sent twice, with one id."""
    account = app.entities["Account"].cls
    for number in itertools.count():
        for key in KEYS * 2:
            client.send(account.book(key, number), id=f"book-{number}", wait=False)
        if number % 4 == 0:
            client.send(app.workflows["transfer"](f"t{number}", f"from{number}", "to"), wait=False)
        client.flush()
        if stop.wait(0.05):
            return number + 1


def test_a_rolling_restart_goes_both_ways_until_the_last_old_region_leaves(broker, app_name, tmp_path, old):
    app, stop = rolling_app.declare(app_name), threading.Event()
    tally, transfer = app.entities["Tally"].cls, app.workflows["transfer"]
    (tmp_path / "rolling.py").write_text(Path(rolling_app.__file__).read_text())
    with Regions("rolling:app", broker.address, tmp_path, env={"ROLLING_APP": app_name}) as regions:
        first = regions.start(state="a", env=old)
        regions.wait_until_hosted(app_name, first)
        catalog = open_by_name(regions.kafka, SystemClock(), app_name)

        def stored_format():
            catalog.refresh()
            return catalog.format

        with Client(app, brokers=broker.address) as client, ThreadPoolExecutor(1) as pool:
            client.send(transfer("throughout", "x", "y", True))
            load = pool.submit(keep_busy, client, app, stop)
            try:
                second = regions.start(state="b")
                regions.wait_until_hosted(app_name, first, second)
                assert second.stop() == 0
                regions.wait_until_hosted(app_name, first)
                second = regions.start(state="b")
                regions.wait_until_hosted(app_name, first, second)
                assert stored_format() == 1
                assert first.stop() == 0
                wait_for(lambda: stored_format() == 2)
                refused = regions.start(state="a", env=old)
                assert refused.wait() != 0
                assert "Upgrade streamshard" in refused.log
                assert "has started" not in refused.log
            finally:
                stop.set()
            rounds = load.result()

            client.notify(transfer, "throughout", rolling_app.Approved, 7)
            assert client.result(transfer, "throughout") == 7
            numbers = range(0, rounds, 4)
            assert [client.result(transfer, f"t{number}") for number in numbers] == [1] * len(numbers)
            wait_for(lambda: client.read(tally, "to").moved == len(numbers))
            done = tally(counted=rounds, is_reminded=True)
            wait_for(lambda: all(client.read(tally, key) == done for key in KEYS))
        assert_exact(outputs(regions.kafka, f"{app_name}-log"), dict.fromkeys(KEYS, range(rounds)))
        assert committed(regions.kafka, f"{app_name}.dead-letters") == []
        command = [sys.executable, "rolling.py"]
        said = subprocess.run(command, cwd=tmp_path, env=regions.env | old, capture_output=True, text=True)
        assert said.stdout == "2 2\n", said.stderr
        assert second.is_running
