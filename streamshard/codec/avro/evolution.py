"""Reads what another release wrote, and says beforehand what that would lose.

`Evolution.losses` judges a whole schema, and `Evolution.read` one value, by the same pairing of fields,
members and branches. So a value that avoids every loss of its schema can still be read.
"""

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from streamshard.codec.json.fromjson import with_defaults
from streamshard.codec.types.containers import make_dict, make_sequence
from streamshard.codec.types.faults import Fault, show
from streamshard.codec.types.scalars import KIND_OF_CLASS, SCALARS, check_float
from streamshard.codec.types.shapes import CHOICES, SEQUENCES, Field, Shape, rebuild, unset_names

_WIDENINGS: dict[tuple[str, str], Any] = {("int", "float"): check_float, ("int", "Decimal"): Decimal}
_ALIKE = ({"list", "tuple"}, {"list", "deque"}, {"set", "frozenset"}, {"literal", "enum"})


@dataclass(frozen=True)
class _Place:
    """A dotted path of field names. Within a recursive record it starts again from that record's own."""

    path: str = ""
    outer: tuple[tuple[Shape, str], ...] = ()

    def enter(self, record: Shape) -> "_Place":
        for index, (shape, path) in enumerate(self.outer):
            if shape is record:
                return _Place(path, self.outer[: index + 1])
        return _Place(self.path, (*self.outer, (record, self.path)))

    def field(self, name: str) -> "_Place":
        return _Place(f"{self.path}.{name}" if self.path else name, self.outer)


class Evolution:
    def __init__(
        self,
        own: Shape,
        where: str,
        *,
        dropped: Collection[str] = (),
        is_state: bool = False,
        is_arguments: bool = False,
    ) -> None:
        self._own = own
        self._where = where
        self._dropped = frozenset(dropped)
        self._is_state = is_state
        self._is_arguments = is_arguments

    def read(self, stored: Shape, tree: Any) -> dict[str, Any]:
        """Our fields, from a tree of the stored shape. Raises a Fault for anything that would be lost."""
        return self._fields(stored, self._own, tree, _Place())[0]

    def _fields(self, stored: Shape, own: Shape, tree: Any, place: _Place) -> tuple[dict[str, Any], set[str]]:
        """The values, and the names of those that nobody has set."""
        place = place.enter(own)
        pairs, lost, missing = self._pair_fields(stored, own, place)
        if lost:
            raise Fault("the data has this field, and the code does not").under(f".{lost[0]}")
        if missing:
            raise Fault("the data lacks this field, and it has no default").under(f".{missing[0]}")
        values = {}
        for index, field, part in pairs:
            try:
                values[field.name] = self._value(
                    stored.parts[index], part, tree[index], place.field(field.name)
                )
            except Fault as fault:
                raise fault.under(f".{field.name}") from None
        unset = unset_names(tree[-1], stored.names) if stored.tracks_unset else ()
        given = {field.name for index, field, _ in pairs if stored.fields[index].name not in unset}
        return with_defaults(own, values), set(own.names) - given

    def _pair_fields(
        self, stored: Shape, own: Shape, place: _Place
    ) -> tuple[list[tuple[int, Field, Shape]], list[str], list[str]]:
        unclaimed = {field.name: index for index, field in enumerate(stored.fields)}
        pairs, missing = [], []
        for field, part in own.named_parts():
            name = next((name for name in (field.name, *field.was) if name in unclaimed), None)
            if name is not None:
                pairs.append((unclaimed.pop(name), field, part))
            elif field.required:
                missing.append(field.name)
        return pairs, [name for name in unclaimed if place.field(name).path not in self._dropped], missing

    def _value(self, whole: Shape, own_whole: Shape, tree: Any, place: _Place) -> Any:
        stored, tree = (whole.parts[tree[0]], tree[1]) if whole.kind == "union" else (whole, tree)
        if stored.kind in CHOICES:
            return _member(stored, tree, whole, own_whole)
        own = _counterpart(stored, whole, own_whole)
        if own is None:
            raise Fault(f"the data has {stored.label} where the code has {own_whole.label}")
        if own.kind == "record":
            if stored.kind == "row":
                return rebuild(
                    own.cls, dict(zip(own.names, self._parts(stored, own, tree, place), strict=True))
                )
            return rebuild(own.cls, *self._fields(stored, own, tree, place))
        if own.kind in SEQUENCES or own.kind == "deque":
            maxlen, held = tree if stored.kind == "deque" else (None, tree)
            items = [self._value(stored.parts[0], own.parts[0], item, place) for item in held]
            return deque(items, maxlen) if own.kind == "deque" else make_sequence(own, items)
        if own.kind == "row":
            return self._parts(stored, own, tree, place)
        if own.kind == "dict":
            return make_dict(own, dict(self._parts(stored, own, pair, place) for pair in tree))
        if own.kind == "flag":
            return _flag(stored, own, tree)
        if stored.kind == "str" and own.kind != "str":
            return SCALARS[own.kind].from_avro(tree)
        return tree if own.kind == stored.kind else _WIDENINGS[stored.kind, own.kind](tree)

    def _parts(self, stored: Shape, own: Shape, tree: Any, place: _Place) -> tuple[Any, ...]:
        return tuple(self._value(*each, place) for each in zip(stored.parts, own.parts, tree, strict=True))

    def losses(self, stored: Shape) -> list[str]:
        return list(dict.fromkeys(self._record_losses(stored, self._own, _Place(), set())))

    def _record_losses(self, stored: Shape, own: Shape, place: _Place, seen: set[Any]) -> Iterator[str]:
        place = place.enter(own)
        if (stored, own, place.path) in seen:
            return
        seen.add((stored, own, place.path))
        pairs, lost, missing = self._pair_fields(stored, own, place)
        for name in lost:
            path = place.field(name).path
            rename = f'metadata={{"was": "{name}"}}' if own.cls else f'was="{name}"'
            rename += " on the new field"
            if self._is_arguments and not place.path:
                rename = f'renamed={{"{missing[0] if missing else "NEW"}": "{name}"}}'
            may_drop = self._is_state or self._is_arguments
            remove = f'declare dropped=["{path}"]' if may_drop else "keep it, with a default"
            yield (
                f"{self._where}.{path} is stored, but the code no longer has it. "
                f"If it was renamed, declare {rename}. Otherwise {remove}."
            )
        for name in missing:
            yield (
                f"{self._where}.{place.field(name).path} is new and required, so what is stored lacks it. "
                "Give it a default."
            )
        for index, field, part in pairs:
            yield from self._losses(stored.parts[index], part, place.field(field.name), seen)

    def _losses(self, whole: Shape, own_whole: Shape, place: _Place, seen: set[Any]) -> Iterator[str]:
        subject = f"{self._where}.{place.path}"
        fix = "raise `version` and convert it in `migrate`" if self._is_state else "accept both in a union"
        for stored in whole.branches:
            if stored.kind in CHOICES:
                for index in range(len(stored.symbols)):
                    try:
                        _member(stored, index, whole, own_whole)
                    except Fault as fault:
                        yield f"{subject}: {fault.text}. Keep it, or {fix}."
            elif (own := _counterpart(stored, whole, own_whole)) is None:
                change = f"is stored as {whole.label}, but is now {own_whole.label}"
                yield f"{subject} {change}. Keep the type, or {fix}."
            elif own.kind == "flag":
                for name in _changed_bits(stored, own):
                    yield f"{subject}: {stored.title}.{name} is gone or has another value. Keep it, or {fix}."
            elif stored.kind == "record":
                yield from self._record_losses(stored, own, place, seen)
            else:
                for pair in zip(stored.parts, own.parts, strict=True):
                    yield from self._losses(*pair, place, seen)


def _is_alike(stored: Shape, own: Shape) -> bool:
    if stored.kind == own.kind:
        return stored.kind != "row" or len(stored.parts) == len(own.parts)
    if stored.kind == "str":  # A schema calls a path or a time a string, with the kind as its title.
        return stored.title == own.kind or (stored.title.endswith("Path") and own.kind.endswith("Path"))
    if stored.kind == "row":
        return own.flavor == "NamedTuple" and len(stored.parts) == len(own.parts)
    is_newly_bounded = own.kind == "deque" and own.detail is not None
    return {stored.kind, own.kind} in _ALIKE and not is_newly_bounded


def _counterpart(stored: Shape, whole: Shape, own_whole: Shape) -> Shape | None:
    """The branch of our type that takes over a branch of the stored one."""
    alike = [own for own in own_whole.branches if _is_alike(stored, own)]
    for own in alike:
        if own.label == stored.label:
            return own
    # A class may be renamed, or an item type changed, where no other branch could be meant.
    stored_labels = [branch.label for branch in whole.branches if _is_alike(branch, stored)]
    if len(alike) == 1 and len(stored_labels) == 1:
        return alike[0]
    items = {branch.parts[0].label for branch in whole.branches if branch.kind in SEQUENCES}
    if stored.kind in SEQUENCES and len(items) == len({own.parts[0].label for own in alike}) == 1:
        # A Sequence is a union of a list and a tuple of one item type.
        return next((own for own in alike if own.kind == stored.kind), alike[0])
    return next((own for own in own_whole.branches if (stored.kind, own.kind) in _WIDENINGS), None)


def _member(stored: Shape, index: int, whole: Shape, own_whole: Shape) -> Any:
    """Enum members go by name, since `auto()` renumbers them. A Literal's go by value."""
    symbol, value = stored.symbols[index], stored.json_values[index]
    for own in own_whole.branches:
        is_same = own.kind == stored.kind == "literal" or own is _counterpart(stored, whole, own_whole)
        if is_same and own.kind == stored.kind and symbol in own.symbols:
            return own.members[own.symbols.index(symbol)]
    if stored.kind == "literal" and (symbol[0] != "_" or symbol.startswith(f"_{type(value).__name__}_")):
        for own in own_whole.branches:
            if own.kind in SCALARS and own.kind == KIND_OF_CLASS.get(type(value)):
                return value
        for own in own_whole.branches:
            for member, form in zip(own.members, own.json_values, strict=True):
                if own.kind == "enum" and type(form) is type(value) and form == value:
                    return member
    name = f"{stored.title}.{symbol}" if stored.title else show(value)
    raise Fault(f"{name} is stored, but {own_whole.label} does not have it")


def _changed_bits(stored: Shape, own: Shape) -> dict[str, int]:
    now = dict(zip(own.symbols, own.json_values, strict=True))
    pairs = zip(stored.symbols, stored.json_values, strict=True)
    return {name: bit for name, bit in pairs if now.get(name) != bit}


def _flag(stored: Shape, own: Shape, bits: int) -> Any:
    for name, bit in _changed_bits(stored, own).items():
        if bits & bit:
            raise Fault(f"{stored.title}.{name} is stored, but is gone or has another value")
    try:
        return own.cls(bits)
    except ValueError:
        raise Fault(f"{bits} is not a combination of {own.title}") from None
