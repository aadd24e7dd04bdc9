"""The in-memory `Producer` and `Transactor`."""

from collections.abc import Callable, Iterable, Mapping
from typing import NoReturn

from streamshard.errors import ConfigurationError, InvalidValue, StreamshardError
from streamshard.kafka.protocol import (
    ClockRefused,
    GroupOffset,
    MustAbort,
    Refused,
    TransactorLost,
    UnknownTopic,
)
from streamshard.testing.kafka.groups import GroupMetadata
from streamshard.testing.kafka.log import payload_bytes
from streamshard.testing.kafka.process import Client, Phase, Process, hooked
from streamshard.testing.kafka.transactions import Transaction
from streamshard.wire.records import Outgoing, Partition

# The clients' own limits, which count the most that a record's framing can take. Each topic has one too.
_PRODUCER_LIMIT_BYTES = 1024 * 1024 + 12
_TRANSACTOR_LIMIT_BYTES = 16 * 1024 * 1024
_FRAMING_BYTES = 36
_MAX_NOTE_LENGTH = 4096
_MAX_TRANSACTION_TIMEOUT_S = 900


def _checked_size(record: Outgoing, limit_bytes: int) -> int:
    size_bytes = payload_bytes(record[2], record[1], record[4])
    if size_bytes + _FRAMING_BYTES > limit_bytes:
        raise InvalidValue(
            f"A record of {size_bytes} bytes for topic {record[0]} is too large: "
            f"the limit is {limit_bytes} bytes."
        )
    return size_bytes


class MemoryProducer(Client):
    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self.timestamp_ms: int | None = None
        """For what it writes, in place of the clock's time."""
        self._failure: StreamshardError | None = None

    def write(self, record: Outgoing, done: Callable[[StreamshardError | None], None] | None = None) -> None:
        self._step("producer.write", "before")
        size_bytes = _checked_size(record, _PRODUCER_LIMIT_BYTES)
        name, value, key, number, headers = record
        broker = self._broker
        failure = None
        with broker:
            try:
                topic = broker.topic(name)
                log = topic.admit(key, number, size_bytes)
            except StreamshardError as error:
                failure = error
                if done is None and self._failure is None:
                    self._failure = error
            else:
                timestamp_ms = broker.clock.now_ms() if self.timestamp_ms is None else self.timestamp_ms
                log.append(key, value, headers, (topic.timestamp_kind, timestamp_ms))
                broker.changed()
        self._step("producer.write", "after")
        if done is not None:
            done(failure)

    @hooked("producer.flush")
    def flush(self, timeout_s: float) -> None:
        with self._broker:
            failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def drain(self, timeout_s: float) -> bool:
        return True

    def close(self) -> None:
        self._close("producer.close")


class MemoryTransactor(Client):
    """As with a real producer, `begin` and `write` ask the broker nothing, so a refusal shows later."""

    was_cut_off = False

    def __init__(self, process: Process, transactional_id: str, timeout_s: float) -> None:
        super().__init__(process)
        if timeout_s > _MAX_TRANSACTION_TIMEOUT_S:
            raise ConfigurationError(
                f"A transaction timeout of {timeout_s:g} s exceeds Kafka's {_MAX_TRANSACTION_TIMEOUT_S} s."
            )
        self._id = transactional_id
        self._timeout_ms = round(timeout_s * 1000)
        self._lost: str | None = None
        self._reset()
        with self._broker:
            self._epoch = self._broker.transactions.fence(transactional_id)

    def _reset(self) -> None:
        self._begun = False
        self._used = False
        self._doomed: str | None = None
        self._undelivered: Refused | None = None
        self._transaction: Transaction | None = None
        self._landed: dict[Partition, int] = {}

    @hooked("transactor.begin")
    def begin(self) -> None:
        if self._begun:
            self._lose("a transaction was begun inside another")
        self._begun = True

    @hooked("transactor.write")
    def write(self, records: Iterable[Outgoing]) -> None:
        self._write(records, tracked=False)

    @hooked("transactor.write_tracked")
    def write_tracked(self, records: Iterable[Outgoing]) -> None:
        self._write(records, tracked=True)

    @hooked("transactor.flush")
    def flush(self) -> None:
        with self._broker:
            self._check_delivered()
            if self._is_fenced():
                self._lose("it was fenced")

    @hooked("transactor.send_offsets")
    def send_offsets(self, offsets: Mapping[Partition, GroupOffset], metadata: object) -> None:
        self._require_begun()
        if not isinstance(metadata, GroupMetadata):
            raise TypeError(f"Offsets need what Member.metadata() returns, not {metadata!r}.")
        valid = {partition: offset for partition, offset in offsets.items() if offset.next_offset >= 0}
        if not valid:
            return
        with self._broker:
            transaction = self._open() or self._lose("it was fenced")
            group = self._broker.group(metadata.group)
            transaction.unmarked[metadata.group] = group.offsets
            if refusal := group.refusal(metadata) or self._flaw_in(valid):
                self._doom(f"group {metadata.group} refused its offsets: {refusal}")
            group.offsets.send(transaction, valid)
            transaction.offsets.setdefault(metadata.group, {}).update(valid)

    @hooked("transactor.commit")
    def commit(self) -> dict[Partition, int]:
        self._require_begun()
        landed = self._landed
        with self._broker:
            self._check_delivered()
            self._end(committed=True)
        return landed

    @hooked("transactor.abort")
    def abort(self) -> None:
        with self._broker:
            self._end(committed=False)

    def close(self) -> None:
        self._close("transactor.close")

    def _step(self, operation: str, phase: Phase) -> None:
        """Leaves the transactor in the state that a failure injected by the hook stands for."""
        aborting = operation == "transactor.abort"
        try:
            super()._step(operation, phase)
        except MustAbort as error:
            if self._lost or aborting or (operation, phase) == ("transactor.commit", "after"):
                self._lose(str(error))
            self._doomed = str(error)
            raise
        except ConfigurationError as error:
            self._doomed = str(error)
            raise
        except StreamshardError as error:
            self._lose(str(error))
        if self._lost:
            self._lose(self._lost)
        if self._doomed and not aborting:
            self._doom(self._doomed)

    def _write(self, records: Iterable[Outgoing], tracked: bool) -> None:
        self._require_begun()
        batch = list(records)
        if not batch:
            return
        with self._broker:
            transaction = self._open()
            now_ms, skew_ms = self._broker.clock.now_ms(), self._process.skew_ms
            for record in batch:
                try:
                    size_bytes = _checked_size(record, _TRANSACTOR_LIMIT_BYTES)
                except InvalidValue as error:
                    self._doom(str(error))
                if transaction is None:
                    continue
                name, value, key, number, headers = record
                try:
                    topic = self._broker.topic(name)
                    log = topic.admit(key, number, size_bytes)
                except StreamshardError as error:
                    self._undelivered = self._undelivered or Refused(name, str(error), [key])
                    continue
                if not topic.takes_skew(skew_ms):
                    self._undelivered = self._undelivered or ClockRefused(name)
                    continue
                if topic.validator is not None and not topic.validator(value):
                    reason = "Broker: Broker failed to validate record"
                    self._undelivered = self._undelivered or Refused(name, reason, [key])
                    continue
                log.append(key, value, headers, (topic.timestamp_kind, now_ms + skew_ms), transaction)
                transaction.unmarked[log.partition] = log
                if tracked:
                    self._landed[log.partition] = log.end_offset

    def _check_delivered(self) -> None:
        if self._undelivered and not self._is_fenced():
            self._doomed = str(self._undelivered)
            raise self._undelivered

    def _open(self) -> Transaction | None:
        """The broker's transaction, whose timeout runs from its first use. None if fenced."""
        self._used = True
        if self._is_fenced():
            return None
        if self._transaction is None:
            deadline_ms = self._broker.elapsed_ms() + self._timeout_ms
            self._transaction = self._broker.transactions.start(self._id, deadline_ms)
            self._broker.check_at(deadline_ms)
        return self._transaction

    def _end(self, committed: bool) -> None:
        if self._used and self._is_fenced():
            self._lose("it was fenced, by a newer holder of the id or by the transaction timeout")
        transaction = self._transaction
        self._reset()
        if transaction is not None:
            self._broker.transactions.decide(transaction, committed)

    def _flaw_in(self, offsets: Mapping[Partition, GroupOffset]) -> str | None:
        for partition, offset in offsets.items():
            if len(offset.note) > _MAX_NOTE_LENGTH:
                return "OFFSET_METADATA_TOO_LARGE"
            try:
                self._broker.log(partition)
            except UnknownTopic as error:
                return str(error)
        return None

    def _is_fenced(self) -> bool:
        return self._broker.transactions.epochs[self._id] != self._epoch

    def _require_begun(self) -> None:
        if not self._begun:
            self._lose("it was used outside a transaction")

    def _doom(self, reason: str) -> NoReturn:
        self._doomed = reason
        raise MustAbort(f"The transaction of {self._id} cannot commit: {reason}")

    def _lose(self, reason: str) -> NoReturn:
        self._lost = self._lost or reason
        raise TransactorLost(f"Transactor {self._id} must be replaced: {self._lost}")
