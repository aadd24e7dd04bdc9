"""The server beside a region, in its process."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streamshard.background import background_thread
from streamshard.http.board import Board, Notice
from streamshard.http.port import Port
from streamshard.model.app import App
from streamshard.settings import Settings

if TYPE_CHECKING:
    from streamshard.region.process.region import Region

log = logging.getLogger("streamshard.http")

_POST_EVERY_S = 0.25


@dataclass(frozen=True)
class Hosting:
    app: App
    settings: Settings
    port: Port
    is_shared: bool = False
    """Another process reads the board."""

    @contextmanager
    def attach(self, region: "Region") -> Iterator[None]:
        from streamshard.http.server import serving

        board = Board(self.port.board, self.port.workers)

        def notices() -> list[Notice | None]:
            found: list[Notice | None] = board.read() if self.is_shared else [None]
            found[self.port.worker] = _notice(region)
            return found

        with self._posting(board, region), serving(self.app, self.settings, self.port, notices) as ended:
            ended.add_done_callback(lambda _: region.request_stop())
            if not self.is_shared:
                announce(self.port)
            yield
        _raise_failure(ended)

    @contextmanager
    def _posting(self, board: Board, region: "Region") -> Iterator[None]:
        if not self.is_shared:
            yield
            return
        # Before this worker serves, so that the others never call it down while it answers.
        board.post(self.port.worker, _notice(region))

        def post(is_over: threading.Event) -> None:
            while not is_over.wait(_POST_EVERY_S):
                board.post(self.port.worker, _notice(region))
            board.post(self.port.worker, None)

        with background_thread("streamshard-board", post):
            yield


def announce(port: Port) -> None:
    log.info("Serving HTTP and the dashboard at http://%s/", port.address)


def _notice(region: "Region") -> Notice:
    report = region.latest_report
    return Notice(region.last_turn_s, region.is_ready, report)


def _raise_failure(ended: Future[None]) -> None:
    if ended.done():
        ended.result()
