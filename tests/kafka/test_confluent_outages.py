"""Connections that break, through a proxy in front of a real broker."""

import contextlib
import logging
import socket
import threading
from contextlib import closing

import pytest
from confluent_kafka import Consumer, TopicPartition

from streamshard.devbroker import Broker, free_port
from streamshard.errors import Unavailable
from streamshard.kafka import GroupOffset, TopicSpec, TransactorLost, connect
from tests.support.broker import TEST_PROPERTIES, require_java
from tests.support.waiting import wait_for

pytestmark = pytest.mark.broker

PRODUCE, LIST_OFFSETS, OFFSET_FETCH, DELETE_RECORDS, END_TXN = 0, 2, 9, 21, 26
LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR = 14, 15, 16


class Proxy:
    """Can be away, hang up after it has passed on a request of some kind, or spoil a group's offsets."""

    def __init__(self, port, target_port):
        self.port, self._target_port = port, target_port
        self.cut_after = []
        """Kafka's keys of the requests to cut, each once."""
        self.group_errors = []
        """Kafka's error codes, for the next answers about a group's offsets."""
        self._connections = []
        self.open()

    def open(self):
        listener = socket.create_server(("127.0.0.1", self.port))
        self._connections.append(listener)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def close(self):
        while self._connections:
            self._hang_up(self._connections.pop(0))

    def _hang_up(self, connection):
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        connection.close()

    def _accept(self, listener):
        with contextlib.suppress(OSError):
            while True:
                client = listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self._target_port))
                self._connections += [client, server]
                keys = {}
                for forward in (self._forward_requests, self._forward_answers):
                    threading.Thread(target=forward, args=(client, server, keys), daemon=True).start()

    def _forward_requests(self, client, server, keys):
        with contextlib.suppress(OSError), client.makefile("rb") as stream:
            while size := stream.read(4):
                frame = stream.read(int.from_bytes(size))
                key = keys[frame[4:8]] = int.from_bytes(frame[:2])
                if key in self.cut_after:
                    self.cut_after.remove(key)
                    self._hang_up(client)
                server.sendall(size + frame)

    def _forward_answers(self, client, server, keys):
        with contextlib.suppress(OSError), server.makefile("rb") as stream:
            while size := stream.read(4):
                frame = stream.read(int.from_bytes(size))
                if keys.pop(frame[:4], None) == OFFSET_FETCH and self.group_errors:
                    # The group's error comes last, but for two empty lists of tags.
                    frame = frame[:-4] + self.group_errors.pop().to_bytes(2) + frame[-2:]
                client.sendall(size + frame)


@pytest.fixture(scope="module")
def proxy():
    require_java()
    port = free_port()
    with (
        Broker(properties=TEST_PROPERTIES, advertised_port=port) as own,
        closing(Proxy(port, own.port)) as front,
    ):
        yield front


@pytest.fixture
def kafka(proxy, app_name, monkeypatch):
    # An earlier test's outage of this same address would hold back the warning.
    monkeypatch.setattr("streamshard.kafka.confluent.monitor._warned_at_s", {})
    with closing(connect(f"127.0.0.1:{proxy.port}")) as kafka:
        kafka.admin.create([TopicSpec(app_name, 1)])
        yield kafka


def read(reader, count):
    values = []

    def has_all():
        values.extend(int(record.value()) for batch in reader.poll(0.1, 1000) for record in batch.records)
        return len(values) >= count

    wait_for(has_all)
    return values


def test_connection_that_breaks_during_a_commit_loses_the_transactor(proxy, kafka, app_name):
    with closing(kafka.transactor(app_name, 30)) as transactor:
        transactor.begin()
        transactor.write([(app_name, b"1", None, 0, None)])
        proxy.cut_after.append(END_TXN)
        with pytest.raises(TransactorLost, match="broke"):
            transactor.commit()
        with pytest.raises(TransactorLost):
            transactor.begin()


def test_records_stay_in_order_and_single_through_retries(proxy, kafka, app_name):
    proxy.cut_after += [PRODUCE] * 3
    with closing(kafka.producer()) as producer, closing(kafka.reader()) as reader:
        for number in range(50_000):
            producer.write((app_name, b"%d" % number, None, 0, None))
        producer.flush(60)
        assert proxy.cut_after == []
        assert kafka.admin.end_offsets([(app_name, 0)]) == {(app_name, 0): 50_000}
        reader.assign({(app_name, 0): 0})
        assert read(reader, 50_000) == list(range(50_000))


@pytest.mark.parametrize(("question", "expected"), [("first_offsets", 1), ("end_offsets", 3)])
def test_offsets_are_asked_for_again_when_a_leader_hangs_up(proxy, kafka, app_name, question, expected):
    with closing(kafka.producer()) as producer:
        for _ in range(3):
            producer.write((app_name, b"0", None, 0, None))
        producer.flush(60)
    proxy.cut_after.append(DELETE_RECORDS)
    kafka.admin.delete_before({(app_name, 0): 1})
    proxy.cut_after += [LIST_OFFSETS] * 2
    assert getattr(kafka.admin, question)([(app_name, 0)]) == {(app_name, 0): expected}
    assert proxy.cut_after == []


def test_leader_that_never_gives_its_offsets_is_unavailable(proxy, kafka, app_name, monkeypatch):
    monkeypatch.setattr("streamshard.kafka.confluent.admin.TIMEOUT_S", 1.0)
    proxy.cut_after += [LIST_OFFSETS] * 1000
    try:
        with pytest.raises(Unavailable, match=f"read the offsets of {app_name}"):
            kafka.admin.end_offsets([(app_name, 0)])
    finally:
        proxy.cut_after.clear()


def test_group_request_that_timed_out_does_no_harm_when_the_broker_returns(proxy, kafka, app_name):
    assert kafka.admin.group_offsets(app_name, [(app_name, 0)], 60) == {}
    proxy.close()
    try:
        with pytest.raises(Unavailable, match="read the offsets of group"):
            kafka.admin.group_offsets(app_name, [(app_name, 0)], 0.1)
    finally:
        proxy.open()
    assert kafka.admin.group_offsets(app_name, [(app_name, 0)], 60) == {}
    assert kafka.admin.group_members(app_name) == []


@pytest.mark.parametrize("code", [LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR])
def test_group_offsets_are_asked_for_again_when_the_coordinator_has_moved(proxy, kafka, app_name, code):
    config = {"bootstrap.servers": f"127.0.0.1:{proxy.port}", "group.id": app_name}
    assert kafka.admin.group_offsets(app_name, [(app_name, 0)], 60) == {}
    with closing(Consumer(config)) as consumer:
        consumer.commit(offsets=[TopicPartition(app_name, 0, 7)], asynchronous=False)
    proxy.group_errors += [code] * 2
    assert kafka.admin.group_offsets(app_name, [(app_name, 0)], 60) == {(app_name, 0): GroupOffset(7)}
    assert proxy.group_errors == []


def test_broker_that_is_away_draws_one_warning_and_work_goes_on_after(proxy, kafka, app_name, caplog, capfd):
    caplog.set_level(logging.DEBUG, "streamshard.kafka")
    with closing(kafka.producer()) as producer, closing(kafka.reader()) as reader:
        reader.assign({(app_name, 0): 0})
        producer.write((app_name, b"0", None, 0, None))
        assert read(reader, 1) == [0]
        proxy.close()
        producer.write((app_name, b"1", None, 0, None))
        wait_for(lambda: reader.poll(0.05, 1) == [] and caplog.text.count("refused") >= 4)
        proxy.open()
        assert read(reader, 1) == [1]
    (warning,) = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert f"127.0.0.1:{proxy.port} is away" in warning
    assert capfd.readouterr().err == ""
