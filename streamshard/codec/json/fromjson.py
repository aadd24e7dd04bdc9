"""Builds typed values from their JSON form, or from the plain values that `migrate` returns."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from streamshard.codec.avro.trees import COLLECTIONS, TYPE_KEY, key_style
from streamshard.codec.json.text import check_json, is_model, parse_json
from streamshard.codec.types.faults import MAX_DEPTH, Fault, show, too_deep, wrong
from streamshard.codec.types.scalars import SCALARS, Number, check_int
from streamshard.codec.types.shapes import CHOICES, Shape, rebuild
from streamshard.errors import InvalidData

# JSON does not say which branch of a union it means. The first of these that fits is taken.
_PREFERENCE = (
    *("None", "bool", "literal", "enum", "int", "flag", "str", "float", "date", "datetime", "UUID"),
    *("Decimal", "timedelta", "bytes", "record", "list", "row", "tuple", "set", "frozenset", "dict", "Json"),
)


class UnknownField(Fault):
    def __init__(self, name: Any, record: Shape) -> None:
        known = ", ".join(field.name for field in record.fields) or "none"
        super().__init__(f"unknown name {show(name)}; the known ones are: {known}")
        self.name = name


class FromJson:
    """One instance converts one value."""

    def __init__(self) -> None:
        # Without this, unions within recursive types could take exponential time to fail.
        self._failed: dict[tuple[Shape, int, int], tuple[Any, str, str]] = {}

    def convert(self, shape: Shape, value: Any, depth: int = 0) -> Any:
        kind = shape.kind
        if kind in SCALARS:
            return self._scalar(kind, value)
        if kind == "Json":
            return check_json(value, depth)
        if kind in CHOICES:
            return self._choice(shape, value)
        if kind == "flag":
            return _flag(shape, value)
        if kind == "union":
            return self._union(shape, value, depth)
        if depth >= MAX_DEPTH:
            raise too_deep()
        if kind == "record":
            return self._record(shape, value, depth + 1)
        if kind == "dict":
            return self._dict(shape, value, depth + 1)
        if not self._is_sequence(value) or (kind == "row" and len(value) != len(shape.parts)):
            raise wrong(shape.label, value)
        parts = shape.parts if kind == "row" else shape.parts * len(value)
        pairs = enumerate(zip(parts, value, strict=True))
        return COLLECTIONS[kind]([self._item(part, item, index, depth + 1) for index, (part, item) in pairs])

    def fields(self, record: Shape, value: Any, depth: int = 0) -> dict[str, Any]:
        """The fields that `value` gives, under their present names. Those left out have defaults."""
        if not isinstance(value, dict):
            raise wrong(f"an object for {record.title}", value)
        given = self._given(record, value)
        values = {}
        for field, part in record.named_parts():
            try:
                if field.name in given:
                    values[field.name] = self.convert(part, given[field.name], depth)
                elif field.required:
                    raise Fault(f"missing, and has no default (expected {part.label})")
            except Fault as fault:
                raise fault.under(f".{field.name}") from None
        return values

    def _given(self, record: Shape, value: dict[Any, Any]) -> dict[str, Any]:
        present = {name: field.name for field in record.fields for name in (field.name, *field.was)}
        given = {}
        for name, item in value.items():
            if name not in present:
                if self._may_ignore(record, name, item):
                    continue
                raise UnknownField(name, record)
            if present[name] in given:
                raise Fault(f"{present[name]!r} is given twice, once under a former name")
            given[present[name]] = item
        return given

    def _may_ignore(self, record: Shape, name: Any, value: Any) -> bool:
        return record.cls is not None and name == TYPE_KEY and value == record.title

    def _scalar(self, kind: str, value: Any) -> Any:
        return SCALARS[kind].from_json(value)

    def _is_sequence(self, value: Any) -> bool:
        return isinstance(value, list | tuple)

    def _choice(self, shape: Shape, value: Any) -> Any:
        kind = float if type(value) is Number else type(value)
        for member, form in zip(shape.members, shape.json_values, strict=True):
            if kind is type(form) and value == form:
                return member
        for member, form in zip(shape.members, shape.json_values, strict=True):
            if kind is int and type(form) is float and value == form:
                return member
        raise wrong(f"one of {', '.join(map(show, shape.json_values[:20]))}", value)

    def _item(self, shape: Shape, value: Any, key: Any, depth: int) -> Any:
        try:
            return self.convert(shape, value, depth)
        except Fault as fault:
            raise fault.under_key(key) from None

    def _dict(self, shape: Shape, value: Any, depth: int) -> dict[Any, Any]:
        key_shape, item_shape = shape.parts
        if isinstance(value, dict):
            pairs = [(self._key(key_shape, key), item) for key, item in value.items()]
        elif key_style(key_shape) is None and isinstance(value, list) and all(map(_is_pair, value)):
            pairs = value
        else:
            raise wrong(shape.label, value)
        items = {
            self._item(key_shape, key, key, depth): self._item(item_shape, item, key, depth)
            for key, item in pairs
        }
        if len(items) < len(pairs):
            raise Fault("two keys stand for the same value")
        return items

    def _key(self, shape: Shape, key: Any) -> Any:
        """The name of an object's member is always text, so any other key stands there as JSON text."""
        if type(key) is not str or key_style(shape) == "text":
            return key
        if key_style(shape) is None:
            with suppress(Fault):
                self.convert(shape, key)
                return key
        try:
            return parse_json(key)
        except InvalidData:
            return key

    def _record(self, shape: Shape, value: Any, depth: int) -> Any:
        """Input from outside goes through the class's constructor, so that its validation runs."""
        values = self.fields(shape, value, depth)
        cls = shape.cls
        try:
            if is_model(cls):
                return cls(**{_model_keyword(cls, name): item for name, item in values.items()})
            late = {
                name: values.pop(name) for name in list(values) if not cls.__dataclass_fields__[name].init
            }
            instance = cls(**values)
        except Exception as error:
            raise Fault(f"{shape.title} refused it: {type(error).__name__}: {str(error)[:500]}") from None
        for name, item in late.items():
            object.__setattr__(instance, name, item)
        return instance

    def _union(self, shape: Shape, value: Any, depth: int) -> Any:
        key = (shape, id(value), depth)
        if key in self._failed:
            raise Fault(self._failed[key][1]).under(self._failed[key][2])
        faults = []
        for branch in self._candidates(shape, value):
            try:
                return self.convert(branch, value, depth)
            except Fault as fault:
                if branch.kind != "None":
                    faults.append(fault)
        best = max(faults, key=lambda fault: len(fault.path), default=None)
        if best is None or (len(faults) > 1 and not best.path):
            best = wrong(shape.label, value)
        self._failed[key] = (value, best.text, best.path)
        raise best

    def _candidates(self, union: Shape, value: Any) -> list[Shape]:
        branches = sorted(union.parts, key=lambda part: _PREFERENCE.index(part.kind))
        records = [part for part in branches if part.kind == "record"]
        if len(records) < 2 or not isinstance(value, dict):
            return branches
        fitting = [record for record in records if self._could_be(record, value)]
        if len(fitting) > 1:
            names = " or ".join(record.title for record in fitting)
            raise Fault(f'this could be {names}; say which, as in "{TYPE_KEY}": "{fitting[0].title}"')
        return [part for part in branches if part.kind != "record" or part in fitting]

    def _could_be(self, record: Shape, value: dict[Any, Any]) -> bool:
        """Goes by names and by the fields that hold no others, so that it never descends."""
        if TYPE_KEY in value:
            return bool(value[TYPE_KEY] == record.title)
        try:
            given = self._given(record, value)
            for field, part in record.named_parts():
                if field.name not in given and field.required:
                    return False
                if field.name in given and part.is_atom:
                    self.convert(part, given[field.name])
        except Fault:
            return False
        return True


class FromPlain(FromJson):
    """Takes Python values, where a record may also be a dict, and an enum member its value."""

    def __init__(self, dropped: Collection[tuple[Shape, str]]) -> None:
        super().__init__()
        self._dropped = dropped

    def _may_ignore(self, record: Shape, name: Any, value: Any) -> bool:
        return (record, name) in self._dropped or super()._may_ignore(record, name, value)

    def _scalar(self, kind: str, value: Any) -> Any:
        return SCALARS[kind].check(value)

    def _is_sequence(self, value: Any) -> bool:
        return isinstance(value, list | tuple | set | frozenset)

    def _key(self, shape: Shape, key: Any) -> Any:
        return key

    def _choice(self, shape: Shape, value: Any) -> Any:
        if any(type(value) is type(member) and value == member for member in shape.members):
            return value
        return super()._choice(shape, value)

    def _candidates(self, union: Shape, value: Any) -> list[Shape]:
        def is_own_type(part: Shape) -> bool:
            if part.kind in COLLECTIONS:
                return isinstance(value, type(COLLECTIONS[part.kind](())).__mro__[-2])
            return type(value) is (SCALARS[part.kind].cls if part.kind in SCALARS else part.cls)

        return sorted(super()._candidates(union, value), key=is_own_type, reverse=True)

    def _record(self, shape: Shape, value: Any, depth: int) -> Any:
        if type(value) is shape.cls:
            return value
        if type(value) is tuple and len(value) == len(shape.fields):
            value = {field.name: item for field, item in zip(shape.fields, value, strict=True)}
        return rebuild(shape.cls, with_defaults(shape, self.fields(shape, value, depth)))


def with_defaults(record: Shape, values: dict[str, Any]) -> dict[str, Any]:
    return {f.name: values[f.name] if f.name in values else f.default_value() for f in record.fields}


def _flag(shape: Shape, value: Any) -> Any:
    try:
        return value if type(value) is shape.cls else shape.cls(check_int(value))
    except ValueError:
        raise wrong(f"a combination of {shape.title}", value) from None


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2


def _model_keyword(cls: Any, name: str) -> str:
    alias = cls.model_fields[name].validation_alias
    choices = [choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)]
    return choices[0] if choices and cls.model_config.get("validate_by_alias", True) else name
