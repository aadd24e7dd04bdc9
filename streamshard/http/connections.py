"""Bounds on a request that is still arriving, which uvicorn does not set."""

import asyncio
from http import HTTPStatus

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from streamshard.http.failures import error_response

HEAD_BYTES = 64 << 10
ARRIVAL_S = 60.0


class Connection(HttpToolsProtocol):
    """A request that comes in one piece, as nearly all do, costs no timer."""

    _head_bytes = 0
    _is_in_head = _is_arriving = False
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._deadline = self.loop.call_later(ARRIVAL_S, transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._is_in_head:
            self._head_bytes += len(data)
            if self._head_bytes > HEAD_BYTES:
                self._refuse(431, "TooLarge", f"The path and headers are over {HEAD_BYTES:,} bytes.")
                return
        super().data_received(data)
        if self._is_arriving and self._deadline is None:
            self._deadline = self.loop.call_later(ARRIVAL_S, self.transport.abort)

    def on_message_begin(self) -> None:
        self._is_in_head = self._is_arriving = True
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._is_in_head = False
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._is_arriving = False
        self._cancel_deadline()
        super().on_message_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(400, "BadRequest", "This is not valid HTTP/1.1. Percent-encode keys in the path.")

    def _refuse(self, status: int, kind: str, message: str) -> None:
        body = error_response(status, kind, message).body
        self.transport.write(
            b"HTTP/1.1 %d %b\r\ncontent-type: application/json\r\ncontent-length: %d\r\n"
            b"connection: close\r\n\r\n%b" % (status, HTTPStatus(status).phrase.encode(), len(body), body)
        )
        self.transport.close()

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
