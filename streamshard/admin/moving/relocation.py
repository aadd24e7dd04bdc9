"""Rewrites what one record says about shards, topics and sequence numbers, for its place in a new layout.

A timer's sequence number is unique only in its shard, and is part of its key and of its message's id. So
each old shard that feeds a new one gets a range of its own there. A shard's own records keep theirs, which
also makes it harmless to relocate a record that has already moved.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any

from streamshard.catalog import Catalog
from streamshard.errors import ConfigurationError, InvalidData, InvalidValue
from streamshard.wire import formats, journal, keys, keyspaces, messages, options, stored, windows
from streamshard.wire.journal import Cause, Page, Run, Waiter
from streamshard.wire.limits import RESENT_BYTES, record_size
from streamshard.wire.records import BY_KEY, Headers
from streamshard.wire.stored import Envelope, Gate, NamedTimer, Seen, Send, Tentative, Timer
from streamshard.wire.topics import Topics

_FORMAT = formats.LATEST
_REWRITTEN = (
    keys.EVENT_QUEUE,
    keys.TIMER,
    keys.NAMED_TIMER,
    keys.GATE,
    keys.MAIL,
    keys.HOLDER_MAIL,
    keys.RUN,
    keys.RUN_PART,
)
_IDS = (keys.SEEN, keys.SEEN_BY_OPERATION)
_BY_BARE_KEY = (*_IDS, keys.SESSION, keys.REPAIR)
"""Even for a type with windows. Such a key may itself end as a window's does."""


class Relocation:
    """`catalog` is the new layout's. No old shard has used a sequence number above `last_sequence`."""

    def __init__(
        self,
        catalog: Catalog,
        partition_for: Callable[[str, int], int],
        old_name: str,
        old_shards: int,
        new_shards: int,
        last_sequence: int,
    ) -> None:
        self.old_shards, self.new_shards = old_shards, new_shards
        self._catalog = catalog
        self._partition_for = partition_for
        old, new = Topics(old_name), catalog.topics
        self._inboxes = {old.inbox(name): new.inbox(name) for name in catalog.placements}
        self._renamed = {
            **self._inboxes,
            **{old.changelog(name): new.changelog(name) for name in catalog.placements},
            old.redriven: new.redriven,
        }
        self._windowed = catalog.windowed
        self._is_same = (old, old_shards) == (new, new_shards)
        self._stride, self._span = math.gcd(old_shards, new_shards), last_sequence + 1
        self.last_sequence = self._span * (old_shards // self._stride)
        """For the new shards."""
        if self.last_sequence >= 1 << 62:
            raise ConfigurationError(
                f"{old_name} has changed its count too often to number its timers apart in {new_shards} "
                f"shards. Choose a multiple of {old_shards}."
            )

    def topic(self, old: str) -> str:
        return self._renamed.get(old, old)

    def shards_of(self, type_name: str, stored_keys: list[bytes]) -> list[int]:
        partition_for, count = self._partition_for, self.new_shards
        if type_name in self._windowed:
            stored_keys = list(map(windows.bare_key, stored_keys))
        return [partition_for(key.decode(), count) for key in stored_keys]

    def engine_record(self, shard: int, key: bytes, value: bytes) -> tuple[int, bytes, bytes] | None:
        """Its shard, key and value. None if it is the shard's own, and belongs to no entity or workflow."""
        if (owner := keyspaces.owner_of(key, value, self._catalog)) is None:
            return None
        if (prefix := key[:2]) in _BY_BARE_KEY:
            target = self._partition_for(owner[1].decode(), self.new_shards)
        else:
            (target,) = self.shards_of(owner[0], [owner[1]])
        if self._is_same or not (prefix in _REWRITTEN or prefix in _IDS):
            return target, key, value
        shift = (shard - target) % self.old_shards // self._stride * self._span
        codec = keyspaces.keyspace_of(key).codec_of(value)
        record = codec.decode(value, self._catalog)
        if isinstance(record, Seen) and not record.joined:
            return target, key, value
        self._rewrite(record, shift)
        if prefix == keys.TIMER:
            key = keys.timer(keys.due_ms(key), int.from_bytes(key[10:]) + shift)
        elif prefix == keys.EVENT_QUEUE:
            end = len(key) - len(record.key)
            sequence = int.from_bytes(key[end - 8 : end])
            key = key[: end - 8] + keys.number(sequence and sequence + shift) + record.key
        return target, key, codec.encode(record, _FORMAT)

    def message(self, value: bytes | None, shift: int = 0) -> bytes | None:
        """A release can hold a transaction's sends, and a workflow's mail a part of its journal."""
        if self._is_same or not value:
            return value
        with contextlib.suppress(InvalidData):
            if value.startswith(journal.ENTRY.prefixes):
                return self._entry(value, shift)
            if (
                value.startswith(messages.RELEASE.prefixes)
                and (release := messages.RELEASE.decode(value)).work
            ):
                work = stored.TENTATIVE.decode(release.work)
                self._rewrite(work, shift)
                release.work = stored.TENTATIVE.encode(work, _FORMAT)
                return messages.RELEASE.encode(release, _FORMAT)
        return value

    def headers(self, headers: Headers) -> Headers:
        """With fewer shards, a caller's partition of the replies may not exist."""
        if self.new_shards >= self.old_shards:
            return headers
        return [(name, self._reply(value) if name == options.REPLY else value) for name, value in headers]

    def _reply(self, address: bytes | None) -> bytes | None:
        try:
            partition, token = options.reply_address(address)
        except InvalidValue:
            return address
        return b"%d:%b" % (partition % self.new_shards, token)

    def _rewrite(self, record: Any, shift: int) -> None:
        """A sequence number of zero stands for none."""
        parts: list[Any] = []
        match record:
            case Timer():
                parts, sent = [record.envelope], record.envelope
                if sent is not None and record.name and sent.topic in self._inboxes:  # To the key `name`.
                    sent.partition = self._partition_for(record.name, self.new_shards)
            case NamedTimer():
                record.sequence += record.sequence and shift
                parts = [record.send]
            case Send() if record.topic in self._inboxes:
                record.topic = self._inboxes[record.topic]
                if record.partition != BY_KEY and record.key is not None:
                    record.partition = self._partition_for(record.key.decode(), self.new_shards)
            case Envelope():
                record.topic, record.headers = self.topic(record.topic), self.headers(record.headers)
                record.timer_sequence += record.timer_sequence and shift
                record.value = self.message(record.value, shift)
            case Gate():
                parts = [record.tentative]
            case Tentative():
                parts = [*record.sends, *(change.timer for change in record.timers)]
            case Seen():
                parts = record.joined
            case Run():
                record.tail = [self._entry(data, shift) for data in record.tail]
                record.expiry_sequence += record.expiry_sequence and shift
                parts = [record.starter]
            case Page():
                record.entries = [self._entry(data, shift) for data in record.entries]
            case Waiter() if record.partition >= self.new_shards:
                record.partition %= self.new_shards
        for part in parts:
            if part is not None:
                self._rewrite(part, shift)

    def _entry(self, data: bytes, shift: int) -> bytes:
        entry = journal.ENTRY.decode(data, self._catalog)
        if entry.cause is Cause.RETRY:  # With another cause, that field counts something else.
            entry.sequence += entry.sequence and shift
        for command in entry.made:
            command.sequence += command.sequence and shift
            self._rewrite(command.held, shift)
        return journal.ENTRY.encode(entry, _FORMAT)


def with_origin(
    key: bytes | None, value: bytes | None, headers: Headers, timestamp_ms: int, message_id: str | None
) -> Headers:
    """The headers with which a copy of a message keeps its time and its id, if there is room for them."""
    names, kept = {name for name, _ in headers}, list(headers)
    if options.TIMESTAMP not in names and timestamp_ms >= 0:
        kept.append((options.TIMESTAMP, b"%d" % min(timestamp_ms, options.LATEST_MS)))
    if message_id is not None and names.isdisjoint((options.DERIVED_ID, options.CALLER)):
        kept.append((options.DERIVED_ID, message_id.encode()))
    return kept if record_size(key, value, kept) <= RESENT_BYTES else headers
