"""The fields of each kind of class that is stored as a record."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, get_args, get_origin

from streamshard.codec.json.text import is_model
from streamshard.codec.types.annotations import class_hints
from streamshard.codec.types.scalars import ABSENT
from streamshard.codec.types.shapes import MISSING, Field, Json, Marker
from streamshard.errors import DeclarationError


def record_flavor(cls: type) -> str | None:
    """The `Shape.flavor` of a class, or None if it is no record."""
    if is_model(cls):
        return "root" if getattr(cls, "__pydantic_root_model__", False) else "model"
    if dataclasses.is_dataclass(cls):
        return "validated" if "__pydantic_validator__" in vars(cls) else ""
    if issubclass(cls, dict) and hasattr(cls, "__required_keys__"):
        return "TypedDict"
    return "NamedTuple" if issubclass(cls, tuple) and hasattr(cls, "_field_defaults") else None


def fields_of(cls: Any, args: Sequence[Any], known: Mapping[str, type], where: str) -> list[Field]:
    """`known` has the classes that refer to this one, which it may name although they are local."""
    flavor = record_flavor(cls)
    if flavor in ("model", "root"):
        return _model_fields(cls, where)
    try:
        hints = class_hints(cls, args, known)
    except Exception as error:
        raise DeclarationError(
            f"{where}: the type hints of {cls.__name__} cannot be resolved ({error}). "
            "Define or import the types that they name at the top level of its module."
        ) from None
    if flavor == "TypedDict":
        return [_key(name, hint, name in cls.__required_keys__) for name, hint in hints.items()]
    if flavor == "NamedTuple":
        if not set(cls._fields) <= set(hints):
            raise DeclarationError(f"{where}: {cls.__name__} has no type hints. Use typing.NamedTuple.")
        return [Field(name, hints[name], cls._field_defaults.get(name, MISSING)) for name in cls._fields]
    for name, hint in hints.items():
        if isinstance(hint, dataclasses.InitVar) or hint is dataclasses.InitVar:
            raise DeclarationError(
                f"{where}: {cls.__name__}.{name} is an InitVar, which is not stored. Make it a field."
            )
    fields = []
    for field in dataclasses.fields(cls):
        if type(field.default).__name__ == "FieldInfo" and flavor:
            fields.append(_model_field(field.name, hints[field.name], field.default))
        elif hints[field.name] is not ClassVar:
            default = MISSING if field.default is dataclasses.MISSING else field.default
            factory = None if field.default_factory is dataclasses.MISSING else field.default_factory
            fields.append(
                Field(field.name, hints[field.name], default, factory, _former_names(field.metadata))
            )
    return fields


def _key(name: str, hint: Any, is_required: bool) -> Field:
    """With postponed annotations, `__required_keys__` knows nothing of `Required` and `NotRequired`."""
    notes: list[Any] = []
    while (qualifier := getattr(get_origin(hint), "_name", None)) in (
        "Required",
        "NotRequired",
        "ReadOnly",
    ) or (get_origin(hint) is Annotated):
        is_required = {"Required": True, "NotRequired": False}.get(qualifier or "", is_required)
        hint, *more = get_args(hint)
        notes = more + notes
    return Field(name, Annotated[hint, *notes] if notes else hint, MISSING if is_required else ABSENT)


def _model_fields(cls: Any, where: str) -> list[Field]:
    if cls.model_config.get("extra") == "allow":
        raise DeclarationError(
            f'{where}: {cls.__name__} has extra="allow", and extra fields would not be stored. '
            "Declare them, or keep them in a field of type streamshard.Json."
        )
    cls.model_rebuild(raise_errors=False)
    fields = []
    for name, info in cls.model_fields.items():
        hint = Json if any(note is Marker.JSON for note in info.metadata) else info.annotation
        fields.append(_model_field(name, hint, info))
    return fields


def _model_field(name: str, hint: Any, info: Any) -> Field:
    return Field(
        name,
        hint,
        MISSING if info.is_required() or info.default_factory else info.default,
        None if getattr(info, "default_factory_takes_validated_data", False) else info.default_factory,
        _former_names(info.json_schema_extra if isinstance(info.json_schema_extra, dict) else {}),
    )


def _former_names(notes: Any) -> tuple[str, ...]:
    was = notes.get("was", ())
    return (was,) if isinstance(was, str) else tuple(was)
