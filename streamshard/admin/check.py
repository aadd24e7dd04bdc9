"""Tries what a region needs of a cluster, with this account and these settings.

It leaves one record on the queries topic, which regions ignore, and never joins the app's own groups.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing, suppress

from streamshard.catalog import Catalog, safety
from streamshard.catalog.fitting import fitted
from streamshard.catalog.setup import disagreements
from streamshard.catalog.topics import REPLICAS, delete_refusal, own_specs, problems
from streamshard.clock import Clock
from streamshard.errors import ConfigurationError, StreamshardError, Unavailable
from streamshard.kafka.protocol import Kafka, Membership
from streamshard.kafka.scan import scan_between
from streamshard.model.app import App
from streamshard.settings import Settings
from streamshard.wire.limits import RECORD_BYTES

_PROBE = b'{"op": "check"}'
_NAME = "topics-check"
_LOG_APPEND_TIME = 2
_MOST_SKEW_S = 60
_JOIN_TIMEOUT_S = 15
_KAFKAS_OWN = {
    "__consumer_offsets": "offsets.topic.replication.factor",
    "__transaction_state": "transaction.state.log.replication.factor",
}


def check(kafka: Kafka, clock: Clock, app: App, settings: Settings) -> list[str]:
    """What would fail or lose data, each with the way out. One failure does not hide the others."""
    trial = _Trial(kafka, clock, app, settings)
    parts: list[Callable[[], Iterable[str]]] = [
        *(trial.catalog, trial.topics, trial.safety, trial.outputs, trial.rights, trial.groups),
        *(trial.transaction, trial.membership, trial.kafkas_own_topics),
    ]
    said: list[str] = []
    for part in parts:
        said += _caught(part)
    return list(dict.fromkeys(said))


def _caught(part: Callable[[], Iterable[str]]) -> Iterator[str]:
    try:
        yield from part()
    except StreamshardError as error:
        yield str(error)


def _lacking(operation: str, kind: str, names: Collection[str]) -> str:
    return f"This account lacks the ACL {operation} on {kind} {', '.join(names)}. Have an operator grant it."


class _Trial:
    def __init__(self, kafka: Kafka, clock: Clock, app: App, settings: Settings) -> None:
        self._kafka, self._admin = kafka, kafka.admin
        self._clock = clock
        self._app = app
        self._settings = settings
        self._catalog = Catalog(kafka, clock, app.name)
        self._topics = self._catalog.topics
        self._is_other_code = False

    def catalog(self) -> list[str]:
        if self._admin.describe([self._topics.schemas]):
            self._catalog.refresh()
        said = disagreements(self._catalog, self._app)
        self._is_other_code, self._app = bool(said), fitted(self._app, self._catalog)
        return said

    def topics(self) -> list[str]:
        return [] if self._is_other_code else problems(self._admin, self._app)

    def safety(self) -> Iterator[str]:
        yield from safety.weaknesses(self._admin, self._catalog, self._app, self._settings)
        log = self._topics.coordinator
        if self._admin.describe([log]) and (refusal := delete_refusal(self._admin, log)):
            yield f"Topic {log} grows for ever. {refusal}"

    def outputs(self) -> Iterator[str]:
        least = RECORD_BYTES + 1_000
        for topic, config in self._admin.configs(self._admin.describe(self._app.topics)).items():
            if (limit := int(config.get("max.message.bytes", least))) < least:
                yield f"Topic {topic} has max.message.bytes={limit}, so big emits fail. Raise it to {least}."

    def rights(self) -> Iterator[str]:
        """Kafka is asked, since a trial write would leave a record in each topic."""
        own = [spec.name for spec in own_specs(self._app)]
        needs = {
            "Read": [*own, *self._app.sources, *self._app.tables, self._topics.resets],
            "Write": [*own, *self._app.topics],
        }
        names = list(dict.fromkeys(name for topics in needs.values() for name in topics))
        try:
            rights = self._admin.topic_rights(names)
        except ConfigurationError:
            rights = {}
            for name in names:
                try:
                    rights |= self._admin.topic_rights([name])
                except ConfigurationError:
                    rights[name] = frozenset()
        for operation, topics in needs.items():
            if denied := [name for name in topics if name in rights and operation not in rights[name]]:
                yield _lacking(operation, "Topic", denied)

    def groups(self) -> Iterator[str]:
        for group in map(self._topics.group, self._app.roles):
            try:
                rights = self._admin.group_rights(group)
            except ConfigurationError:
                rights = frozenset()
            if rights is not None and "Read" not in rights:
                yield _lacking("Read", "Group", [group])

    def transaction(self) -> Iterator[str]:
        """Commits a record, reads it back, and compares the time that the broker gave it with ours."""
        partition, name = (self._topics.queries, 0), self._topics.transactional_id(_NAME)
        try:
            transactor = self._kafka.transactor(name, self._settings.transaction_timeout)
        except Unavailable as error:
            yield (
                f"{error} If the brokers are up, they cannot start transactions: with fewer than three, "
                "lower their transaction.state.log.replication.factor and transaction.state.log.min.isr."
            )
            return
        except ConfigurationError as error:
            yield str(error) if "ACL" in str(error) else f"{error}. Lower the setting transaction_timeout."
            return
        with closing(transactor):
            if not self._admin.describe([partition[0]]):
                return
            starts, before_ms = self._admin.end_offsets([partition]), self._clock.now_ms()
            try:
                transactor.begin()
                transactor.write([(partition[0], _PROBE, None, 0, None)])
                transactor.commit()
            except StreamshardError as error:
                with suppress(StreamshardError):
                    transactor.abort()
                is_early = "timestamp" in str(error).lower()
                yield f"A commit failed. {error}" + (" Set this machine's clock right." if is_early else "")
                return
        after_ms, ends = self._clock.now_ms(), self._admin.end_offsets([partition])
        for fetched in scan_between(self._kafka, self._clock, starts, ends):
            for kind, at_ms in (record.timestamp() for record in fetched.records if record.value() == _PROBE):
                skew_s = max(before_ms - at_ms, at_ms - after_ms) // 1000
                if kind == _LOG_APPEND_TIME and skew_s > _MOST_SKEW_S:
                    way = "ahead of" if at_ms < before_ms else "behind"
                    yield (
                        f"This machine's clock is {skew_s:,} s {way} the broker's, so timers fire at the "
                        "wrong time and Kafka may refuse commits. Set both right."
                    )

    def membership(self) -> Iterator[str]:
        """Only a join shows whether the brokers take the session timeout. It is tried in a group apart."""
        settings, joined = self._settings, _Joined()
        if not self._admin.describe([self._topics.shards]):
            return
        group = f"{self._app.name}..{_NAME}"
        membership = Membership(
            group, self._topics.shards, _NAME, settings.session_timeout, settings.assignor
        )
        deadline_s = self._clock.monotonic_s() + _JOIN_TIMEOUT_S
        with closing(self._kafka.member(membership, joined)) as member:
            try:
                while not joined.has_joined and self._clock.monotonic_s() < deadline_s:
                    member.poll(0.05, 0)
            except ConfigurationError as error:
                # No region needs a right to that group.
                if "ACL" not in str(error):
                    yield f"{error} Set session_timeout within the brokers' group.*.session.timeout.ms."
                return
            if not joined.has_joined:
                yield (
                    f"No consumer group formed within {_JOIN_TIMEOUT_S} s. With fewer than three brokers, "
                    "lower their offsets.topic.replication.factor."
                )
                return
            member.leave()

    def kafkas_own_topics(self) -> Iterator[str]:
        """Only an account that may describe them learns of it."""
        replicas = self._settings.replication or min(REPLICAS, self._admin.broker_count())
        with suppress(ConfigurationError):
            for name, topic in self._admin.describe(_KAFKAS_OWN).items():
                if topic.replicas < min(replicas, REPLICAS):
                    yield (
                        f"Kafka's own topic {name} has {topic.replicas} of {replicas} replicas, so one lost "
                        "broker stops every commit. Add replicas with kafka-reassign-partitions.sh, and "
                        f"raise the brokers' {_KAFKAS_OWN[name]}."
                    )


class _Joined:
    has_joined = False

    def assigned(self, numbers: Sequence[int]) -> None:
        self.has_joined = True

    def revoked(self, numbers: Sequence[int]) -> None: ...

    def lost(self, numbers: Sequence[int]) -> None: ...
