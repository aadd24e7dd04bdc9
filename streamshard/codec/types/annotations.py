"""Resolves annotations, postponed or not, and binds the type variables of generic classes.

Each annotation is resolved by itself, so one that is not needed may name what only a type checker imports.
"""

import inspect
import operator
import sys
import typing
from collections.abc import Callable, Mapping, Sequence
from types import UnionType
from typing import Any, ClassVar, TypeVar, get_args, get_origin

Bindings = Mapping[Any, Any]
"""A hint for each type variable."""


def class_hints(
    cls: type, args: Sequence[Any] = (), known: Mapping[str, Any] | None = None, *, private: bool = True
) -> dict[str, Any]:
    """The annotations of a class and its bases, but for class variables. `known` are names of last resort."""
    bound, hints = bindings(cls, args), {}
    for base in reversed(cls.__mro__):
        module = {
            **(known or {}),
            base.__name__: base,
            **getattr(sys.modules.get(base.__module__), "__dict__", {}),
        }
        if "<locals>" in base.__qualname__:
            module[base.__name__] = base
        scope = _class_scope(base)
        for name, annotation in _annotations(base).items():
            if _is_class_variable(annotation):
                hints[name] = ClassVar
            elif private or not name.startswith("_"):
                hint = _resolve(annotation, module, scope)
                hints[name] = substitute(hint, bound.get(_declarer(base, name), {}))
    return hints


def function_hint(function: Callable[..., Any], name: str, default: Any, owner: type | None = None) -> Any:
    """The hint of a parameter, or of "return". `owner` is the class on which a method is called."""
    annotations = _annotations(function)
    if name not in annotations:
        return default
    inner = inspect.unwrap(function)
    outer = [*getattr(inner, "__qualname__", "").split(".")[-2:-1], ""][0]
    module = getattr(inner, "__globals__", {})
    home = next((base for base in getattr(owner, "__mro__", ()) if base.__name__ == outer), module.get(outer))
    scope = _class_scope(home) if isinstance(home, type) else {}
    scope |= {variable.__name__: variable for variable in getattr(inner, "__type_params__", ())}
    hint = _resolve(annotations[name], module, scope)
    return substitute(hint, bindings(owner, ()).get(home, {})) if owner else hint


def bindings(cls: type, args: Sequence[Any]) -> dict[Any, Bindings]:
    """For the class and each base, what its own variables stand for. Two classes may use one variable."""
    own = dict(zip(getattr(cls, "__parameters__", ()), args, strict=False))
    found: dict[Any, Bindings] = {cls: own}
    for base in (*vars(cls).get("__orig_bases__", ()), *cls.__bases__):
        if isinstance(origin := get_origin(base) or base, type) and origin not in found:
            found = bindings(origin, [substitute(arg, own) for arg in get_args(base)]) | found
    return found


def substitute(hint: Any, bound: Bindings) -> Any:
    if isinstance(hint, TypeVar):
        return bound.get(hint, hint)
    origin, args = get_origin(hint), get_args(hint)
    if origin is None:  # A generic model of pydantic's is a class, also with variables left open.
        origin, args = hint, getattr(hint, "__pydantic_generic_metadata__", {}).get("parameters", ())
    given = tuple(substitute(arg, bound) for arg in args)
    if all(map(operator.is_, given, args)):
        return hint
    return (typing.Union if origin is UnionType else origin)[given if len(given) > 1 else given[0]]


def unbound(variable: Any) -> Any:
    """What a type variable that was given no value can hold."""
    if getattr(variable, "has_default", bool)():
        return variable.__default__
    hint = variable.__bound__ or typing.Union[variable.__constraints__ or Any]  # noqa: UP007
    return _resolve(hint, vars(sys.modules[variable.__module__]), {})


def _annotations(owner: Any) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        import annotationlib

        return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)
    return inspect.get_annotations(owner)


def _resolve(annotation: Any, module: dict[str, Any], scope: dict[str, Any]) -> Any:
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    return typing.get_type_hints(holder, module, scope, include_extras=True)["hint"]


def _is_class_variable(annotation: Any) -> bool:
    if isinstance(annotation, str):
        return annotation.partition("[")[0].rpartition(".")[2] == "ClassVar"
    return annotation is ClassVar or get_origin(annotation) is ClassVar


def _class_scope(cls: type) -> dict[str, Any]:
    """The types that a class's body defines. A field or a method named `list` does not hide the type."""
    scope = {variable.__name__: variable for variable in vars(cls).get("__type_params__", ())}
    for name, value in vars(cls).items():
        if (
            isinstance(value, type)
            or get_origin(value)
            or type(value).__module__ in ("typing", "typing_extensions")
        ):
            scope[name] = value
    return scope


def _declarer(cls: type, name: str) -> type:
    """A TypedDict repeats the annotations of its bases, and leaves those out of its `__mro__`."""
    for base in vars(cls).get("__orig_bases__", ()) if issubclass(cls, dict) else ():
        origin = get_origin(base) or base
        if isinstance(origin, type) and _annotations(origin).get(name) == _annotations(cls)[name]:
            return _declarer(origin, name)
    return cls
