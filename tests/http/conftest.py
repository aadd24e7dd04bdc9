import uuid
from dataclasses import dataclass

import httpx
import pytest

from tests.support.browser import chromium
from tests.support.regions import Process, Regions
from tests.support.serving import ANY_PORT, client_for, shop, wait_until_ready


@dataclass
class Served:
    name: str
    regions: Regions
    process: Process
    http: httpx.Client


@pytest.fixture(scope="session")
def served(broker, tmp_path_factory):
    """One region with a port. Tests share it, each with keys of its own."""
    name = f"t-http-{uuid.uuid4().hex[:8]}"
    with shop(broker.address, tmp_path_factory.mktemp("served"), name, http_body_bytes=50_000) as regions:
        process = regions.start(*ANY_PORT)
        with client_for(process) as http:
            wait_until_ready(http)
            yield Served(name, regions, process, http)
        assert "Traceback" not in process.log


@pytest.fixture
def http(served):
    return served.http


@pytest.fixture
def key():
    return uuid.uuid4().hex[:10]


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
