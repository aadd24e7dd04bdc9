"""The base class of entities, and their fields."""

import copy
import inspect
import typing
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, dataclass_transform, overload

from streamshard.codec import MISSING, Field
from streamshard.errors import DeclarationError
from streamshard.model.class_attributes import FieldOptions, keep_apart
from streamshard.model.collections.fields import CollectionDeclaration, collection_class
from streamshard.model.collections.items import ItemMigration
from streamshard.model.context import EntityContext
from streamshard.model.names import as_names
from streamshard.model.signature import hints_of

T = TypeVar("T")

HOOKS = ("on_start", "on_stop", "background")
RESERVED = frozenset({"ctx", *HOOKS})


@overload
def field(*, default: T, was: str | Iterable[str] | None = None) -> T: ...


@overload
def field(*, default_factory: Callable[[], T], was: str | Iterable[str] | None = None) -> T: ...


@overload
def field(*, was: str | Iterable[str] | None = None, migrate: ItemMigration | None = None) -> Any: ...


def field(
    *,
    default: Any = MISSING,
    default_factory: Callable[[], Any] | None = None,
    was: str | Iterable[str] | None = None,
    migrate: ItemMigration | None = None,
) -> Any:
    """Declares a field whose default is made by a function, or that `was` stored under another name.

    A collection has no default. Its `migrate(old, version)` converts an item that an earlier version stored.
    """
    if default is not MISSING and default_factory is not None:
        raise DeclarationError("field() takes default or default_factory, not both.")
    return FieldOptions(default, default_factory, as_names(was), migrate)


@dataclass_transform(kw_only_default=True, field_specifiers=(field,))
class Entity:
    """One key's state and operations. Annotated fields are the state; names that start with `_` are not."""

    _streamshard_body: ClassVar[dict[str, Any]]
    _streamshard_fields: ClassVar[tuple[Field, ...]]

    if TYPE_CHECKING:

        @property
        def ctx(self) -> EntityContext: ...

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # The codec replaces mutable defaults with descriptors, and subclasses still need the defaults.
        cls._streamshard_body = dict(vars(cls))

    def __init__(self, **values: Any) -> None:
        """Builds plain state, to compare with or to give to a test cluster. Regions never call this."""
        for declared in fields_of(type(self)):
            if declared.name in values:
                value = values.pop(declared.name)
                if isinstance(declared, CollectionDeclaration):
                    value = collection_class(declared.hint)(value)
            elif declared.default_factory is not None:
                value = declared.default_factory()
            else:
                value = copy.deepcopy(declared.default)
            vars(self)[declared.name] = value
        if values:
            raise TypeError(f"{type(self).__name__} has no field {next(iter(values))!r}.")

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(getattr(self, f.name) == getattr(other, f.name) for f in fields_of(type(self)))

    def __repr__(self) -> str:
        state = ", ".join(f"{f.name}={getattr(self, f.name)!r}" for f in fields_of(type(self)))
        return f"{type(self).__name__}({state})"

    def on_start(self) -> None:
        """Runs when the entity comes into memory. It may set `_private` attributes, and not state."""

    def on_stop(self) -> None:
        """Runs when the entity leaves memory in good order. It does not run after a crash."""

    async def background(self) -> None:
        """Runs while the entity is active, on a copy of its state. To change state, it sends to itself."""


def fields_of(cls: type[Entity]) -> tuple[Field, ...]:
    if "_streamshard_fields" not in vars(cls):
        hints = hints_of(cls, cls.__name__)
        fields = tuple(
            _field(cls, name, hint)
            for name, hint in hints.items()
            if not name.startswith("_") and ClassVar not in (hint, typing.get_origin(hint))
        )
        keep_apart(cls, _bodies(cls), hints)
        cls._streamshard_fields = fields
    return cls._streamshard_fields


def _bodies(cls: type) -> list[dict[str, Any]]:
    return [vars(base).get("_streamshard_body", vars(base)) for base in cls.__mro__ if base is not object]


def _field(cls: type, name: str, hint: Any) -> Field:
    where = f"{cls.__name__}.{name}"
    if name in RESERVED:
        raise DeclarationError(f"{where}: the name {name} is reserved. Rename the field.")
    value = next((body[name] for body in _bodies(cls) if name in body), MISSING)
    declared = value if isinstance(value, FieldOptions) else FieldOptions(value, None, ())
    if (kind := collection_class(hint)) is not None:
        given = declared.default if declared.default_factory is None else declared.default_factory()
        if given is not MISSING and given != kind():
            raise DeclarationError(f"{where} is a {kind.__name__}, which starts empty. Remove its default.")
        return CollectionDeclaration(name, hint, MISSING, kind, declared.was, declared.migrate)
    if declared.migrate is not None:
        raise DeclarationError(f"{where} is no Map or Log. Convert it in the `migrate` of @app.entity.")
    if declared.default is MISSING and declared.default_factory is None:
        raise DeclarationError(f"{where} has no default. A new entity needs one: write `{name}: ... = ...`.")
    if type(value).__module__ == "dataclasses":
        raise DeclarationError(f"{where} uses dataclasses.field. Use streamshard.field.")
    if hasattr(type(value), "__get__") and (inspect.isroutine(value) or isinstance(value, property)):
        raise DeclarationError(f"{where} is both a field and a method. Rename one of them.")
    return Field(name, hint, declared.default, declared.default_factory, declared.was)
