"""Builds typed values from what other programs wrote. A field that the type lacks is never looked at."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from streamshard.codec.avro.trees import is_object
from streamshard.codec.foreign.tagged import Logical, Named
from streamshard.codec.json import models
from streamshard.codec.json.fromjson import FromJson
from streamshard.codec.json.text import json_form
from streamshard.codec.records import ValueCodec
from streamshard.codec.types.faults import Fault, too_deep, wrong
from streamshard.codec.types.scalars import ABSENT, SCALARS
from streamshard.codec.types.shapes import CHOICES, SEQUENCES, Shape
from streamshard.errors import DeclarationError


class FromForeignJson(FromJson):
    by_name = False

    def _convert(self, shape: Shape, value: Any, depth: int) -> Any:
        if shape.kind == "Json":
            with suppress(Fault):
                return super()._convert(shape, value, depth)
            value = json_form(_untagged(value, Logical.value), depth)
        elif type(value) is Logical and shape.kind != "union":
            value = _resolved(shape, value)
        return super()._convert(shape, value, depth)

    def _may_ignore(self, record: Shape, name: Any, value: Any) -> bool:
        return True

    def _given(self, record: Shape, value: dict[Any, Any]) -> dict[str, Any]:
        given = super()._given(record, value)
        for field, part in record.named_parts():
            item = given.get(field.name, ABSENT)
            # Go writes an empty slice or map as null.
            if item is ABSENT or (item is None and part.kind in (*SEQUENCES, "dict") and not field.required):
                given.pop(field.name, None)
        return given

    def _scalar(self, kind: str, value: Any) -> Any:
        if type(value) is SCALARS[kind].cls:
            return SCALARS[kind].check(value)
        if kind == "float" and type(value) is Decimal:
            return float(value)
        try:
            return super()._scalar(kind, value)
        except Fault:
            if kind != "datetime" or type(value) is not str:
                raise
            with suppress(ValueError):  # Java leaves out seconds that are zero, and may add a zone's name.
                return SCALARS[kind].check(datetime.fromisoformat(value.partition("[")[0]))
            raise

    def _type_name(self, tag: Any) -> Any:
        """Json.NET writes "Shop.Paid, Shop"."""
        is_qualified = type(tag) is str and "[" not in tag
        return tag.partition(",")[0].replace("+", ".").rpartition(".")[2] if is_qualified else tag

    def for_pydantic(self, shape: Shape | None, value: Any) -> Any:
        if type(value) is Logical and shape is not None:
            return _resolved(shape, value)
        return super().for_pydantic(shape, _untagged(value, _value_or_raw))


class FromForeignAvro(FromForeignJson):
    def _scalar(self, kind: str, value: Any) -> Any:
        if type(value) is not SCALARS[kind].cls and kind in ("bytes", "timedelta"):
            raise wrong(kind, value)
        return super()._scalar(kind, value)

    def _choice(self, shape: Shape, value: Any) -> Any:
        try:
            return super()._choice(shape, value)
        except Fault:
            if value not in shape.symbols:
                raise
            return shape.members[shape.symbols.index(value)]

    def for_pydantic(self, shape: Shape | None, value: Any) -> Any:
        if shape is not None and shape.kind in CHOICES and value in shape.symbols:
            return self._choice(shape, value)
        return super().for_pydantic(shape, value)

    def _record(self, shape: Shape, value: Any, depth: int) -> Any:
        if type(value) is tuple and len(value) == len(shape.fields):  # It was the key of a dict.
            value = dict(zip(shape.names, value, strict=True))
        elif type(value) is Named and not self._open_choices and shape.flavor != "root":
            self.named_record(shape, value)
        return super()._record(shape, value, depth)

    def named_record(self, shape: Shape, value: dict[Any, Any]) -> Shape | None:
        """Where the writer or the reader has several records, the writer's branch decides the class."""
        records = [branch for branch in shape.branches if branch.kind == "record" and branch.flavor != "root"]
        if type(value) is not Named or not records or max(len(records), len(value.branches)) < 2:
            return None
        spelled = {_spelling(name) for name in value.branches}
        for record in sorted(records, key=lambda record: record.title != value.name):
            if _spelling(record.title) == _spelling(value.name):
                return record
        fitting = [
            record
            for record in records
            if _spelling(record.title) not in spelled
            and [name for name, fields in value.branches.items() if fields.issuperset(record.names)]
            == [value.name]
        ]
        if len(fitting) == 1:
            return fitting[0]
        if any(branch.kind in ("dict", "Json") for branch in shape.branches):
            return next(branch for branch in shape.branches if branch.kind in ("dict", "Json"))
        raise Fault(f"the writer's record is {value.name}, and {shape.label} has no class of that name")


def _untagged(value: Any, resolve: Callable[[Logical], Any]) -> Any:
    if type(value) is Logical:
        return resolve(value)
    if isinstance(value, dict):
        return {_untagged(k, resolve): _untagged(v, resolve) for k, v in value.items() if v is not ABSENT}
    return [_untagged(item, resolve) for item in value] if isinstance(value, list) else value


def _value_or_raw(logical: Logical) -> Any:
    """Only pydantic knows whether a validator wants this one."""
    try:
        return logical.value()
    except Fault:
        return logical.raw


def _spelling(name: str) -> str:
    return name.replace("_", "").casefold()


def _resolved(shape: Shape, logical: Logical) -> Any:
    """A field that is declared as the type beneath the logical one gets that."""
    if type(logical.raw) is getattr(SCALARS.get(shape.kind), "cls", None) or is_object(shape):
        return logical.raw
    value = logical.value()
    return str(value) if shape.kind == "str" and type(value) in (UUID, time) else value


@lru_cache(maxsize=512)
def converter(kind: type[FromForeignJson], into: Any) -> Callable[[Any], Any]:
    where = into.__name__ if isinstance(into, type) else "The record"
    try:
        codec = ValueCodec(into, where)
    except DeclarationError:
        if not hasattr(into, "__pydantic_validator__"):
            raise
        codec = None  # A model that cannot be stored can still be read.
    # A model is left as pydantic made it. What a dataclass's constructor made is checked.
    is_checked = codec is not None and not any(part.is_pydantics for part in codec.shape.reachable())

    def convert(value: Any) -> Any:
        try:
            if codec is None:
                return models.validate(into, kind().for_pydantic(None, value), by_name=False)
            converted = kind().convert(codec.shape, value)
        except Fault as fault:
            raise fault.invalid(where) from None
        except RecursionError:
            raise too_deep().invalid(where) from None
        return codec.checked(converted) if is_checked else converted

    return convert
