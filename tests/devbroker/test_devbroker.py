"""Running Apache Kafka on this machine."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from streamshard.devbroker import Broker, BrokerCluster, classpath, java_problem
from streamshard.errors import ConfigurationError, Unavailable
from streamshard.kafka import TopicSpec, connect
from tests.support.broker import require_java
from tests.support.waiting import wait_for


@pytest.fixture
def java():
    require_java()


def append(kafka, topic):
    with closing(kafka.producer()) as producer:
        producer.write((topic, b"value", None, 0, None))
        producer.flush(90)
    return kafka.admin.end_offsets([(topic, 0)])[topic, 0]


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("script", "says"),
    [
        (None, "none was found"),
        ("echo 'java version \"1.8.0_402\"' >&2", "is Java 8"),
        ("echo 'openjdk version \"11.0.2\"' >&2", "is Java 11"),
        ("exit 1", "does not run"),
    ],
)
def test_unusable_java_is_named_with_a_way_to_get_one(monkeypatch, tmp_path, script, says):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "java").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "java").chmod(0o755)
    assert says in java_problem()
    with pytest.raises(ConfigurationError, match=f"Java 17 or later, but .*{says}.*apt install"):
        Broker().start()


def test_jars_are_downloaded_once_and_again_if_one_goes_missing(monkeypatch, tmp_path):
    downloads = []

    def build(_, cache_dir):
        cache_dir.mkdir(parents=True)
        (cache_dir / "kafka.jar").touch()
        downloads.append(cache_dir / "kafka.jar")
        return SimpleNamespace(all_jars=downloads[-1:])

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "jgo", SimpleNamespace(build=build))
    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: classpath(), range(4)))
    assert len(downloads) == 1
    assert paths == [str(downloads[0])] * 4
    downloads[0].unlink()
    assert Path(classpath()).exists()


def test_failed_download_and_missing_extra_are_explained(monkeypatch, tmp_path):
    def build(*_, **__):
        raise OSError("no route")

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "jgo", SimpleNamespace(build=build))
    with pytest.raises(Unavailable, match=r"Could not download Apache Kafka.*no route"):
        classpath()
    monkeypatch.setitem(sys.modules, "jgo", None)
    with pytest.raises(ConfigurationError, match=r"streamshard\[broker\]"):
        classpath()


def test_listeners_cannot_be_moved_off_loopback():
    with pytest.raises(ConfigurationError, match="listeners cannot be set"):
        Broker(properties={"listeners": "PLAINTEXT://127.0.0.1:1"})


def test_port_in_use_is_named(java):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ConfigurationError, match=f"cannot listen on port {port}"):
            Broker(port).start()


@pytest.mark.broker
def test_broker_that_cannot_start_shows_the_cause(java):
    with pytest.raises(ConfigurationError, match=r"Invalid value many for configuration num\.io\.threads"):
        Broker(properties={"num.io.threads": "many"}).start()


@pytest.mark.broker
def test_data_survives_a_restart_on_another_port_and_a_death_is_reported(java, tmp_path):
    data_dir = tmp_path / "my data \\ here"
    first = Broker(data_dir=data_dir)
    # The thread that starts a broker may end before it.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(first.start).result()
    with first, closing(connect(first.address)) as kafka:
        kafka.admin.create([TopicSpec("kept", 1)])
        assert append(kafka, "kept") == 1
        sockets = psutil.Process(first.pid).net_connections()
        assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        with pytest.raises(ConfigurationError, match="Another broker is using the data directory"):
            Broker(data_dir=data_dir).start()
    assert first.pid is None
    with Broker(data_dir=data_dir) as second:
        with closing(connect(second.address)) as kafka:
            assert append(kafka, "kept") == 2
        assert not second.wait(0)
        psutil.Process(second.pid).kill()
        with pytest.raises(ConfigurationError, match="exited with code 137"):
            second.wait(60)


@pytest.mark.broker
def test_killed_parent_leaves_no_process_and_no_data(java):
    # The fork keeps the parent's pipes open, as a multiprocessing worker would.
    script = (
        "import os, sys; from streamshard.devbroker import Broker; broker = Broker(); broker.launch()\n"
        "if os.fork(): print(broker.pid, broker.data_dir, flush=True)\n"
        "sys.stdin.read(); os._exit(0)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as parent:
        pid, data_dir = parent.stdout.readline().strip().split(maxsplit=1)
        jvm = psutil.Process(int(pid))
        launcher = jvm.parent()
        parent.kill()
        wait_for(lambda: is_gone(jvm) and is_gone(launcher), what="the broker to end")
    assert not os.path.exists(data_dir)


@pytest.mark.broker
def test_cluster_has_three_replicas_and_outlives_a_killed_broker(java):
    with BrokerCluster() as cluster, closing(connect(cluster.address)) as kafka:
        kafka.admin.create([TopicSpec("replicated", 1)])
        assert kafka.admin.configs(["replicated"])["replicated"]["min.insync.replicas"] == "2"
        assert append(kafka, "replicated") == 1
        assert all((each.data_dir / "logs" / "replicated-0").is_dir() for each in cluster.brokers)
        cluster.brokers[0].kill()
        cluster.brokers[0].start()
        assert append(kafka, "replicated") == 2
