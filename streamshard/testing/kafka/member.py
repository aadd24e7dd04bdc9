"""The in-memory `Member`."""

from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import IdentityTaken, Membership, Rebalances
from streamshard.testing.kafka.assignors import ASSIGNORS
from streamshard.testing.kafka.process import Process, hooked
from streamshard.testing.kafka.reader import MemoryReader
from streamshard.testing.kafka.session import Session
from streamshard.wire.records import Fetched


class MemoryMember(MemoryReader):
    _POLL = "member.poll"

    def __init__(self, process: Process, membership: Membership, rebalances: Rebalances) -> None:
        super().__init__(process)
        if membership.assignor not in ASSIGNORS:
            raise ConfigurationError(
                f"There is no assignor {membership.assignor!r}. Choose from {', '.join(ASSIGNORS)}."
            )
        self._rebalances = rebalances
        self._in_callback = False
        with self._broker:
            self._session = Session(membership, self._broker.group(membership.group))
            process.adopt(self._session)

    @hooked("member.metadata")
    def metadata(self) -> object:
        with self._broker:
            return self._session.metadata

    @hooked("member.leave")
    def leave(self) -> None:
        session = self._session
        while not session.fenced:
            self._run_callbacks()
            with self._broker:
                if not session.callbacks:
                    session.start_leaving()
                    break
        self._run_callbacks()
        with self._broker:
            session.finish_leaving()
            self._broker.settle()

    def close(self) -> None:
        self._close("member.close")

    def _release(self) -> None:
        self._process.release(self._session)

    def _poll(self, timeout_s: float, max_records: int) -> list[Fetched]:
        if self._in_callback:
            return super()._poll(timeout_s, max_records)
        session = self._session

        def attempt() -> list[Fetched] | None:
            return [] if session.callbacks or session.fenced or session.refused else self._fetch(max_records)

        if fetched := self._broker.wait(attempt, timeout_s):
            return fetched
        self._run_callbacks()
        membership = session.membership
        if session.fenced:
            raise IdentityTaken(
                f"Another process joined group {membership.group} as {membership.instance_id}."
            )
        if session.refused:
            raise ConfigurationError(
                f"The members of group {membership.group} do not use the assignor {membership.assignor}. "
                "Give them all the same one."
            )
        return []

    def _run_callbacks(self) -> None:
        """Runs those that are pending now, with no lock held. Later ones wait for the next poll."""
        session = self._session
        for _ in range(len(session.callbacks)):
            if session.fenced:
                return
            kind, numbers = session.callbacks[0]
            self._in_callback = True
            try:
                getattr(self._rebalances, kind)(list(numbers))
            finally:
                self._in_callback = False
                with self._broker:
                    session.callback_done()
                    self._broker.settle()
