import pytest

from streamshard.admin.backups.archive import Archive
from streamshard.admin.backups.backup import back_up
from streamshard.admin.backups.restore import Plan, restore
from streamshard.admin.moving.reshard import reshard
from streamshard.catalog.setup import open_by_name
from streamshard.kafka import TopicSpec
from streamshard.testing import Cluster
from streamshard.testing import cluster as clusters
from streamshard.testing.kafka import MemoryCluster


class Operator:
    """The commands, on clusters in memory."""

    def __init__(self, directory, monkeypatch):
        self._directory, self._monkeypatch = directory, monkeypatch
        self.restored = None

    def back_up(self, cluster, name="backup"):
        kafka, path = cluster.kafka.connect("operator"), str(self._directory / name)
        back_up(kafka, cluster.clock, open_by_name(kafka, cluster.clock, cluster.app.name), path)
        return path

    def reshard(self, cluster, shards):
        kafka = cluster.kafka.connect("operator")
        done = reshard(kafka, cluster.clock, open_by_name(kafka, cluster.clock, cluster.app.name), shards)
        cluster.core.catalog.refresh()
        if cluster.regions:
            cluster._wait_until_ready()
        return done

    def restore(self, path, app, now, *, prepare=None, options=None, **plan):
        """A new cluster, on which the app is still paused."""

        def with_app(clock):
            memory = MemoryCluster(clock, cluster_id="other")
            kafka = memory.connect("operator")
            kafka.admin.create([TopicSpec(topic, 4) for topic in app.sources])
            if prepare:
                prepare(memory)
            self.restored = restore(kafka, clock, Archive(path), Plan(app.name, **plan))
            return memory

        with self._monkeypatch.context() as patch:
            patch.setattr(clusters, "MemoryCluster", with_app)
            return Cluster(app, now=now, regions=2, **(options or {}))


@pytest.fixture
def operator(tmp_path, monkeypatch):
    return Operator(tmp_path, monkeypatch)
