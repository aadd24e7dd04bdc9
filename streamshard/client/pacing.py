"""How long a client's calls may gather, when Kafka is slow and other calls are already out.

A broker serves a connection's requests in turn, each with its own wait for replicas. A trickle of calls is a
request each, and slows the very commits that they wait for. A region takes them only once for each commit
anyway, so sending them a few times in that span gets them answered sooner.
"""

_SHARE_OF_REPLY = 1 / 3
_CONFIRMATIONS = 4
_LEAST_S, _MOST_S = 0.02, 0.2
_WEIGHT = 0.25


class Pacer:
    def __init__(self) -> None:
        self._confirmation_s = self._reply_s = 0.0
        self._sent_s = 0.0

    def sent(self, now_s: float) -> None:
        self._sent_s = now_s

    def confirmed(self, took_s: float) -> None:
        self._confirmation_s += (took_s - self._confirmation_s) * _WEIGHT

    def answered(self, took_s: float) -> None:
        self._reply_s += (took_s - self._reply_s) * _WEIGHT

    def wait_s(self, now_s: float) -> float:
        """Slow answers alone are no reason to wait, since the operations themselves may be slow."""
        gap_s = min(self._reply_s * _SHARE_OF_REPLY, self._confirmation_s * _CONFIRMATIONS, _MOST_S)
        return max(self._sent_s + gap_s - now_s, 0.0) if gap_s >= _LEAST_S else 0.0
