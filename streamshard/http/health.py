"""The probes and the metrics, for all the regions behind the port.

The port is healthy while any of its regions turns and may commit: the supervisor replaces a single worker
that died or hung, and restarting the others would not help. It is ready when all of them are.
"""

from collections.abc import Callable
from typing import TypeAlias

from streamshard.clock import Clock
from streamshard.http.application import Route
from streamshard.http.board import Notice
from streamshard.http.exchange import ALWAYS, JSON, Request, Response, json_response
from streamshard.http.failures import RETRY_AFTER
from streamshard.telemetry.metrics import render

Notices: TypeAlias = Callable[[], list[Notice | None]]
"""One for each worker. A proxy has none."""

STALLED_S = 30.0

_PROMETHEUS = ((b"content-type", b"text/plain; version=0.0.4; charset=utf-8"), *ALWAYS)


class Health:
    def __init__(self, notices: Notices, clock: Clock) -> None:
        self._notices = notices
        self._clock = clock

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/healthz", self._health, kind="probe"),
            Route("GET", "/readyz", self._readiness, kind="probe"),
            Route("GET", "/metrics", self._metrics, kind="metrics"),
        ]

    async def _health(self, _: Request) -> Response:
        states = list(map(self._state, self._notices()))
        return _verdict(not states or "ready" in states or "not ready" in states, states)

    async def _readiness(self, _: Request) -> Response:
        states = list(map(self._state, self._notices()))
        return _verdict(all(state == "ready" for state in states), states)

    async def _metrics(self, _: Request) -> Response:
        reports = [notice.report for notice in self._notices() if notice and notice.report]
        return Response(render(reports).encode(), 200, _PROMETHEUS)

    def _state(self, notice: Notice | None) -> str:
        if notice is None:
            return "down"
        if self._clock.monotonic_s() - notice.last_turn_s > STALLED_S:
            return "stalled"
        if notice.report is not None and notice.report.is_refused:
            return "cannot commit"
        return "ready" if notice.is_ready else "not ready"


def _verdict(passes: bool, states: list[str]) -> Response:
    response = json_response({"ok": passes, "workers": states})
    return response if passes else Response(response.body, 503, JSON + RETRY_AFTER)
