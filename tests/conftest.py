"""Fixtures for every test."""

import compileall
import os
import re
import uuid
from pathlib import Path

import pytest

import streamshard
from streamshard.devbroker import Broker
from tests.support import memory_brokers
from tests.support.broker import TEST_PROPERTIES, Running, SharedBroker, ask, require_java

_SHARED = pytest.StashKey[SharedBroker]()
_BROKER_FIXTURES = {"broker", "own_broker", "secure_broker"}


def pytest_configure(config):
    # Under PYTHONDONTWRITEBYTECODE, every process that a test starts would compile the package again.
    compileall.compile_dir(Path(streamshard.__file__).parent, quiet=2)
    patches = pytest.MonkeyPatch()
    config.add_cleanup(patches.undo)
    memory_brokers.install(patches)
    config.stash[_SHARED] = SharedBroker()
    config.add_cleanup(config.stash[_SHARED].close)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["shared_broker_port"] = node.config.stash[_SHARED].serve()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _BROKER_FIXTURES.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.broker)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


def _fail_skip_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI", "").lower() == "true":
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped when CI=true. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def broker(pytestconfig):
    """A real broker that all tests share, in every worker. Name topics and groups after `app_name`."""
    if worker := getattr(pytestconfig, "workerinput", None):
        answer = ask(worker["shared_broker_port"])
    else:
        answer = pytestconfig.stash[_SHARED].answer()
    if "skip" in answer:
        pytest.skip(answer["skip"])
    if "fail" in answer:
        pytest.fail(answer["fail"], pytrace=False)
    return Running(**answer)


@pytest.fixture
def own_broker():
    """A running `Broker` for this test alone, which may stop, kill, reconfigure and restart it."""
    require_java()
    with Broker(properties=TEST_PROPERTIES) as own:
        yield own


@pytest.fixture
def app_name(request):
    """A name that no other test uses."""
    words = re.findall(r"[a-z0-9]+", request.node.name.lower())[1:4]
    return "-".join(["t", *(word[:10] for word in words), uuid.uuid4().hex[:8]])


@pytest.fixture(scope="session")
def secure_broker(tmp_path_factory):
    """A `SecureBroker`, one for each worker that needs it."""
    from tests.support.secure import SecureBroker

    require_java()
    with SecureBroker(tmp_path_factory.mktemp("certificates")) as secure:
        yield secure
