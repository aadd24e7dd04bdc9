"""The hot loop: plain signals and clients' calls, for entities that have nothing waiting.

Such a message runs here with as few calls and objects as possible, which is why much is spelled out that
has a method elsewhere. All else goes to the host's `take`, which would do the same for these messages too.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from streamshard.engine.entities.cell import Cell, Delivery
from streamshard.engine.entities.cells import Cells
from streamshard.engine.entities.dispatcher import Dispatcher
from streamshard.engine.entities.states import Life
from streamshard.engine.environment import BATCH_BYTES, RECORD_OVERHEAD_BYTES, USER_ERRORS
from streamshard.engine.messaging import intake
from streamshard.errors import InvalidData, NeedsNewerCode, TryLater
from streamshard.model.entity_type import Method
from streamshard.wire.limits import KEY_BYTES, RECORD_BYTES, too_large
from streamshard.wire.options import REPLY, parse_options, reply_address
from streamshard.wire.records import Headers, Incoming

_ACTIVE = Life.ACTIVE


class _NotPlain(Exception):
    pass


class Express:
    def __init__(self, cells: Cells, dispatcher: Dispatcher, take: Callable[[str, Incoming], bool]) -> None:
        self._cells = cells
        self._site = cells.site
        self._dispatcher = dispatcher
        self._take = take
        self._starts_plainly = not cells.type.hooks and not cells.type.remember
        self._replies = cells.site.env.topics.replies
        self._asked: tuple[Method, bool, tuple[int, bytes]]
        """Of the call in hand: its operation, whether it is Avro, and whom to answer."""

    def receive(self, topic: str, records: Sequence[Incoming]) -> int:
        site, cells = self._site, self._cells
        if not cells.can_be_plain or site.verdict is not None:
            return self._take_each(topic, records)
        budget, context, touched, find = site.env.budget, cells.context, cells.residents.touched, self._find
        parse, by_struct, by_prefix = cells.type.shortcuts
        sent = context.records
        remaining: Iterator[Any] = iter(records)
        for record in remaining:
            try:
                value, headers = record.value(), record.headers()
                if len(value) >= RECORD_BYTES:
                    raise _NotPlain
                address = None if headers is None else self._address(headers)
                if value[0] == 0xC3:
                    method, read, run = by_prefix[value[:10]]
                    given = read(value)
                else:
                    message = parse(value)
                    method, read, run = by_struct[type(message)]
                    given = message.args if read is None else read(message.args)
            except Exception:
                cell = None
            else:
                cell = touched.get(key := record.key()) or find(key)
            if cell is None or not cell.is_plain:
                if not self._take(topic, record):
                    return len(records) - operator.length_hint(remaining) - 1
            else:
                context.cell, context.key, context.origin = cell, cell.name, record
                mark = len(sent)
                try:
                    if address is None:
                        is_changed = run(cell.entity, given, None)
                    else:
                        self._asked = method, value[0] == 0xC3, address
                        is_changed = run(cell.entity, given, self._answer)
                except (*USER_ERRORS, TryLater) as error:
                    context.take(mark)
                    self._failed(topic, record, cell, method, error)
                else:
                    if is_changed or not cell.exists:
                        cell.exists = cell.is_dirty = True
                    if context.wishes is not None:
                        wishes, context.wishes = context.wishes, None
                        self._dispatcher.grant(cell, wishes)
            if budget.halt:
                break
        return len(records) - operator.length_hint(remaining)

    def _take_each(self, topic: str, records: Sequence[Incoming]) -> int:
        budget = self._site.env.budget
        for count, record in enumerate(records):
            if (count and budget.halt) or not self._take(topic, record):
                return count
        return len(records)

    def _address(self, headers: Headers) -> tuple[int, bytes]:
        """Raises unless the only header says where a client wants its reply."""
        ((name, value),) = headers
        if name != REPLY or (address := reply_address(value))[0] >= self._site.env.app.shards:
            raise _NotPlain
        return address

    def _answer(self, result: Any) -> None:
        (method, is_avro, (partition, token)), outbox = self._asked, self._site.outbox
        codec = method.signature.result
        reply = codec.encode((result,))
        if len(reply) > RECORD_BYTES:
            raise too_large(f"The result of {method.signature.where}", len(reply), RECORD_BYTES)
        if not is_avro:
            reply = outbox.json_reply(codec.to_json(codec.decode_own(reply))["value"])
        outbox.add((self._replies, reply, token, partition, None))

    def _find(self, key: bytes | None) -> Cell | None:
        """The cell for a key that this batch has not touched, started if that takes no more than loading."""
        if not key or len(key) > KEY_BYTES:
            return None
        site, cells = self._site, self._cells
        residents, env = cells.residents, site.env
        if (cell := residents.order.get(key)) is not None:
            residents.order.move_to_end(key)
            cell.used, residents.touched[key] = site.stamp, cell
        elif residents.held and key in residents.held:
            return cells.touch(key)
        elif not self._starts_plainly or (site.counts.get("$gates") and cells.has_gate(key)):
            return None
        else:
            try:
                name = key.decode()
                if (data := cells.table.get(key)) is not None:
                    cell = Cell(key, name, site.stamp)
                    cell.entity = cells.codec.load(data, cells.context, env.directory)
                    cell.size, cell.exists, cell.is_stored = len(data), True, True
                elif env.partition_for(name, env.app.shards) == site.number:
                    cell = Cell(key, name, site.stamp)
                    cell.entity = cells.codec.new(cells.context)
                else:
                    return None
            except (UnicodeDecodeError, InvalidData, NeedsNewerCode, TryLater):
                return None
            cell.life, cell.is_plain = _ACTIVE, True
            residents.add(cell)
        budget = env.budget
        budget.size += cell.size + RECORD_OVERHEAD_BYTES
        if budget.size > BATCH_BYTES:
            budget.halt = True
        return cell

    def _failed(self, topic: str, record: Incoming, cell: Cell, method: Method, error: BaseException) -> None:
        envelope = intake.envelope_of(topic, self._site.number, record)
        delivery = Delivery(envelope, parse_options(envelope.headers))
        self._dispatcher.failed(cell, delivery, error, method.policy.retry)
