"""What `Annotated` demands of a value. pydantic judges its own notes, and the others are plain comparisons.

Constraints are checked on the way in, never on what was stored, so one that is added later loses nothing.
"""

import dataclasses
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from typing import Annotated, Any

import msgspec

from streamshard.codec.types.faults import Fault, refusal, show
from streamshard.codec.types.scalars import Scalar


def _is_multiple(value: Any, step: Any) -> bool:
    return not Fraction(str(value)) % Fraction(str(step))


_RULES: dict[str, tuple[Callable[[Any, Any], Any], str, str | None]] = {
    "gt": (operator.gt, "be greater than", "exclusiveMinimum"),
    "ge": (operator.ge, "be at least", "minimum"),
    "lt": (operator.lt, "be less than", "exclusiveMaximum"),
    "le": (operator.le, "be at most", "maximum"),
    "multiple_of": (_is_multiple, "be a multiple of", "multipleOf"),
    "min_length": (lambda value, size: len(value) >= size, "have a length of at least", "minLength"),
    "max_length": (lambda value, size: len(value) <= size, "have a length of at most", "maxLength"),
    "pattern": (lambda value, pattern: re.search(pattern, value), "match", "pattern"),
    "func": (lambda value, predicate: predicate(value), "satisfy", None),
}
"""By the attribute that a note has: the test, its wording, and JSON Schema's keyword."""

_READ_INPUT = {"BeforeValidator", "WrapValidator", "PlainValidator", "EncodedBytes", "EncodedStr", "Json"}
_NO_CONSTRAINT = {
    "Strict",
    "Discriminator",
    "Tag",
    "PlainSerializer",
    "WrapSerializer",
    "WithJsonSchema",
    "FailFast",
}
_DECLARATIVE = {"StringConstraints", "_PydanticGeneralMetadata", "AllowInfNan", "UuidVersion"}


@dataclass(frozen=True, eq=False)
class Constraint:
    check: Callable[[Any], Any]
    """Takes a value of the declared type, and returns it as a validator left it, or raises a Fault."""
    is_repeatable: bool = True
    """Whether a value that has passed will always pass again."""
    parse: Callable[[Any], Any] | None = None
    """If validators ask to see the raw input, this takes that in the place of `check`."""
    json_schema: dict[str, Any] = field(default_factory=dict)


def constraint_of(hint: Any, notes: Iterable[Any] | None, scalar: Scalar | None) -> Constraint | None:
    """With no notes, the hint is itself a constraint of pydantic's, such as `PastDate`."""
    if notes is None:
        return _by_pydantic(hint, [], scalar)
    atoms = [note for note in _flatten(notes) if _may_constrain(note)]
    rules = [
        (name, limit)
        for note in atoms
        if isinstance(note, msgspec.Meta) or type(note).__module__ == "annotated_types"
        for name in _RULES
        if (limit := getattr(note, name, None)) is not None
    ]
    schema = {
        keyword: float(limit) if isinstance(limit, Decimal) else limit
        for name, limit in rules
        if (keyword := _RULES[name][2]) and (isinstance(limit, str) or _is_finite_number(limit))
    }
    if any(map(_is_pydantics, atoms)):
        return dataclasses.replace(_by_pydantic(hint, atoms, scalar), json_schema=schema)
    return Constraint(_comparing(rules, scalar), json_schema=schema) if rules else None


def any_of(*alternatives: Sequence[Constraint]) -> Constraint:
    """For branches of a union that differ only in their constraints."""

    def check(value: Any) -> Any:
        for constraints in alternatives[:-1]:
            with suppress(Fault):
                return checked(constraints, value)
        return checked(alternatives[-1], value)

    return Constraint(check, all(each.is_repeatable for group in alternatives for each in group))


def except_for(default: Any, constraint: Constraint) -> Constraint:
    """As in pydantic, a field's own default is always allowed."""

    def check(value: Any) -> Any:
        return value if type(value) is type(default) and value == default else constraint.check(value)

    return dataclasses.replace(constraint, check=check)


def checked(constraints: Iterable[Constraint], value: Any) -> Any:
    for constraint in constraints:
        value = constraint.check(value)
    return value


def _is_finite_number(limit: Any) -> bool:
    return isinstance(limit, int | float | Decimal) and math.isfinite(limit)


def _flatten(notes: Iterable[Any]) -> Iterator[Any]:
    for note in notes:
        if type(note).__name__ == "FieldInfo":
            yield from _flatten(note.metadata)
        elif getattr(note, "__is_annotated_types_grouped_metadata__", False):
            yield from _flatten(note)
        else:
            yield note


def _may_constrain(note: Any) -> bool:
    if type(note).__name__ == "_PydanticGeneralMetadata":
        return not {"pattern", "max_digits", "decimal_places", "allow_inf_nan"}.isdisjoint(vars(note))
    return type(note).__name__ not in _NO_CONSTRAINT


def _is_pydantics(note: Any) -> bool:
    return type(note).__module__.startswith("pydantic.") or hasattr(note, "__get_pydantic_core_schema__")


def _comparing(rules: list[tuple[str, Any]], scalar: Scalar | None) -> Callable[[Any], Any]:
    tests = [(*_RULES[name][:2], limit) for name, limit in rules]

    def check(value: Any) -> Any:
        if scalar is not None:
            value = scalar.check(value)
        elif value is None:
            return None
        for test, wording, limit in tests:
            try:
                holds = test(value, limit)
            except Exception:
                holds = False
            if not holds:
                raise Fault(f"must {wording} {getattr(limit, '__name__', limit)}, got {show(value)}")
        return value

    return check


def _by_pydantic(hint: Any, notes: list[Any], scalar: Scalar | None) -> Constraint:
    from pydantic import TypeAdapter

    def validator(base: Any, chosen: list[Any]) -> Callable[[Any], Any]:
        annotated: Any = Annotated[base, *chosen] if chosen else base
        validate = TypeAdapter(annotated).validator.validate_python

        def run(value: Any) -> Any:
            try:
                return validate(value)
            except Exception as error:
                raise refusal("pydantic", error) from None

        return run

    later = [note for note in notes if type(note).__name__ not in _READ_INPUT]
    # As Any, a container is not rebuilt, so the validators of its items do not run a second time.
    validate = validator(hint if scalar is not None else Any, later)
    is_declarative = all(type(note).__name__ in _DECLARATIVE or not _is_pydantics(note) for note in later)

    def check(value: Any) -> Any:
        if scalar is not None:
            return validate(scalar.check(value))
        return None if value is None and is_declarative else validate(value)

    is_repeatable = is_declarative and not _is_pydantics(hint)
    return Constraint(check, is_repeatable, validator(hint, notes) if len(later) < len(notes) else None)
