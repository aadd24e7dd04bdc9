"""The decoded copy of a field that operations work on, and how its changes reach the field's bytes.

A list, a set or a dict remembers its items and the size of each one's encoding. After an operation, only the
items that are new or were changed are checked and encoded, and their bytes replace the old ones. Those items
are then decoded again, so between operations a copy is what a restore would give, and shares nothing.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from itertools import compress, count, islice, repeat
from operator import is_, is_not
from typing import Any

from streamshard.codec.avro.binary import long_bytes
from streamshard.codec.avro.codegen import CodeBuilder, Lines, indent
from streamshard.codec.avro.decoders import Decoders, guarded
from streamshard.codec.avro.encoders import Encoders
from streamshard.codec.records import ValueCodec
from streamshard.codec.state.snapshots import are_same, is_immutable, snapshots_of
from streamshard.codec.types.containers import make_dict
from streamshard.codec.types.faults import Fault
from streamshard.codec.types.sets import StableSet, ordered

_MOST_SEARCHES = 8
"""After this many breaks in a container's old order, the rest of it counts as new."""

_CHANGED = object()


class WorkingCopy:
    __slots__ = ("is_in_use", "is_ready", "items", "keys", "sizes", "snapshots", "start", "value")

    def __init__(self, value: Any, items: list[Any], keys: list[Any], sizes: list[int]) -> None:
        self.value = value
        self.items = items
        self.keys = keys
        self.sizes = sizes
        self.snapshots: list[Any]
        self.start: int
        """Where the first item's bytes begin."""
        self.is_ready = False
        """It has its snapshots, and no operation has it."""
        self.is_in_use = False


NO_COPY = WorkingCopy(None, [], [], [])


class WorkingCopies:
    """Makes and updates the copies of one field. This class treats a value as a whole."""

    read: Callable[[bytes, int], tuple[WorkingCopy, int]]

    @staticmethod
    def of(codec: ValueCodec) -> "WorkingCopies":
        kind = {"list": _Sequence, "deque": _Deque, "set": _Set, "dict": _Dict}.get(
            codec.shape.kind, WorkingCopies
        )
        return kind(codec)

    def __init__(self, codec: ValueCodec) -> None:
        self._shape = codec.shape
        self._source = source = CodeBuilder(codec.where)
        watched = codec.shape if type(self) is WorkingCopies else codec.shape.parts[-1]
        self._snapshots = None if is_immutable(watched) else snapshots_of(watched, codec.where)
        *lines, parts = self._reading(Decoders(source))
        made = f"{source.constant(WorkingCopy)}({parts})"
        self.read = source.function("read", "data, at", [*lines, f"return {made}, at"])
        body = ["at = 0", *guarded(lines, codec.where), f"return {made}"]
        self._decode: Callable[[bytes], WorkingCopy] = source.function("decode", "data", body)

    def _reading(self, decoders: Decoders) -> Lines:
        """Lines that decode the field, and last the arguments for its `WorkingCopy`."""
        return [*decoders.read(self._shape, "value"), "value, [value], (), ()"]

    def prepare(self, copy: WorkingCopy, body: bytes) -> WorkingCopy:
        """For its first use. Loading takes no snapshots, as most operations leave most fields alone."""
        if copy is NO_COPY:
            copy = self._decode(body)
        if self._snapshots is not None:
            copy.snapshots = list(map(self._snapshots.take, copy.items))
        return copy

    def update(self, copy: WorkingCopy, value: Any, body: bytes) -> bytes | None:
        """The field's bytes, now that it is `value`. None spoils the copy: the whole has to be encoded."""
        if value is not copy.value or (self._snapshots and self._snapshots.changed(copy.snapshots)):
            return None
        return body


class _Container(WorkingCopies):
    _parts: tuple[str, ...] = ("item",)

    def __init__(self, codec: ValueCodec) -> None:
        super().__init__(codec)
        source, names = self._source, ", ".join(self._parts)
        pairs = list(zip(codec.shape.parts, self._parts, strict=True))
        write = [line for pair in pairs for line in Encoders(source).write(*pair, "1")]
        read = [line for pair in pairs for line in Decoders(source).read(*pair, "1")]
        key = "key" if "key" in names else "None"
        # An int and a str are what they would read back as, and they are the usual keys and items.
        plain = [f"type({name}) is {part.kind}" for part, name in pairs if part.kind in ("int", "str")]
        if len(plain) == len(pairs):
            write.append(f"if {' and '.join(plain)}: return out, {key}, item")
        body = [
            "out = EMPTY_BYTEARRAY.copy()",
            *write,
            "data = b'' + out; at = 0",
            *read,
            f"return data, {key}, item",
        ]
        self._recode: Callable[[Any, Any], tuple[bytes, Any, Any]] = source.function(
            "recode", "key, item", body
        )

    def _reading(self, decoders: Decoders) -> Lines:
        pairs = zip(self._shape.parts, self._parts, strict=True)
        step = ["first = at", *(line for pair in pairs for line in decoders.read(*pair, "1"))]
        step += [*(f"{name}s.append({name})" for name in self._parts), "sizes.append(at - first)"]
        return [
            "keys = []; items = []; sizes = []",
            "maxlen, at = read_long(data, at)" if self._shape.kind == "deque" else "maxlen = -1",
            "while data[at]:",
            "    count, at = read_count(data, at)",
            "    for _ in range(count):",
            *indent(indent(step)),
            "at += 1",
            f"{self._source.constant(self._build)}(keys, items, maxlen), items, keys, sizes",
        ]

    def _build(self, keys: list[Any], items: list[Any], maxlen: int) -> Any:
        """Only a deque has a `maxlen`. It is -1 for none."""
        raise NotImplementedError

    def _head(self, length: int, value: Any) -> bytes:
        """What comes before the first item."""
        return long_bytes(length) if length else b""

    def prepare(self, copy: WorkingCopy, body: bytes) -> WorkingCopy:
        copy = super().prepare(copy, body)
        copy.start = len(self._head(len(copy.sizes), copy.value))
        if copy.start + sum(copy.sizes) + 1 != len(body):
            # Another Avro writer split it into blocks, so none of its bytes can be taken over.
            copy.keys, copy.items, copy.sizes, copy.snapshots = [_CHANGED], [_CHANGED], [0], []
        return copy

    def _mark_changed(self, copy: WorkingCopy) -> None:
        """An item that was changed in place no longer counts as the same object."""
        if self._snapshots is not None:
            for at in self._snapshots.changed(copy.snapshots):
                copy.items[at] = _CHANGED

    def _rebuild(
        self,
        copy: WorkingCopy,
        keys: list[Any],
        items: list[Any],
        runs: list[tuple[int, int, int]],
        body: bytes,
    ) -> bytes | None:
        """Takes `runs` of items over with their bytes, and encodes those between them."""
        old_sizes, snapshots = copy.sizes, self._snapshots
        if len(items) > 2 * sum(run[2] for run in runs) + _MOST_SEARCHES:
            return None
        pieces = [self._head(len(items), copy.value)]
        position, copy.start = copy.start, len(pieces[0])
        sizes: list[int] = []
        taken: list[Any] = []
        done = old_done = 0
        for start, old_start, length in [*runs, (len(items), len(old_sizes), 0)]:
            for at in range(done, start):
                try:
                    data, key, items[at] = self._recode(keys[at] if keys else None, items[at])
                except Fault:  # Encoding the whole gives the message its path.
                    return None
                if keys:
                    keys[at] = key
                pieces.append(data)
                sizes.append(len(data))
                if snapshots is not None:
                    taken.append(snapshots.take(items[at]))
            if length:
                position += sum(old_sizes[old_done:old_start])
                done, old_done = start + length, old_start + length
                kept = old_sizes[old_start:old_done]
                pieces.append(body[position : (position := position + sum(kept))])
                sizes += kept
                if snapshots is not None:
                    taken += copy.snapshots[old_start:old_done]
        copy.value = self._build(keys, items, _maxlen(copy.value))
        if len(copy.value) != len(items):  # Two keys that differed read back as one.
            return None
        copy.keys, copy.items, copy.sizes, copy.snapshots = keys, items, sizes, taken
        pieces.append(b"\0")
        return b"".join(pieces)


class _Sequence(_Container):
    def _build(self, keys: list[Any], items: list[Any], maxlen: int) -> Any:
        return items.copy()

    def _listed(self, value: Any, old: Any) -> list[Any] | None:
        return value.copy() if type(value) is list else None

    def update(self, copy: WorkingCopy, value: Any, body: bytes) -> bytes | None:
        if (items := self._listed(value, copy.value)) is None:
            return None
        self._mark_changed(copy)
        old = copy.items
        if len(items) == len(old) and (not old or items[0] is old[0] or items[-1] is old[-1]):
            replaced = list(compress(count(), map(is_not, items, old)))
            if not replaced and value is copy.value:
                return body
            if len(replaced) <= _MOST_SEARCHES:
                return self._rebuild(copy, [], items, list(_around(0, 0, len(old), replaced)), body)
        return self._rebuild(copy, [], items, list(_runs(items, old)), body)


class _Deque(_Sequence):
    def _build(self, keys: list[Any], items: list[Any], maxlen: int) -> Any:
        return deque(items, None if maxlen < 0 else maxlen)

    def _head(self, length: int, value: Any) -> bytes:
        return long_bytes(_maxlen(value)) + super()._head(length, value)

    def _listed(self, value: Any, old: Any) -> list[Any] | None:
        return list(value) if type(value) is deque and value.maxlen == old.maxlen else None


class _Set(_Sequence):
    def _build(self, keys: list[Any], items: list[Any], maxlen: int) -> Any:
        return StableSet(items)

    def _listed(self, value: Any, old: Any) -> list[Any] | None:
        return ordered(set.__iter__(value)) if isinstance(value, set) else None


class _Dict(_Container):
    _parts = ("key", "item")

    def __init__(self, codec: ValueCodec) -> None:
        super().__init__(codec)
        self._has_text_keys = codec.shape.parts[0].kind == "str"

    def _build(self, keys: list[Any], items: list[Any], maxlen: int) -> Any:
        return make_dict(self._shape, dict(zip(keys, items, strict=True)))

    def update(self, copy: WorkingCopy, value: Any, body: bytes) -> bytes | None:
        if type(value) is not type(copy.value):
            return None
        if type(value) is defaultdict and value.default_factory is not self._shape.detail:
            return None
        keys, old_keys, old, snapshots = list(value), copy.keys, copy.items, self._snapshots
        if snapshots is not None:
            self._mark_changed(copy)
        if value is not copy.value or not (
            keys == old_keys if self._has_text_keys else are_same(keys, old_keys)
        ):
            return self._rearranged(copy, keys, list(value.values()), body)
        # The usual case, in which entries were only replaced, has to be quick.
        sizes, edits = copy.sizes, 0
        for at in compress(count(), map(is_not, value.values(), old)):
            key, edits = old_keys[at], edits + 1
            if edits > _MOST_SEARCHES:
                return self._rearranged(copy, keys, list(value.values()), body)
            try:
                data, _, item = self._recode(key, value[key])
            except Fault:
                return None
            start = copy.start + sum(sizes[:at])
            body = b"".join((body[:start], data, body[start + sizes[at] :]))
            value[key] = old[at] = item
            sizes[at] = len(data)
            if snapshots is not None:
                copy.snapshots[at] = snapshots.take(item)
        return body

    def _rearranged(self, copy: WorkingCopy, keys: list[Any], items: list[Any], body: bytes) -> bytes | None:
        runs: list[tuple[int, int, int]] = []
        for start, old_start, length in _runs(keys, copy.keys):
            pairs = items[start : start + length], copy.items[old_start : old_start + length]
            runs += _around(start, old_start, length, list(compress(count(), map(is_not, *pairs))))
        return self._rebuild(copy, keys, items, runs, body)


def _maxlen(value: Any) -> int:
    return value.maxlen if type(value) is deque and value.maxlen is not None else -1


def _runs(new: list[Any], old: list[Any]) -> Iterator[tuple[int, int, int]]:
    """Stretches of the same objects in both lists, in order: the start in each, and the length."""
    start = old_start = 0
    for _ in range(_MOST_SEARCHES):
        if start == len(new) or old_start == len(old):
            return
        matches = map(is_, islice(old, old_start, None), repeat(new[start]))
        if (found := next(compress(count(old_start), matches), None)) is None:
            start += 1
            continue
        breaks = map(is_not, new[start:], old[found:])
        length = next(compress(count(), breaks), min(len(new) - start, len(old) - found))
        yield start, found, length
        start, old_start = start + length, found + length


def _around(start: int, old_start: int, length: int, gaps: list[int]) -> Iterator[tuple[int, int, int]]:
    """What is left of a run without these positions in it."""
    done = 0
    for gap in [*gaps, length]:
        if gap > done:
            yield start + done, old_start + done, gap - done
        done = gap + 1
