"""A region's progress line, shown while it restores or works through a backlog."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from streamshard.background import background_thread
from streamshard.cli.common.output import counted
from streamshard.cli.common.progress import Progress
from streamshard.wire.reports import RegionReport

if TYPE_CHECKING:
    from streamshard.region.process.region import Region

BACKLOG = 10_000
"""A lag below this is ordinary traffic."""

_REFRESH_S = 0.25


class Activity(NamedTuple):
    description: str
    unit: str
    completed: int
    total: int


class Activities:
    """Reads one from each report in turn. A backlog is measured from where it was first seen."""

    def __init__(self) -> None:
        self._messages_before: int | None = None

    def of(self, report: RegionReport) -> Activity | None:
        if restoring := [
            shard
            for shard in report.shards
            if shard.restored < shard.to_restore
            and (shard.state == "restoring" or (shard.state == "standby" and not report.is_ready))
        ]:
            done, total = sum(s.restored for s in restoring), sum(s.to_restore for s in restoring)
            return Activity(f"Restoring {counted(len(restoring), 'shard')}", "records", done, total)
        lag, messages = sum(shard.lag for shard in report.shards), report.counters.get("messages", 0)
        if lag < (BACKLOG if self._messages_before is None else BACKLOG // 10):
            self._messages_before = None
            return None
        if self._messages_before is None:
            self._messages_before = messages
        done = messages - self._messages_before
        return Activity("Catching up", "messages", done, done + lag)


@contextmanager
def show_activity(region: "Region") -> Iterator[None]:
    with background_thread("streamshard-progress", partial(_draw, region)):
        yield


def _draw(region: "Region", is_over: threading.Event) -> None:
    activities, unit = Activities(), None
    progress: Progress | None = None
    with ExitStack() as shown:
        while not is_over.wait(_REFRESH_S):
            report = region.latest_report
            activity = None if report is None else activities.of(report)
            if activity is None or activity.unit != unit:
                shown.close()
                progress = unit = None
            if activity is not None:
                unit = activity.unit
                progress = progress or shown.enter_context(Progress(activity.description, unit=unit))
                progress.update(activity.completed, activity.total, activity.description)
