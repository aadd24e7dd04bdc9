"""A proxy answers `status` as regions do. The coordinator log cannot tell that one was killed."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

import msgspec

from streamshard.background import background_thread
from streamshard.coordinator.events import ProxyRegistered
from streamshard.errors import StreamshardError
from streamshard.kafka.protocol import Kafka
from streamshard.wire.reports import questions_in
from streamshard.wire.topics import Topics

log = logging.getLogger("streamshard.client")

_POLL_S = 0.25
_RETRY_S = 5.0


class _Answer(msgspec.Struct):
    proxy: ProxyRegistered


def proxy_in(value: bytes | None) -> ProxyRegistered | None:
    try:
        return msgspec.json.decode(value or b"", type=_Answer).proxy
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


@contextmanager
def answering(kafka: Kafka, topics: Topics, proxy: ProxyRegistered) -> Iterator[None]:
    """Answers every question that is asked while the block runs."""
    answer, partition = msgspec.json.encode(_Answer(proxy)), (topics.queries, 0)
    starts = kafka.admin.end_offsets([partition])

    def listen(is_over: threading.Event) -> None:
        with closing(kafka.reader()) as reader, closing(kafka.producer()) as producer:
            reader.assign(starts or kafka.admin.end_offsets([partition]))
            while not is_over.is_set():
                for fetched in reader.poll(_POLL_S, 1_000):
                    for (number, token), _ in questions_in(fetched.records):
                        producer.write((topics.replies, answer, token, number, None), lambda _: None)

    def run(is_over: threading.Event) -> None:
        said = ""
        while not is_over.is_set():
            try:
                listen(is_over)
            except StreamshardError as error:
                if said != (said := str(error)):
                    log.warning("This proxy cannot answer `status`, which will not list it: %s", error)
                starts.clear()
                is_over.wait(_RETRY_S)

    with background_thread("streamshard-proxy", run):
        yield
