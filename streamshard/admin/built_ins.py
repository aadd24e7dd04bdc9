"""Schedules and limits in the cluster's status: from the regions' answers, or else from the changelogs."""

from collections.abc import Collection, Iterator
from typing import Any

from streamshard.catalog import Catalog
from streamshard.client import changelogs
from streamshard.clock import Clock
from streamshard.kafka.protocol import Kafka
from streamshard.model.app import built_in_type
from streamshard.wire.reports import LimitReport, RegionReport, ScheduleReport
from streamshard.wire.topics import LIMITS, SCHEDULES


def schedules(
    kafka: Kafka, clock: Clock, catalog: Catalog, answers: Collection[RegionReport]
) -> list[ScheduleReport]:
    found = [each for answer in answers for each in answer.schedules]
    if not _is_hosted(catalog, SCHEDULES, answers):
        found = [each for _, state in _stored(kafka, clock, catalog, SCHEDULES) for each in state.reports()]
    return list({each.name: each for each in found}.values())


def limits(
    kafka: Kafka, clock: Clock, catalog: Catalog, answers: Collection[RegionReport]
) -> list[LimitReport]:
    found = [each for answer in answers for each in answer.limits]
    if not _is_hosted(catalog, LIMITS, answers):
        found = [state.report(name) for name, state in _stored(kafka, clock, catalog, LIMITS)]
    return sorted({each.name: each for each in found}.values(), key=lambda each: each.name)


def _is_hosted(catalog: Catalog, type_name: str, answers: Collection[RegionReport]) -> bool:
    placement = catalog.placements.get(type_name)
    return placement is None or any(answer.role == placement.role for answer in answers)


def _stored(kafka: Kafka, clock: Clock, catalog: Catalog, type_name: str) -> Iterator[tuple[str, Any]]:
    topic, codec = catalog.topics.changelog(type_name), built_in_type(type_name, "").state
    partitions = [(topic, n) for n in range(catalog.shards)]
    for key, data in changelogs.table(kafka, clock, partitions):
        yield key, codec.detach(data, catalog)
