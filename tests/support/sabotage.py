"""The counting app, in a process whose next commit fails when a file `<fault>-<its process id>` appears."""

import os
import signal
from pathlib import Path

from streamshard.kafka.confluent.transactor import ConfluentTransactor
from streamshard.kafka.protocol import MustAbort, TransactorLost
from tests.support.counting import app

__all__ = ["app"]

_send_offsets, _commit = ConfluentTransactor.send_offsets, ConfluentTransactor.commit


def _is_ordered(fault, transactor):
    """If so, the transaction's records have reached the broker."""
    order = Path(f"{fault}-{os.getpid()}")
    if not order.exists():
        return False
    transactor._release()
    if not any(topic.endswith(".changelog") for topic in transactor._topics):
        return False
    transactor._client.flush(60)
    order.unlink()
    return True


def send_offsets(transactor, offsets, metadata):
    if _is_ordered("die-before-offsets", transactor):
        os.kill(os.getpid(), signal.SIGKILL)
    _send_offsets(transactor, offsets, metadata)


def commit(transactor):
    if _is_ordered("abort", transactor):
        raise MustAbort("It was made to abort.")
    if _is_ordered("lose-request", transactor):
        raise TransactorLost("The request was lost.")
    is_answer_lost = _is_ordered("lose-answer", transactor)
    landed = _commit(transactor)
    if is_answer_lost:
        raise TransactorLost("The answer was lost.")
    return landed


ConfluentTransactor.send_offsets, ConfluentTransactor.commit = send_offsets, commit
