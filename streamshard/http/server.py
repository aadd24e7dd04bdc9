"""Runs the application on uvicorn, on a thread and an event loop of its own."""

import asyncio
import importlib
import importlib.util
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager

import uvicorn

from streamshard.client import AsyncClient
from streamshard.clock import SystemClock
from streamshard.http import items, openapi, windows
from streamshard.http.application import Application, Route
from streamshard.http.availability import Availability
from streamshard.http.connections import Connection
from streamshard.http.entities import Entities
from streamshard.http.guards import Guards
from streamshard.http.health import Health, Notices
from streamshard.http.inspection import Inspection
from streamshard.http.letters import Letters
from streamshard.http.operating import Operating
from streamshard.http.pages import page_routes
from streamshard.http.port import BACKLOG, Port
from streamshard.http.workflows import Workflows
from streamshard.kafka import Kafka, connect
from streamshard.model.app import App
from streamshard.settings import Settings

_GRACE_S = 3.0
_STOP_TIMEOUT_S = 15.0
# Longer than load balancers keep an idle connection, so that they are the ones to close it.
_KEEP_ALIVE_S = 75


@contextmanager
def serving(app: App, settings: Settings, port: Port, notices: Notices = list) -> Iterator[Future[None]]:
    """Serves for the length of the block. The future ends early only if the server fails."""
    server = _Server(app, settings, port, notices)
    thread = threading.Thread(target=server.run, name="streamshard-http", daemon=True)
    thread.start()
    try:
        if server.ended in wait([server.started, server.ended], return_when="FIRST_COMPLETED").done:
            server.ended.result()
        yield server.ended
    finally:
        server.stop.set()
        thread.join(_STOP_TIMEOUT_S)


class _Server:
    def __init__(self, app: App, settings: Settings, port: Port, notices: Notices) -> None:
        self.started: Future[None] = Future()
        self.ended: Future[None] = Future()
        self.stop = threading.Event()
        self._app = app
        self._settings = settings
        self._port = port
        self._notices = notices

    def run(self) -> None:
        try:
            with (
                closing(connect(self._settings.brokers, self._settings.kafka)) as kafka,
                asyncio.Runner(loop_factory=_loop_factory()) as runner,
            ):
                runner.run(self._serve(kafka))
        except BaseException as error:
            self.ended.set_exception(error)
        else:
            self.ended.set_result(None)

    async def _serve(self, kafka: Kafka) -> None:
        settings = self._settings
        async with AsyncClient(self._app, config=settings, kafka=kafka) as client:
            application = Application(
                self._routes(client, kafka), Guards(settings, self._port.host), settings
            )
            server = uvicorn.Server(_config(application))
            task = asyncio.create_task(server.serve([self._port.listener_for_server()]))
            self.started.set_result(None)
            while not self.stop.is_set() and not task.done():
                await asyncio.wait([task], timeout=0.05)
            application.is_stopping = server.should_exit = True
            await asyncio.wait([task], timeout=_GRACE_S)
        # Closing the client has failed the calls that still waited, and their callers are told.
        await asyncio.wait([task], timeout=1)
        if task.done():
            task.result()

    def _routes(self, client: AsyncClient, kafka: Kafka) -> list[Route]:
        clock = SystemClock()
        guard = Availability(kafka, client.core.topics.replies, clock).guard
        inspection = Inspection(self._app, client.core.catalog, kafka, clock)
        needing_kafka = [
            *Entities(self._app, client, clock).routes(),
            items.route(self._app, client),
            windows.route(self._app, client),
            *Workflows(self._app, client, clock).routes(),
            *inspection.routes(),
            *Letters(self._app, client, kafka, clock).routes(),
            *Operating(self._app, client).routes(),
        ]
        return [
            *map(guard, needing_kafka),
            Route("GET", "/v1/app", inspection.describe),
            openapi.route(self._app, needs_token=self._settings.http_token is not None),
            *Health(self._notices, clock).routes(),
            *page_routes(),
        ]


def _config(application: Application) -> uvicorn.Config:
    # uvicorn's warnings are about other people's requests, and a healthy region is quiet.
    logging.getLogger("uvicorn.error").setLevel(logging.ERROR)
    logging.getLogger("uvicorn.access").propagate = False
    return uvicorn.Config(
        application,
        http=Connection,
        interface="asgi3",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_S,
    )


def _loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    module = importlib.import_module("uvloop" if importlib.util.find_spec("uvloop") else "asyncio")
    factory: Callable[[], asyncio.AbstractEventLoop] = module.new_event_loop
    return factory
