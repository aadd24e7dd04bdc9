import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from streamshard import Client
from tests.support import counting
from tests.support.regions import PATIENCE_S, Regions, assert_exact, outputs
from tests.support.stage import Stage
from tests.support.waiting import wait_for


@pytest.fixture
def journal():
    return []


@pytest.fixture
def stage(journal):
    with contextlib.closing(Stage(counting.build("app", journal=journal))) as stage:
        yield stage


class Deployment(Regions):
    """The counting app on a real broker, with a client and a load."""

    def __init__(self, name, brokers, directory, module="counting", **settings):
        env = {"COUNTING_APP": name}
        super().__init__(f"tests.support.{module}:app", brokers, directory, env=env, settings=settings)
        self.name = name
        self.client = self._opened.enter_context(Client(counting.build(name), brokers))
        self.load = counting.Load(self.client)

    def hosted(self, *processes):
        return self.wait_until_hosted(self.name, *processes)

    def outputs(self):
        return outputs(self.kafka, f"{self.name}-totals")

    def wait_for_outputs(self):
        """Until every message that was sent before this call has taken effect."""
        sent = dict(self.load.sent)
        # Each read waits for a commit, so they share one.
        with ThreadPoolExecutor(32) as pool:
            list(pool.map(self.wait_for_total, sent, sent.values()))

    def total(self, key):
        return (self.client.read("Counter", key, timeout=PATIENCE_S) or {"total": 0})["total"]

    def wait_for_total(self, key, least):
        wait_for(lambda: self.total(key) >= least, PATIENCE_S, f"{key} to reach {least}")

    def key_on(self, shard):
        keys = map("on-{}".format, range(999))
        return next(key for key in keys if self.client.core.shard_of(key) == shard)

    def finish(self, *processes):
        """Stops them once the work is done, and checks that every output is exact."""
        self.wait_for_outputs()
        assert [process.stop() for process in processes] == [0] * len(processes)
        assert_exact(self.outputs(), self.load.expected)


@pytest.fixture
def deploy(app_name, tmp_path):
    with contextlib.ExitStack() as opened:

        def deploy(broker, **settings):
            deployment = Deployment(app_name, broker.address, tmp_path, **settings)
            return opened.enter_context(contextlib.closing(deployment))

        yield deploy
