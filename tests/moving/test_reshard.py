import itertools

import pytest

from streamshard.admin.cluster import ClusterView
from streamshard.catalog.setup import open_app
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.testing import Cluster
from streamshard.testing.kafka import Crashed
from streamshard.wire.moves import moved_to
from tests.support import midway
from tests.support.treasury import declare


@pytest.fixture
def cluster():
    with Cluster(declare(), regions=2) as cluster:
        yield cluster


@pytest.mark.parametrize("counts", [[8], [7], [6, 9]])
def test_everything_that_was_under_way_finishes(cluster, operator, counts):
    midway.begin(cluster)
    midway.leave_input(cluster)
    for shards in counts:
        assert operator.reshard(cluster, shards).messages > 0
    cluster.add_region()
    cluster.add_region()
    midway.finish(cluster)


def test_running_regions_follow(cluster, operator):
    midway.begin(cluster)
    regions = dict(cluster.regions)
    for number in (2, 3):
        for key, other in midway.PAIRS:
            cluster.send(cluster.app.Account.count(key, "client", number, other), wait=False)
    operator.reshard(cluster, 10)
    assert cluster.regions == regions
    assert [len(region.shards) for region in regions.values()] == [5, 5]
    midway.finish(cluster)


def test_a_run_that_is_killed_at_any_call_is_finished_by_the_next(cluster, operator, monkeypatch):
    monkeypatch.setattr("streamshard.admin.moving.transactions._MOST_RECORDS", 1)
    midway.begin(cluster)
    midway.leave_input(cluster)
    changes = ("transactor.commit", "admin.add_partitions", "producer.write")
    for deaths in itertools.count():
        # Each run dies before or just after the first thing that it changes.
        def die(connection, operation, phase, wanted=("before", "after")[deaths % 2]):
            if connection.name == "operator" and operation in changes and phase == wanted:
                connection.crash()

        cluster.kafka.on_call = die
        try:
            operator.reshard(cluster, 7)
            break
        except Crashed:
            if deaths % 2:  # Otherwise the read would wait for the open transaction.
                assert cluster.read(cluster.app.Account, "k1").balance == 93
    assert deaths > 40
    cluster.add_region()
    midway.finish(cluster)


def test_regions_wait_for_an_interrupted_reshard_and_say_so(cluster, operator):
    cluster.send(cluster.app.Account.deposit("a", 1))

    def die(connection, operation, phase):
        if (operation, phase) == ("admin.add_partitions", "after"):
            connection.crash()

    cluster.kafka.on_call = die
    with pytest.raises(Crashed):
        operator.reshard(cluster, 8)
    cluster.kafka.on_call = None
    cluster.send(cluster.app.Account.deposit("a", 1))
    cluster._start("late", "")
    cluster.advance(60)
    for region in cluster.regions.values():
        assert not region.shards
        assert "reshard treasury --shards 8" in region.report().problem
    view = ClusterView(cluster.kafka.connect(), cluster.clock, "treasury")
    assert view.status(timeout_s=0).resharding_to == 8
    with pytest.raises(ConfigurationError, match="Finish that first, with --shards 8"):
        operator.reshard(cluster, 9)
    with pytest.raises(Unavailable, match="reshard"):
        operator.back_up(cluster)
    operator.reshard(cluster, 8)
    assert cluster.call(cluster.app.Account.deposit("a", 1)) == 3


def test_a_reader_tells_a_move_from_a_deletion(cluster, operator):
    midway.begin(cluster)
    operator.reshard(cluster, 8)
    last = {}
    for number in range(8):
        for record in cluster.kafka.committed(("treasury.Account.changelog", number)):
            last[record.key().decode(), number] = record
    moved = {
        key: moved_to(r) for (key, _), r in last.items() if r.value() is None and moved_to(r) is not None
    }
    assert len(moved) > 5
    assert all(last[key, target].value() is not None for key, target in moved.items())
    assert not any(key.startswith("gone-") for key in moved)


def test_sources_go_on_where_they_were(cluster, operator):
    cluster.kafka.connect().admin.add_partitions("treasury-payments", 12)
    cluster.advance(3)
    for shards in (5, 10, 10):
        for partition in range(12):
            cluster.feed("treasury-payments", 1, key="a", partition=partition)
        operator.reshard(cluster, shards)
    assert cluster.read(cluster.app.Account, "a").balance == 36


def test_a_client_changes_to_the_new_count_only_once_its_messages_are_taken(cluster, operator):
    Account, link = cluster.app.Account, cluster._link
    operator.reshard(cluster, 8)
    link.producer = link.rerouter
    cluster.pause()
    for key in midway.KEYS:
        cluster.send(Account.count(key, "client", 1))
    assert not link.rerouter.change_over()
    cluster.resume()
    assert link.rerouter.change_over()
    forwarded = sum(region.env.counters["forwarded"] for region in cluster.regions.values())
    for key in midway.KEYS:
        cluster.send(Account.count(key, "client", 2))
    assert sum(region.env.counters["forwarded"] for region in cluster.regions.values()) == forwarded > 0
    assert {cluster.read(Account, key).last["client"] for key in midway.KEYS} == {2}


def test_an_operators_pause_outlasts_it(cluster, operator):
    cluster.pause()
    cluster.send(cluster.app.Account.deposit("a", 1))
    operator.reshard(cluster, 8)
    assert cluster.emitted("treasury-ledger") == []
    cluster.resume()
    assert cluster.emitted("treasury-ledger") == [{"amount": 1}]


def test_the_declared_count_is_then_only_the_first(cluster, operator):
    kafka = cluster.kafka.connect()
    with pytest.raises(ConfigurationError, match="streamshard reshard"):
        open_app(kafka, cluster.clock, declare(shards=8), cluster.settings)
    operator.reshard(cluster, 6)
    for declared in (4, 6, 8):
        assert open_app(kafka, cluster.clock, declare(shards=declared), cluster.settings).shards == 6
    assert cluster.app.shards == 4


def test_fewer_shards_and_the_first_format_are_refused(cluster, operator):
    with pytest.raises(ConfigurationError, match="restore --shards 3"):
        operator.reshard(cluster, 3)
    with (
        Cluster(declare(), settings={"max_format": 1}) as old,
        pytest.raises(Unavailable, match="later format"),
    ):
        operator.reshard(old, 8)
