"""An app moves to the latest format while it runs, and only once every region agrees."""

from dataclasses import replace

import pytest

from streamshard import App, Entity, op
from streamshard.admin.cluster import ClusterView
from streamshard.catalog.entries import Upgrade
from streamshard.catalog.upgrade import require_format
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.testing import Cluster
from streamshard.wire import journal, messages, stored

app = App("till", shards=3)


@app.entity
class Till(Entity):
    total: int = 0

    @op
    def add(self, amount: int) -> int:
        self.total += amount
        self.ctx.send(Safe.touch(self.ctx.key), delay=30, name="later")
        return self.total


@app.entity(role="heavy")
class Safe(Entity):
    touches: int = 0

    @op
    def touch(self) -> None:
        self.touches += 1


@pytest.fixture
def held():
    with Cluster(app, regions=2, settings={"max_format": 1}) as cluster:
        cluster.call(Till.add("a", 1))
        yield cluster


def formats(cluster):
    return {region.env.format for region in cluster.regions.values()}


def pass_time(cluster):
    for _ in range(20):
        cluster.advance(1)


def obstacle(cluster):
    return ClusterView(cluster.kafka.connect("status"), cluster.clock, "till").status().format_obstacle


def test_a_new_app_starts_in_the_latest_format():
    with Cluster(app) as cluster:
        assert formats(cluster) == {2}
        assert len({region.env.incarnation for region in cluster.regions.values()} - {""}) == 1


def test_one_region_holds_the_format_and_the_rest_follow_its_leaving_with_no_restart(held):
    last, *others = held.regions
    held.settings = replace(held.settings, max_format=2)
    for name in others:
        role = held.regions[name].env.settings.role
        held.stop_region(name)
        held.add_region(name, role=role)
    pass_time(held)
    assert formats(held) == {1}
    assert obstacle(held).endswith(f"or set max_format: {last}.")
    codecs = [*stored.CODECS, *journal.CODECS, *messages.CODECS]
    later = tuple(schema.prefix for codec in codecs for n, schema in codec.schemas.items() if n > 1)
    assert not [r for r in held.records("till.engine") if (r.value or b"").startswith(later)]
    with pytest.raises(Unavailable, match="Erasing needs a later format than 1"):
        require_format(held.core.catalog, 2, "Erasing")

    held.stop_region(last, crash=True)
    pass_time(held)
    assert formats(held) == {2}
    assert {region.env.incarnation for region in held.regions.values()} == {""}
    assert held.read(Safe, "a").touches == 1
    require_format(held.core.catalog, 2, "Erasing")


def test_a_role_with_no_region_holds_the_format(held):
    for name in list(held.regions):
        held.stop_region(name)
    held.settings = replace(held.settings, max_format=2)
    held.add_region()
    pass_time(held)
    assert (formats(held), obstacle(held)) == ({1}, "These roles have no region: heavy.")
    held.add_region(role="heavy")
    pass_time(held)
    assert formats(held) == {2}


def test_the_format_never_falls(held):
    held.upgrade()
    held.settings = replace(held.settings, max_format=1)
    held.restart(crash=True, lose_disks=True)
    assert formats(held) == {2}
    assert held.call(Till.add("a", 1)) == 2


def test_a_region_refuses_an_app_that_is_moving_to_a_format_that_it_lacks(held):
    held.core.catalog.publish([Upgrade(3, "announced")])
    with pytest.raises(ConfigurationError, match="format 3; this release reads 2"):
        held.add_region()
