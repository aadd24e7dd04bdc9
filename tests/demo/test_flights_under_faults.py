"""The flights example on three real regions, which are killed, frozen and restarted at random."""

import csv
import inspect
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from demo.flights import MISSING, check, totals
from streamshard import Call, Client
from streamshard.examples import flights
from tests.support.flights import write_flights
from tests.support.regions import PATIENCE_S, Regions, assert_exact, outputs
from tests.support.waiting import wait_for


def trickle(client, path, hurry):
    """Keeps work in flight for as long as the faults last."""
    with path.open() as file:
        for count, row in enumerate(csv.DictReader(file)):
            numbers = ("distance", "dep_time", "arr_delay")
            arguments = {name: None if row[name] == MISSING else int(row[name]) for name in numbers}
            call = Call.named("Aircraft", "fly", row["tailnum"], {**arguments, "dest": row["dest"]})
            client.send(call, wait=False)
            if count % 10 == 0:
                hurry.wait(0.05)
    client.flush(PATIENCE_S)


def kill(regions, victim, state, _):
    victim.kill()
    return regions.start(state=state)


def kill_and_lose_the_stores(regions, victim, state, _):
    victim.kill()
    shutil.rmtree(regions.directory / state)
    return regions.start(state=state)


def restart(regions, victim, state, _):
    assert victim.stop() == 0
    return regions.start(state=state)


def freeze(_, victim, __, wait_for_the_others):
    victim.freeze()
    wait_for_the_others()
    victim.thaw()
    return victim


def test_each_flight_counts_once_and_in_order_through_random_faults(broker, app_name, tmp_path):
    topic, path = f"{app_name}-log", tmp_path / "flights.csv"
    source = inspect.getsource(flights).replace('App("flights"', f'App("{app_name}", shards=3')
    (tmp_path / "fleet.py").write_text(source.replace("flight-log", topic))
    log, hurry = write_flights(path, 10_000), threading.Event()
    with Regions("fleet:app", broker.address, tmp_path, settings={"session_timeout": 2}) as regions:
        running = {name: regions.start(state=name) for name in "abc"}

        def settle(without=None):
            regions.wait_until_hosted(app_name, *(running[name] for name in running if name != without))

        settle()
        with Client(app_name, broker.address) as client, ThreadPoolExecutor(1) as pool:
            sending = pool.submit(trickle, client, path, hurry)
            try:
                wait_for(lambda: outputs(regions.kafka, topic), PATIENCE_S, "the first output")
                for fault in random.sample([kill, kill_and_lose_the_stores, restart, freeze], 4):
                    name = random.choice("abc")
                    print(fault.__name__, name)
                    running[name] = fault(regions, running[name], name, partial(settle, without=name))
                    settle()
            finally:
                hurry.set()
            sending.result()
            for tail, flown in log.items():
                assert client.read("Aircraft", tail, timeout=PATIENCE_S)["flights"] == len(flown)
            check(dict(client.list("Aircraft")), totals(path))
        assert_exact(outputs(regions.kafka, topic), log)
