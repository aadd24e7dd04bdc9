"""`ctx.uuid()` and `ctx.random()`: hashes of the run and of how many it has drawn."""

import hashlib


class Draws:
    __slots__ = ("_counts", "_id", "_is_one_series", "_run", "renewals")

    def __init__(self, run: str, id: str, version: int) -> None:
        self._run, self._id = run, id
        self._is_one_series = version < 2
        self._counts: dict[str, int] = {}
        self.renewals: list[tuple[int, int]] = []
        """For each retry from a step: that step, and the retry's number."""

    def next(self, series: str, position: int) -> bytes:
        """Each series is counted alone, so code that adds a draw to one leaves the other as it was."""
        series = "" if self._is_one_series else series
        count = self._counts[series] = self._counts.get(series, 0) + 1
        retry = next((f"r{number}" for first, number in reversed(self.renewals) if first <= position), "")
        return hashlib.sha256(f"{self._run}/{series}{count}{retry}/{self._id}".encode()).digest()
