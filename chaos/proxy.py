"""A TCP proxy on loopback that stands before one broker, and can delay and cut what passes through it."""

import contextlib
import queue
import socket
import threading
import time
from random import Random

from streamshard.devbroker.ports import HOST, free_port

_CHUNKS_IN_FLIGHT = 256


class Proxy:
    def __init__(self) -> None:
        self.port = free_port()
        self.target_port = 0
        self.delay_s = 0.0
        """Added to each direction."""
        self.is_refusing = False
        self._listener = socket.create_server((HOST, self.port))
        self._lock = threading.Lock()
        self._links: list[_Link] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, share: float, random: Random) -> int:
        """Breaks about this share of the connections, and returns how many."""
        chosen = self._choose(share, random)
        for link in chosen:
            link.close()
        return len(chosen)

    def stall(self, share: float, duration_s: float, random: Random) -> int:
        """Holds back what some connections carry, and then delivers it, even if its sender has given up."""
        chosen = self._choose(share, random)
        for link in chosen:
            link.stalled_until_s = time.monotonic() + duration_s
        return len(chosen)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut(1, Random())

    def _choose(self, share: float, random: Random) -> list["_Link"]:
        with self._lock:
            return [link for link in self._links if link.is_open and random.random() < share]

    def _accept(self) -> None:
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                if self.is_refusing:
                    raise ConnectionRefusedError
                server = socket.create_connection((HOST, self.target_port), timeout=5)
            except OSError:
                client.close()
                continue
            with self._lock:
                self._links = [*(link for link in self._links if link.is_open), _Link(self, client, server)]


class _Link:
    def __init__(self, proxy: Proxy, client: socket.socket, server: socket.socket) -> None:
        self.is_open = True
        self.stalled_until_s = 0.0
        self._proxy = proxy
        self._sockets = (client, server)
        for each in self._sockets:
            each.settimeout(None)
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for source, sink in ((client, server), (server, client)):
            chunks: queue.Queue[tuple[float, bytes]] = queue.Queue(_CHUNKS_IN_FLIGHT)
            threading.Thread(target=self._read, args=(source, chunks), daemon=True).start()
            threading.Thread(target=self._write, args=(sink, chunks), daemon=True).start()

    def close(self) -> None:
        self.is_open = False
        for each in self._sockets:
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _read(self, source: socket.socket, chunks: queue.Queue[tuple[float, bytes]]) -> None:
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                chunks.put((time.monotonic() + self._proxy.delay_s, data))
        chunks.put((0, b""))

    def _write(self, sink: socket.socket, chunks: queue.Queue[tuple[float, bytes]]) -> None:
        while (chunk := chunks.get())[1]:
            if (wait_s := max(chunk[0], self.stalled_until_s) - time.monotonic()) > 0:
                time.sleep(wait_s)
            try:
                sink.sendall(chunk[1])
            except OSError:
                self.close()
        self.close()
        sink.close()
