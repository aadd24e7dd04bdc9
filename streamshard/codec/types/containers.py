"""Containers that hold more than their items. Each reads back as the kind that was written, or is refused."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

from streamshard.codec.types.faults import Fault, show, wrong
from streamshard.codec.types.scalars import SCALARS
from streamshard.codec.types.sets import StableFrozenSet, StableSet
from streamshard.codec.types.shapes import Field, Shape

COLLECTIONS: dict[str, Callable[[Any], Any]] = {
    "list": list,
    "tuple": tuple,
    "row": tuple,
    "set": StableSet,
    "frozenset": StableFrozenSet,
    "deque": deque,
}
DICTS: dict[str, Any] = {"defaultdict": defaultdict, "Counter": Counter, "OrderedDict": OrderedDict}
"""By flavor."""

_EMPTY_SCALARS = ("bool", "int", "float", "str", "bytes", "Decimal", "timedelta")


def make_dict(shape: Shape, items: dict[Any, Any]) -> dict[Any, Any]:
    if shape.flavor == "defaultdict":
        return defaultdict(shape.detail, items)
    return DICTS[shape.flavor](items) if shape.flavor else items


def make_sequence(shape: Shape, items: Iterable[Any]) -> Any:
    """A deque that comes with no bound of its own takes that of its field's default."""
    made = COLLECTIONS[shape.kind](items)
    if shape.kind != "deque" or shape.detail is None:
        return made
    if len(made) > shape.detail:
        raise Fault(f"has {len(made)} items, and the deque's maxlen is {shape.detail}")
    return deque(made, shape.detail)


def check_mapping(shape: Shape, value: Any) -> None:
    """What a mapping gives for a missing key has to be what it will give when it is read back."""
    if not isinstance(value, Mapping):
        raise wrong(shape.label, value)
    factory = int if isinstance(value, Counter) else getattr(value, "default_factory", None)
    if factory is None and (isinstance(value, defaultdict) or not hasattr(value, "__missing__")):
        return
    name = type(value).__name__
    own = int if shape.flavor == "Counter" else shape.detail
    if own is None or factory is None:
        raise Fault(
            f"a {name} would read back as a {shape.flavor or 'plain dict'}, which treats a missing key "
            f"differently; declare the type as {name}[...], or convert it with dict(...)"
        )
    if (
        factory is not own
        and getattr(factory, "__code__", 0) != getattr(own, "__code__", 1)
        and factory() != own()
    ):
        raise Fault(
            f"this {name} gives {show(factory())} for a missing key, and would read back giving "
            f"{show(own())}; put its factory in the field's default"
        )


def follow_default(shape: Shape, field: Field) -> None:
    """A default says what a hint cannot: a deque's bound, or that a dict is a defaultdict, and of what."""
    if not field.required and any(branch.kind in ("dict", "deque") for branch in shape.branches):
        with suppress(Exception):  # A factory that fails is reported where its default is needed.
            _follow(shape, field.default_value())


def _follow(shape: Shape, sample: Any) -> None:
    for branch in shape.branches:
        if branch.kind == "deque" and isinstance(sample, deque):
            branch.detail = sample.maxlen
        elif branch.kind == "dict" and isinstance(sample, dict):
            if not branch.flavor and DICTS.get(type(sample).__name__) is type(sample):
                branch.flavor = type(sample).__name__
            if branch.flavor == "defaultdict" and (factory := getattr(sample, "default_factory", None)):
                branch.detail = factory
                _follow(branch.parts[1], factory())
            for item in sample.values():
                _follow(branch.parts[1], item)


def empty_value(shape: Shape) -> Callable[[], Any] | None:
    """The factory of a defaultdict that holds this type, unless a default names one."""
    if shape.kind in _EMPTY_SCALARS:
        return SCALARS[shape.kind].cls
    if shape.kind == "dict":
        return (lambda: make_dict(shape, {})) if shape.flavor else dict
    if shape.kind in COLLECTIONS and shape.kind != "row":
        return COLLECTIONS[shape.kind]  # type: ignore[return-value]
    if shape.kind == "record" and not any(field.required for field in shape.fields):
        return shape.cls  # type: ignore[no-any-return]
    return None
