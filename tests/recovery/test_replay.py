"""`streamshard replay`."""

import contextlib
import json
import shutil

import pytest

from streamshard import Client
from streamshard.store.rocks import RocksStores
from streamshard.wire import keys
from tests.support import counting
from tests.support.regions import Regions, assert_exact, outputs


@pytest.fixture
def regions(broker, app_name, tmp_path):
    env = {"COUNTING_APP": app_name}
    with Regions("tests.support.counting:app", broker.address, tmp_path, env=env) as regions:
        yield regions


def replay(regions, *options):
    done = regions.command("replay", regions.app, "--state-dir", "a", "--json", *options)
    return done.returncode, [json.loads(line) for line in done.stdout.splitlines()], done.stderr


def test_replay_rebuilds_lost_files_and_verify_finds_a_store_that_differs(regions, app_name, tmp_path):
    with Client(counting.build(app_name), regions.brokers) as client:
        load = counting.Load(client)
        load.send()
        client.flush()
        assert regions.start("--until-idle", state="a").wait() == 0
        shutil.rmtree(tmp_path / "a")
        code, _, said = replay(regions, "--verify")
        assert (code, "has no stores" in said) == (2, True)

        code, rows, _ = replay(regions)
        assert (code, sum(row["entities"] for row in rows)) == (0, 16)

        (shard,) = tmp_path.glob(f"a/**/shard-{client.core.shard_of('k0')}")
        with contextlib.closing(RocksStores(shard.parent, 1 << 24).open(client.core.shard_of("k0"))) as store:
            store.write([(keys.state_prefix("Counter"), {b"k0": None, b"stray": b"?"})])
        code, rows, said = replay(regions, "--verify")
        assert (code, sum(row["differences"] for row in rows)) == (1, 2)
        assert "Counter 'k0' is missing from the local store" in said
        assert "Counter 'stray' is only in the local store" in said

        assert replay(regions)[0] == replay(regions, "--verify")[0] == 0
        load.send()
    assert regions.start("--until-idle", state="a").wait() == 0
    assert_exact(outputs(regions.kafka, f"{app_name}-totals"), load.expected)
