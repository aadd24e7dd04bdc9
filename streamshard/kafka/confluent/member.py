"""A member of a consumer group.

It is two librdkafka consumers. One is in the group and fetches nothing; the other reads. In a single
consumer, every rebalance would drop the prefetch of the partitions that stay, and assigning one by hand
while a rebalance waits for its callback would count as the answer to that rebalance.
"""

import threading
from collections.abc import Callable, Sequence

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from streamshard.clock import SystemClock
from streamshard.errors import StreamshardError
from streamshard.kafka.confluent.failures import NO_TOPIC, PASSING, Attempt, failure, poll_error
from streamshard.kafka.confluent.monitor import warn
from streamshard.kafka.confluent.reader import ConfluentReader
from streamshard.kafka.confluent.settings import Settings
from streamshard.kafka.protocol import IdentityTaken, Membership, Rebalances
from streamshard.wire.records import Fetched

_SLICE_S = 0.1
"""The longest that a rebalance goes unnoticed while `poll` waits for records."""

_FIRST_JOIN_WAIT_S = 1.0
_TERMINATION_S = 0.2
_CLOSE_TIMEOUT_S = 5.0

_clock = SystemClock()


class GroupMetadata:
    """librdkafka's, with the group's name for error messages."""

    def __init__(self, group: str, opaque: object) -> None:
        self.group = group
        self.opaque = opaque


class ConfluentMember(ConfluentReader):
    def __init__(self, settings: Settings, membership: Membership, rebalances: Rebalances) -> None:
        self._membership = membership
        self._rebalances = rebalances
        self._is_cooperative = membership.assignor == "cooperative-sticky"
        self._was_called_back = False
        self._is_in_callback = False
        self._has_joined = False
        self._has_left = False
        self._group_error: StreamshardError | None = None
        super().__init__(settings, membership.group)
        try:
            self._group = settings.open(Consumer, settings.member(membership), self._monitor)
        except BaseException:
            super().close()
            raise
        self._group.subscribe(
            [membership.topic], on_assign=self._on_assign, on_revoke=self._on_revoke, on_lost=self._on_lost
        )

    def poll(self, timeout_s: float, max_records: int) -> list[Fetched]:
        if self._is_in_callback:
            return super().poll(timeout_s, max_records)
        self._check_open()
        deadline_s = _clock.monotonic_s() + timeout_s
        while True:
            # Callbacks come before any record is taken, so none is returned for a partition that they remove.
            self._was_called_back = False
            self._serve_group(0)
            self._raise_group_error()
            left_s = 0 if self._was_called_back else deadline_s - _clock.monotonic_s()
            batches = super().poll(min(left_s, _SLICE_S), max_records)
            if batches or left_s <= _SLICE_S:
                return batches

    def metadata(self) -> object:
        self._check_open()
        return GroupMetadata(self._membership.group, self._group.consumer_group_metadata())

    def leave(self) -> None:
        if self._has_left or self._is_closed:
            return
        self._has_left = True
        started_s = _clock.monotonic_s()
        try:
            self._group.unsubscribe()
        except KafkaException:
            return  # A fenced member has no place to give up.
        # librdkafka forgets its member id as it sends the request to leave. Past the session timeout,
        # the group has dropped this member anyway.
        while (waited_s := _clock.monotonic_s() - started_s) < self._membership.session_timeout_s:
            may_be_joining = not self._has_joined and waited_s < _FIRST_JOIN_WAIT_S
            if self._group_error or not (self._group.memberid() or may_be_joining):
                break
            self._serve_group(0.002)
        self._serve_group(0)

    def close(self) -> None:
        if not self._is_closed:
            try:
                super().close()
            finally:
                # On a thread, since nothing else bounds the wait that `_release` describes.
                self._was_called_back = False
                closing = threading.Thread(target=self._group.close, name="streamshard-close", daemon=True)
                closing.start()
                closing.join(_CLOSE_TIMEOUT_S)

    def _serve_group(self, timeout_s: float) -> None:
        if (error := poll_error(self._group, timeout_s)) is not None:
            self._on_group_error(error)

    def _on_group_error(self, error: KafkaError) -> None:
        group, topic, code = self._membership.group, self._membership.topic, error.code()
        if code == KafkaError.FENCED_INSTANCE_ID or (code == KafkaError._FATAL and "fenced" in error.str()):
            self._group_error = IdentityTaken(
                f"Another process joined group {group} as {self._membership.instance_id}. "
                "Two regions must not share an identity: give each its own state directory."
            )
        elif code == KafkaError._MAX_POLL_EXCEEDED:
            pass  # The monitor has logged it, `lost` follows, and the next poll joins again.
        elif code in NO_TOPIC:
            warn(topic, f"Group {group} is waiting for its topic {topic}, which does not exist.")
        elif code not in PASSING:
            self._group_error = failure(
                error, Attempt(f"join group {group}", "Read", [topic], group), self._monitor
            )

    def _raise_group_error(self) -> None:
        if error := self._group_error:
            if not isinstance(error, IdentityTaken):
                self._group_error = None
            raise error.with_traceback(None)

    # The group's partitions are never given to librdkafka's fetcher, which would ask for their offsets
    # and wait for any open transaction that has sent one. It still counts them as this member's.

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._has_joined = True
        (consumer.incremental_assign if self._is_cooperative else consumer.assign)([])
        self._call_back(self._rebalances.assigned, partitions)

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._release(consumer, self._rebalances.revoked, partitions)

    def _on_lost(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        self._release(consumer, self._rebalances.lost, partitions)

    def _release(
        self, consumer: Consumer, callback: Callable[[Sequence[int]], None], partitions: list[TopicPartition]
    ) -> None:
        if self._is_closed and self._was_called_back:
            # Closing while a callback waits makes a second one. librdkafka starts to terminate at the
            # first answer, and a second that meets it halfway never returns. Afterwards it is refused.
            _clock.sleep(_TERMINATION_S)
        try:
            if partitions:
                self._call_back(callback, partitions)
        finally:
            # This lets the rebalance go on, so it comes after the callback's last commit.
            try:
                if self._is_cooperative:
                    consumer.incremental_unassign([])
                else:
                    consumer.unassign()
            except KafkaException:
                if not self._is_closed:
                    raise

    def _call_back(self, callback: Callable[[Sequence[int]], None], partitions: list[TopicPartition]) -> None:
        self._was_called_back = True
        if not self._is_closed:
            self._is_in_callback = True
            try:
                callback(sorted(found.partition for found in partitions))
            finally:
                self._is_in_callback = False
