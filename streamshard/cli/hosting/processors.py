"""The worker processes of `dev`: one for each role, behind one port.

The port stays open through a reload, so a request that comes meanwhile waits and is not refused.
"""

import subprocess
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Literal

from streamshard.cli.hosting import worker
from streamshard.http.board import Board
from streamshard.http.port import Port, open_port, parse_address
from streamshard.region.process import slots
from streamshard.settings import Settings

_STOP_TIMEOUT_S = 15


class Processors:
    def __init__(self, app: str, settings: Settings) -> None:
        self.settings = settings
        self.app_name = ""
        self._app = app
        self._listening = ExitStack()
        self._held = ExitStack()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._board: Board | None = None
        self._port: Port | None = None
        port = self._listen()
        self.address = port.address
        # If any free port would do, it is the same one from now on.
        if parse_address(settings.http or "")[1] == 0:
            number = port.listener.getsockname()[1]
            self.settings = replace(settings, http=f"{(settings.http or '').rstrip('0')}{number}")

    @property
    def is_running(self) -> bool:
        return bool(self._processes)

    def restart(self, app_name: str, roles: list[str]) -> None:
        self._stop()
        self.app_name, port = app_name, self._listen()
        held = [self._held.enter_context(slots.claim(self.settings.state_dir, app_name, r)) for r in roles]
        shared = port.share(slot.name for slot in held)
        self._board = Board(port.board, len(held))
        for index, (role, slot) in enumerate(zip(roles, held, strict=True)):
            self._board.post(index, None)
            order = worker.Order(self._app, replace(self.settings, role=role), False, shared)
            process = subprocess.Popen(
                worker.COMMAND,
                bufsize=0,
                stdin=subprocess.PIPE,
                pass_fds=[slot.lock_fd, *shared.descriptors],
                start_new_session=True,
            )
            self._processes.append(process)
            if process.stdin is not None:
                with suppress(BrokenPipeError):
                    process.stdin.write(order.for_slot(slot) + b"\n")

    def news(self) -> Literal["ready", "ended"] | None:
        """Each is told once for each start."""
        if any(process.poll() is not None for process in self._processes):
            self.close()
            return "ended"
        if self._board is not None and all(notice and notice.is_ready for notice in self._board.read()):
            self._board = None
            return "ready"
        return None

    def close(self) -> None:
        self._stop()
        self._port = None
        self._listening.close()

    def _listen(self) -> Port:
        if self._port is None:
            self._port = self._listening.enter_context(open_port(self.settings))
        return self._port

    def _stop(self) -> None:
        """The end of its standard input asks a worker to stop."""
        processes, self._processes, self._board = self._processes, [], None
        try:
            for process in processes:
                if process.stdin is not None:
                    process.stdin.close()
            for process in processes:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_TIMEOUT_S)
        finally:
            for process in processes:
                process.kill()
                process.wait()
            self._held.close()
