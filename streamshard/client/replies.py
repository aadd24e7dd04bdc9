"""A client's partition of the replies topic."""

import itertools
import logging
import secrets
import threading
from collections.abc import Callable

from streamshard.client.link import Link
from streamshard.errors import StreamshardError, Unavailable
from streamshard.kafka import OutOfRange
from streamshard.kafka.waiting import blocking_part
from streamshard.wire.options import REPLY, Options

log = logging.getLogger("streamshard.client")

Answers = list[tuple[bytes, bytes]]
"""Tokens and replies."""

_POLL_S = 0.1
_BACKOFF_S = 0.5


class Replies:
    """Its offset is fixed on creation, so no reply to one of its tokens can lie before it."""

    def __init__(self, link: Link) -> None:
        self._link = link
        number = secrets.randbelow(link.core.shards)
        self._partition = (link.core.topics.replies, number)
        self._prefix = secrets.token_urlsafe(12).encode() + b"."
        self._header_start = dict(Options(reply=(number, self._prefix)).headers() or ())[REPLY] or b""
        self._counter = itertools.count()
        self._is_closed = threading.Event()
        self._thread: threading.Thread | None = None
        self._is_lost = False
        end_offsets = link.kafka.admin.end_offsets([self._partition])
        self._reader = link.kafka.reader()
        try:
            self._reader.assign(end_offsets)
        except BaseException:
            self._reader.close()
            raise

    def address(self) -> tuple[bytes, tuple[str, bytes]]:
        """A new token, and the header that asks for a reply under it."""
        number = b"%x" % next(self._counter)
        return self._prefix + number, (REPLY, self._header_start + number)

    def poll(self, timeout_s: float) -> Answers:
        if self._is_lost:
            self._reader.assign(self._link.kafka.admin.first_offsets([self._partition]))
            self._is_lost = False
        try:
            batches = self._reader.poll(blocking_part(timeout_s), 2_000)
        except OutOfRange:
            # Retention overtook a client that was suspended. Tokens are unique, so rereading is harmless.
            self._is_lost = True
            return []
        prefix = self._prefix
        return [
            (token, record.value() or b"")
            for fetched in batches
            for record in fetched.records
            if (token := record.key()) and token.startswith(prefix)
        ]

    def serve(self, deliver: Callable[[Answers], None], fail: Callable[[StreamshardError], None]) -> None:
        """Polls on a thread of its own until it is closed."""
        self._thread = threading.Thread(
            target=self._serve, args=(deliver, fail), name="streamshard-replies", daemon=True
        )
        self._thread.start()

    def close(self) -> None:
        self._is_closed.set()
        if self._thread is None:
            self._reader.close()
        elif self._thread is not threading.current_thread():
            self._thread.join(10)

    def _serve(self, deliver: Callable[[Answers], None], fail: Callable[[StreamshardError], None]) -> None:
        try:
            while not self._is_closed.is_set():
                try:
                    if answers := self.poll(_POLL_S):
                        deliver(answers)
                except StreamshardError as error:
                    log.debug("Reading replies failed: %s", error)
                    if not isinstance(error, Unavailable):
                        fail(error)
                    self._is_closed.wait(_BACKOFF_S)
        finally:
            self._reader.close()
