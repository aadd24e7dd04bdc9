"""Limits and schedules go on in a new layout."""

import pytest

from streamshard.testing import Cluster
from tests.limits.test_rate_limits import assert_rate, build, report, start
from tests.schedules import test_schedules as schedules


@pytest.mark.parametrize("is_restored", [False, True])
def test_a_limit_holds_and_loses_no_permit(operator, is_restored):
    shop = build(3, rate=2, per=2, concurrency=3)
    with start(shop, regions=2) as cluster:
        for n in range(10):
            cluster.send(shop.pay(f"p{n}"))
            cluster.send(shop.Card.charge(f"c{n}"))
        cluster.advance(3.5)
        if is_restored:
            path = operator.back_up(cluster)
        else:
            operator.reshard(cluster, 7)
            assert_all_are_served(shop)
            return
    with operator.restore(path, shop.app, cluster.now, shards=3) as shop.cluster:
        shop.cluster.resume()
        assert_all_are_served(shop)


def assert_all_are_served(shop):
    shop.cluster.advance(60)
    assert (len(set(shop.ids)), shop.most) == (20, 3)
    assert_rate(shop.starts, 2, 2_000)
    assert (report(shop.cluster).held, report(shop.cluster).waiting) == (0, 0)


def test_a_schedule_runs_once_and_can_still_be_changed(operator):
    with Cluster(schedules.build("0 * * * *"), regions=2) as cluster:
        cluster.advance(1.25 * schedules.HOUR)
        operator.reshard(cluster, 7)
        cluster.advance(schedules.HOUR)
        cluster.restart(app=schedules.build("30 * * * *"))
        cluster.advance(schedules.HOUR)
        assert cluster.emitted("runs") == ["01:00", "02:00", "02:30"]
