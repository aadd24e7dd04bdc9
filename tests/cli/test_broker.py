"""`streamshard broker`, as a process."""

import re
from contextlib import closing

import pytest

from streamshard.kafka import connect
from tests.support.broker import require_java
from tests.support.regions import Regions, is_alive


@pytest.mark.broker
def test_broker_prints_its_address_serves_and_leaves_no_process(tmp_path):
    require_java()
    with Regions("", "localhost:9092", tmp_path) as commands:
        process = commands.spawn("broker", "--port", "0", "--data-dir", "kafka")
        process.wait_for_log("Kafka is ready")
        (address,) = re.findall(r"^127\.0\.0\.1:\d+$", process.log, re.MULTILINE)
        with closing(connect(address)) as kafka:
            assert kafka.admin.cluster_id()
        descendants = [each for child in process.workers() for each in (child, *child.children(True))]
        assert "java" in [each.name() for each in descendants]
        assert process.stop() == 0
        assert not any(map(is_alive, descendants))
    assert any((tmp_path / "kafka").iterdir())
