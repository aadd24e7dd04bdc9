"""Schedules and limits in the cluster's status: from the regions' answers, or else from the changelogs."""

from typing import Any

from streamshard.admin.overview import ClusterStatus
from streamshard.catalog import Catalog
from streamshard.client import changelogs
from streamshard.clock import Clock
from streamshard.errors import Unavailable
from streamshard.kafka.protocol import Kafka
from streamshard.model.app import built_in_type
from streamshard.wire.topics import LIMITS, SCHEDULES


def fill(status: ClusterStatus, kafka: Kafka, clock: Clock, catalog: Catalog, timeout_s: float) -> None:
    answers = [region.report for region in status.regions if region.report]

    def stored(type_name: str, what: str) -> list[tuple[str, Any]]:
        """Nothing while a region of its role answers. It notes whether some may be missing."""
        if (placement := catalog.placements.get(type_name)) is None:
            return []
        if any(answer.role == placement.role for answer in answers):
            if any(shard.role == placement.role and shard.state != "running" for shard in status.shards):
                status.incomplete.append(what)
            return []
        topic, codec = catalog.topics.changelog(type_name), built_in_type(type_name, "").state
        partitions = [(topic, n) for n in range(catalog.shards)]
        try:
            table = changelogs.table(kafka, clock, partitions, stall_timeout_s=timeout_s)
            return [(key, codec.detach(data, catalog)) for key, data in table]
        except Unavailable:  # A region that died in a commit hides them until it is fenced.
            status.incomplete.append(what)
            return []

    schedules = [each for answer in answers for each in answer.schedules]
    schedules += [each for _, state in stored(SCHEDULES, "schedules") for each in state.reports()]
    limits = [each for answer in answers for each in answer.limits]
    limits += [state.report(name) for name, state in stored(LIMITS, "limits")]
    status.schedules = list({each.name: each for each in schedules}.values())
    status.limits = sorted({each.name: each for each in limits}.values(), key=lambda each: each.name)
