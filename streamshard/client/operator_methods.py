"""The methods with which the two clients pause, repair, erase and measure."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from streamshard.client import operating
from streamshard.client.core import EntityRef, name_of
from streamshard.client.deadlock import check_may_wait
from streamshard.client.link import Link
from streamshard.client.operating import Erasure, Repaired, RepairRecord
from streamshard.client.threaded_rows import read_on_thread
from streamshard.client.workflow_requests import TIMEOUT_S, WorkflowRef, any_name
from streamshard.model.durations import Duration, duration_ms
from streamshard.wire.options import Options
from streamshard.wire.pauses import Hold
from streamshard.wire.repairs import ERASE, REPAIR
from streamshard.wire.top import Top

Pausable = EntityRef | WorkflowRef | None


class OperatorMethods(ABC):
    @property
    @abstractmethod
    def _link(self) -> Link: ...

    @abstractmethod
    def request(
        self, type_name: str, key: str, value: bytes, options: Options | None = None, timeout: Duration = ...
    ) -> bytes: ...

    def pause(
        self, of: Pausable = None, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> list[Hold]:
        """The app, or one type or source. Once none of it runs any more, it returns all that is paused."""
        check_may_wait()
        return operating.set_paused(self._link, _name(of), True, by, _seconds(timeout))

    def resume(
        self, of: Pausable = None, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> list[Hold]:
        """Everything, or one type or source. Returns what is still paused."""
        check_may_wait()
        return operating.set_paused(self._link, _name(of), False, by, _seconds(timeout))

    def repair(
        self,
        entity: EntityRef,
        key: str,
        fields: Mapping[str, Any],
        *,
        expect: Mapping[str, Any] | None = None,
        by: str | None = None,
        id: str | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> Repaired:
        """Sets fields, in order with the entity's messages. Raises `RepairConflict` unless `expect` holds."""
        value = operating.message(self._link.core, entity, REPAIR, by, set=fields, expect=expect)
        return operating.repaired(self.request(name_of(entity), key, value, Options(id=id), timeout))

    def erase(
        self, entity: EntityRef, key: str, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> Erasure:
        """Deletes all that the app holds of it, and says by when its old bytes are gone."""
        value = operating.message(self._link.core, entity, ERASE, by)
        return operating.erasure(self._link, self.request(name_of(entity), key, value, None, timeout))

    def repairs(self, entity: EntityRef | None = None, key: str | None = None) -> Iterator[RepairRecord]:
        """Who set, loaded, deleted or erased what, and when. It needs no region."""
        yield from operating.repair_records(self._link, _name(entity), key)

    def top(self, duration: Duration = 2, *, limit: int = 20) -> Top:
        """The busiest keys and the costliest operations over the next `duration`."""
        check_may_wait()
        return operating.measure(self._link, _seconds(duration), limit)


class AsyncOperatorMethods(ABC):
    @abstractmethod
    async def _open_link(self) -> Link: ...

    @abstractmethod
    async def request(
        self, type_name: str, key: str, value: bytes, options: Options | None = None, timeout: Duration = ...
    ) -> bytes: ...

    async def pause(
        self, of: Pausable = None, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> list[Hold]:
        """The app, or one type or source. Once none of it runs any more, it returns all that is paused."""
        link = await self._open_link()
        return await asyncio.to_thread(operating.set_paused, link, _name(of), True, by, _seconds(timeout))

    async def resume(
        self, of: Pausable = None, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> list[Hold]:
        """Everything, or one type or source. Returns what is still paused."""
        link = await self._open_link()
        return await asyncio.to_thread(operating.set_paused, link, _name(of), False, by, _seconds(timeout))

    async def repair(
        self,
        entity: EntityRef,
        key: str,
        fields: Mapping[str, Any],
        *,
        expect: Mapping[str, Any] | None = None,
        by: str | None = None,
        id: str | None = None,
        timeout: Duration = TIMEOUT_S,
    ) -> Repaired:
        """Sets fields, in order with the entity's messages. Raises `RepairConflict` unless `expect` holds."""
        link = await self._open_link()
        value = await asyncio.to_thread(
            operating.message, link.core, entity, REPAIR, by, set=fields, expect=expect
        )
        return operating.repaired(await self.request(name_of(entity), key, value, Options(id=id), timeout))

    async def erase(
        self, entity: EntityRef, key: str, *, by: str | None = None, timeout: Duration = TIMEOUT_S
    ) -> Erasure:
        """Deletes all that the app holds of it, and says by when its old bytes are gone."""
        link = await self._open_link()
        value = await asyncio.to_thread(operating.message, link.core, entity, ERASE, by)
        reply = await self.request(name_of(entity), key, value, None, timeout)
        return await asyncio.to_thread(operating.erasure, link, reply)

    async def repairs(
        self, entity: EntityRef | None = None, key: str | None = None
    ) -> AsyncIterator[RepairRecord]:
        """Who set, loaded, deleted or erased what, and when. It needs no region."""
        records = operating.repair_records(await self._open_link(), _name(entity), key)
        async for record in read_on_thread(records):
            yield record

    async def top(self, duration: Duration = 2, *, limit: int = 20) -> Top:
        """The busiest keys and the costliest operations over the next `duration`."""
        return await asyncio.to_thread(operating.measure, await self._open_link(), _seconds(duration), limit)


def _name(of: Pausable) -> str | None:
    return None if of is None else any_name(of)


def _seconds(duration: Duration) -> float:
    return duration_ms(duration, "The duration", positive=True) / 1000
