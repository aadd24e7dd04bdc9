"""Builds typed values from their JSON form."""

from contextlib import suppress
from typing import Any

from streamshard.codec.avro.trees import TYPE_KEY, is_object, key_style
from streamshard.codec.json import models
from streamshard.codec.json.text import check_json, parse_json
from streamshard.codec.types.constraints import checked
from streamshard.codec.types.containers import make_dict, make_sequence
from streamshard.codec.types.faults import MAX_DEPTH, Fault, refusal, show, too_deep, wrong
from streamshard.codec.types.scalars import SCALARS, Number, check_int
from streamshard.codec.types.shapes import CHOICES, Shape, rebuild
from streamshard.errors import InvalidData

_PREFERENCE = (  # noqa: SIM905
    "None bool literal enum int flag str float date datetime UUID Decimal timedelta time text bytes "
    "record list row tuple set frozenset deque dict Json"
).split()
"""JSON does not say which branch of a union it means. The first of these that fits is taken."""


def _preference(branch: Shape) -> int:
    return _PREFERENCE.index(branch.kind if branch.kind in _PREFERENCE else "text")


class UnknownField(Fault):
    def __init__(self, name: Any, record: Shape) -> None:
        known = ", ".join(field.name for field in record.fields) or "none"
        super().__init__(f"unknown name {show(name)}; the known ones are: {known}")
        self.name = name


class FromJson:
    """One instance converts one value. One that `is_stored` is refused by no constraint."""

    by_name = True
    """Whether a model's field may go by its own name, as in our JSON form, although it has an alias."""

    def __init__(self, *, is_stored: bool = False) -> None:
        self._is_stored = is_stored
        self._open_choices = 0
        self._made: dict[tuple[Shape, int], Any] = {}
        # Without this, unions within recursive types could take exponential time to fail.
        self._failed: dict[tuple[Shape, int, int], tuple[Any, str, str]] = {}

    def convert(self, shape: Shape, value: Any, depth: int = 0) -> Any:
        if not shape.constraints:
            return self._convert(shape, value, depth)
        first, *others = shape.constraints
        try:
            if first.parse is not None:
                return checked(others, first.parse(self.for_pydantic(shape, value)))
            return checked(shape.constraints, self._convert(shape, value, depth))
        except Fault:
            if self._is_stored:
                return self._convert(shape, value, depth)
            raise

    def _convert(self, shape: Shape, value: Any, depth: int) -> Any:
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
        return make_sequence(
            shape, [self._item(part, item, index, depth + 1) for index, (part, item) in pairs]
        )

    def fields(self, record: Shape, value: Any, depth: int = 0) -> dict[str, Any]:
        """The fields that `value` gives, under their present names. Those left out have defaults."""
        if (
            record.flavor == "NamedTuple"
            and isinstance(value, list | tuple)
            and len(value) <= len(record.fields)
        ):
            value = dict(zip(record.names, value, strict=False))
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
        if kind == "int" and self._open_choices and type(value) is not int:
            raise wrong("int", value)  # 1.0 is an int only where nothing else could be meant.
        return SCALARS[kind].from_json(value)

    def for_pydantic(self, shape: Shape | None, value: Any) -> Any:
        """A value that holds no record, in a form that pydantic reads as we mean it."""
        if shape is not None and shape.kind == "Decimal" and type(value) is Number:
            return value.literal
        if shape is not None and shape.kind == "bytes" and self.by_name:
            with suppress(Fault):
                return self._scalar("bytes", value)
        return value

    def named_record(self, shape: Shape, value: dict[Any, Any]) -> Shape | None:
        """The branch that the value itself names, if it names one."""
        records = [branch for branch in shape.branches if is_object(branch)]
        if len(records) < 2 or TYPE_KEY not in value:
            return None
        name = self._type_name(value[TYPE_KEY])
        for record in records:
            if record.title == name:
                return record
        raise wrong(shape.label, value)

    def _type_name(self, tag: Any) -> Any:
        return tag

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
        return make_dict(shape, items)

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
        cls = shape.cls
        if shape.is_pydantics:
            return models.validate(cls, models.prepare(self, shape, value, depth - 1), by_name=self.by_name)
        values = self.fields(shape, value, depth)
        if shape.flavor:
            return rebuild(cls, with_defaults(shape, values))
        late = {name: values.pop(name) for name in list(values) if not cls.__dataclass_fields__[name].init}
        try:
            instance = cls(**values)
        except Exception as error:
            raise refusal(shape.title, error) from None
        for name, item in late.items():
            object.__setattr__(instance, name, item)
        return instance

    def _union(self, shape: Shape, value: Any, depth: int) -> Any:
        key = (shape, id(value), depth)
        if key in self._failed:
            raise Fault(self._failed[key][1]).under(self._failed[key][2])
        faults = []
        is_open = sum(branch.kind not in ("None", "absent") for branch in shape.parts) > 1
        for branch in self._candidates(shape, value):
            self._open_choices += is_open
            try:
                return self.convert(branch, value, depth)
            except Fault as fault:
                if branch.kind not in ("None", "absent"):
                    faults.append(fault)
            finally:
                self._open_choices -= is_open
        best = max(faults, key=lambda fault: len(fault.path), default=None)
        if best is None or (len(faults) > 1 and not best.path):
            best = wrong(shape.label, value)
        self._failed[key] = (value, best.text, best.path)
        raise best

    def _candidates(self, union: Shape, value: Any) -> list[Shape]:
        branches = sorted(union.parts, key=_preference)
        if not isinstance(value, dict):
            return branches
        if (named := self.named_record(union, value)) is not None:
            return [named]
        records = [part for part in branches if is_object(part)]
        if len(records) < 2:
            return branches
        fitting = [record for record in records if self._could_be(record, value)]
        if len(fitting) > 1 and all(record.is_pydantics for record in fitting):
            fitting = self._using_most(fitting, value)
        if len(fitting) > 1:
            names = " or ".join(record.title for record in fitting)
            raise Fault(f'this could be {names}; say which, as in "{TYPE_KEY}": "{fitting[0].title}"')
        return [part for part in branches if not is_object(part) or part in fitting]

    def _using_most(self, records: list[Shape], value: dict[Any, Any]) -> list[Shape]:
        """A model ignores what it lacks, so the one that takes the most fields is meant, as in pydantic."""
        counts = [len(getattr(self._made[r, id(value)], "model_fields_set", r.fields)) for r in records]
        return [record for record, count in zip(records, counts, strict=True) if count == max(counts)]

    def _could_be(self, record: Shape, value: dict[Any, Any]) -> bool:
        if record.is_pydantics:
            with suppress(Fault):
                self._made[record, id(value)] = self.convert(record, value)
                return True
            return False
        return self._has_fields_of(record, value)

    def _has_fields_of(self, record: Shape, value: dict[Any, Any]) -> bool:
        """Goes by names and by the fields that hold no others, so that it never descends."""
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


def with_defaults(record: Shape, values: dict[str, Any]) -> dict[str, Any]:
    return {f.name: values[f.name] if f.name in values else f.default_value() for f in record.fields}


def _flag(shape: Shape, value: Any) -> Any:
    try:
        return value if type(value) is shape.cls else shape.cls(check_int(value))
    except ValueError:
        raise wrong(f"a combination of {shape.title}", value) from None


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2
