"""Generates the functions that run around every operation: new, load, dump, settle and undo.

A field that holds no other value lives in the entity's dict, and has changed only if its identity has.
For the others, see `compound`.
"""

from collections.abc import Callable
from decimal import Decimal
from functools import cached_property
from typing import Any

from streamshard.codec.avro.binary import MAX_INT, MIN_INT, PREFIX_SIZE
from streamshard.codec.avro.codegen import CodeBuilder, Lines, attempt, indent, under
from streamshard.codec.avro.decoders import Decoders, guarded
from streamshard.codec.avro.encoders import Encoders
from streamshard.codec.records import RecordCodec, encoding
from streamshard.codec.state.compound import CompoundField, deleted
from streamshard.codec.state.upgrades import EMPTY_FACTORIES
from streamshard.codec.state.working import NO_COPY
from streamshard.codec.types.faults import show
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.shapes import Shape
from streamshard.errors import InvalidValue

_MAX_FIXED_SIZE = 48
"""No atom takes more bytes than this, its text apart: a union's index and a UUID come closest."""


def _differs(new: Any, old: Any) -> bool:
    """Equality is not enough: 1.0 and 1.00, or 0.0 and -0.0, are stored differently."""
    if type(new) is not type(old):
        return True
    return repr(new) != repr(old) if new == old or new != new else True


def _text_size(value: Any) -> int:
    """An upper bound."""
    if type(value) is Decimal:
        return len(str(value))
    return 4 * len(value) if type(value) is str or type(value) is bytes else 0


def check_attributes(d: dict[str, Any], record: RecordCodec) -> None:
    for name in d:
        if name not in record.codecs and name != "ctx" and not str(name).startswith("_"):
            raise InvalidValue(
                f"{record.where} has no field {show(name)}, so it would not be stored. "
                "Declare it with a type and a default, or start its name with _."
            )


class EntityCode:
    def __init__(self, cls: type, record: RecordCodec, compound: dict[str, CompoundField]) -> None:
        self._record = record
        self._compound = compound
        self._source = CodeBuilder(record.where)
        self._constant = self._source.constant
        self._cls = self._constant(cls)
        self._guards = any("__setattr__" in vars(base) for base in cls.__mro__[:-1])
        self._no_copy = self._constant(NO_COPY)
        self._parts = [(field.name, part) for field, part in record.shape.named_parts()]
        self._encoders = Encoders(self._source)

    def _entity(self, entries: dict[str, str]) -> Lines:
        # A dict of its own is quicker to copy and to index than one that shares its keys with the class.
        items = "".join(f"{key!r}: {value}, " for key, value in entries.items())
        d = f"{{{items}'ctx': ctx}}"
        assign = f"set_attribute(entity, '__dict__', {d})" if self._guards else f"entity.__dict__ = {d}"
        return [f"entity = new_object({self._cls})", assign, "return entity"]

    def new(self) -> Any:
        entries: dict[str, str] = {}
        for field in self._record.fields:
            name, codec = field.name, self._record.codecs[field.name]
            make, factory = self._record.defaults[name], field.default_factory
            if name not in self._compound:
                entries[name] = f"{self._constant(make)}()" if factory else self._constant(make())
                continue
            if factory is None or factory in EMPTY_FACTORIES:
                body = self._constant(codec.encode(make()))
            else:
                body = f"{self._constant(codec.encode)}({self._constant(factory)}())"
            entries |= {self._compound[name].bytes_key: body, self._compound[name].copy_key: self._no_copy}
        return self._source.function("new", "ctx", self._entity(entries))

    def load(self, upgrade: Callable[..., bytes]) -> Any:
        decoders = Decoders(self._source)
        lines: Lines = []
        entries: dict[str, str] = {}
        for index, (name, part) in enumerate(self._parts):
            if name in self._compound:
                read = f"item{index}, at = {self._constant(self._compound[name].copies.read)}(data, at)"
                lines += ["first = at", read, f"body{index} = data[first:at]"]
                entries |= {
                    self._compound[name].bytes_key: f"body{index}",
                    self._compound[name].copy_key: f"item{index}",
                }
            else:
                lines += decoders.read(part, f"item{index}")
                entries[name] = f"item{index}"
        body = [
            f"if data[:{PREFIX_SIZE}] != {self._record.schema.prefix!r}:",
            f"    data = {self._constant(upgrade)}(data, schemas)",
            f"at = {PREFIX_SIZE}",
            *guarded(lines, self._record.where),
        ]
        return self._source.function("load", "data, ctx, schemas", body + self._entity(entries))

    def _dump_body(self) -> Lines:
        lines: Lines = []
        for name, part in self._parts:
            if name in self._compound:
                lines.append(f"out += d[{self._compound[name].bytes_key!r}]")
            else:
                lines += under([f"item = d[{name!r}]", *self._encoders.write(part, "item")], f".{name}")
        return encoding(self._record.schema.prefix, lines, self._record.where)

    def dump(self) -> Any:
        return self._source.function("dump", "entity", ["d = entity.__dict__", *self._dump_body()])

    def settle(self) -> Any:
        return self._source.function("settle", "d, before, limit", [*self._settle(), "return changed"])

    def _settle(self) -> Lines:
        record = self._record
        lines = ["changed = False"]
        for name, part in self._parts:
            lines += (
                self._settle_compound(self._compound[name])
                if name in self._compound
                else self._settle_atom(name, part)
            )
        # Every field is present by now, so the count tells whether there is anything else.
        count = len(self._parts) + len(self._compound) + 1
        check_names, check_size = self._constant(check_attributes), self._constant(self.size_check)
        others = [f"{check_names}(d, {self._constant(record)})"]
        for index, field in enumerate(self._compound.values()):
            others.append(f"if used{index}: {self._constant(field.drop_if_shared)}(d, before)")
        return [
            *lines,
            f"if len(d) != {count} or 'ctx' not in d:",
            *indent(others),
            f"if {self._size_bound()} > limit and changed: {check_size}(d, limit)",
        ]

    def _settle_compound(self, field: CompoundField) -> Lines:
        used = f"used{list(self._compound).index(field.name)}"
        return [
            f"{used} = {field.name!r} in d or d[{field.copy_key!r}].is_in_use",
            f"if {used} and {self._constant(field.settle)}(d): changed = True",
        ]

    def _settle_atom(self, name: str, shape: Shape) -> Lines:
        codec = self._record.codecs[name]
        copy, old = self._constant(codec.copy), f"before[{name!r}]"
        differs = f"value != {old}"
        if shape.kind == "int":
            # Python compares ints of one digit fastest, so the usual ones are let through first.
            fits = f"-1073741823 <= value <= 1073741823 or {MIN_INT} <= value <= {MAX_INT}"
            check = [f"if type(value) is not int or not ({fits}): value = d[{name!r}] = {copy}(value)"]
        elif shape.kind == "str":
            check = [f"if type(value) is not str or not value.isascii(): value = d[{name!r}] = {copy}(value)"]
        elif shape.kind in SCALARS:
            normal = [f"value = d[{name!r}] = {self._constant(SCALARS[shape.kind].check)}(value)"]
            check = attempt(normal, "Fault as fault", f"raise fault.invalid({codec.where!r}) from None")
            if shape.kind == "float":
                check = ["if type(value) is not float:", *indent(check)]
            if shape.kind in ("float", "Decimal"):
                differs = f"{self._constant(_differs)}(value, {old})"
        else:
            check = [f"value = d[{name!r}] = {copy}(value)"]
            differs = f"{self._constant(_differs)}(value, {old})"
        if codec.check is not None:
            check.append(f"if {differs}: {self._constant(codec.check)}(value)")
        refusal = f"raise {self._constant(deleted)}({codec.where!r}) from None"
        return [
            *attempt([f"value = d[{name!r}]"], "KeyError", refusal),
            f"if value is not {old}:",
            *indent([*check, f"if not changed and {differs}: changed = True"]),
        ]

    def _size_bound(self) -> str:
        terms = [str(PREFIX_SIZE + _MAX_FIXED_SIZE * len(self._parts))]
        for name, part in self._parts:
            if name in self._compound:
                terms.append(f"len(d[{self._compound[name].bytes_key!r}])")
            elif part.kind in ("str", "bytes"):
                terms.append(f"{'4 * ' if part.kind == 'str' else ''}len(d[{name!r}])")
            elif any(branch.kind in ("str", "bytes", "Decimal") for branch in part.branches):
                terms.append(f"{self._constant(_text_size)}(d[{name!r}])")
        return " + ".join(terms)

    @cached_property
    def size_check(self) -> Callable[[dict[str, Any], int], None]:
        dump, where = self._source.function("dump", "d", self._dump_body()), self._record.where

        def check_size(d: dict[str, Any], limit: int) -> None:
            size = len(dump(d))
            if size > limit:
                raise InvalidValue(
                    f"{where}: the state would take {size} bytes, and the limit is {limit}. "
                    "Keep a list that grows in a Log and a dict in a Map, whose items are stored apart."
                )

        return check_size

    def undo(self) -> Any:
        fields = list(self._compound.values())
        lines = [f"touched{i} = {self._constant(f.was_touched)}(d, before)" for i, f in enumerate(fields)]
        lines += ["d.clear()", "d.update(before)"]
        for index, field in enumerate(fields):
            lines += [
                f"if touched{index}:",
                f"    d.pop({field.name!r}, None)",
                f"    d[{field.copy_key!r}] = {self._no_copy}",
            ]
        return self._source.function("undo", "d, before", lines)
