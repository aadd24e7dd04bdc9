"""A function's arguments and result as Avro records. Hints are resolved on first use."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from streamshard.codec import MISSING, Field, RecordCodec
from streamshard.codec.types.annotations import class_hints, function_hint
from streamshard.errors import DeclarationError, InvalidValue
from streamshard.model.former_arguments import FormerArguments

_UNRUN = (CoroutineType, GeneratorType, AsyncGeneratorType)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def hints_of(owner: Any, where: str) -> dict[str, Any]:
    """Of a class, but for its `_private` names; or of a function, but for its first parameter."""
    if not isinstance(owner, type):
        return _function_hints(owner, where, None)
    with _resolving(where):
        return class_hints(owner, private=False)


def _function_hints(function: Callable[..., Any], where: str, cls: type | None) -> dict[str, Any]:
    names = [*list(inspect.signature(function).parameters)[1:], "return"]
    with _resolving(where):
        hints = {name: function_hint(function, name, MISSING, cls) for name in names}
    return {name: hint for name, hint in hints.items() if hint is not MISSING}


@contextmanager
def _resolving(where: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise DeclarationError(
            f"The type hints of {where} cannot be resolved: {error}. "
            "Define or import that name at the top level of its module."
        ) from None


def is_async(function: Callable[..., Any]) -> bool:
    """Also under plain decorators, which pass its coroutine on."""
    return inspect.iscoroutinefunction(inspect.unwrap(function, stop=inspect.iscoroutinefunction))


def refuse_unrun(result: object, where: str) -> None:
    """A plain function that returns a coroutine or a generator has not done its work."""
    if isinstance(result, _UNRUN):
        if not isinstance(result, AsyncGeneratorType):
            result.close()
        raise InvalidValue(
            f"{where} returned the {type(result).__name__} {result.__qualname__}, which would never run. "
            "Make it an async def that awaits, or give its decorator functools.wraps."
        )


def value_record(hint: Any, about: Mapping[str, str], where: str) -> RecordCodec:
    """A record with the one field `value`: a result or an event."""
    return RecordCodec(about["kind"].title(), [Field("value", hint)], dict(about), where)


class Signature:
    """The function's first parameter, `self` or `ctx`, is where a caller puts the key."""

    def __init__(
        self,
        function: Callable[..., Any],
        type_name: str,
        name: str,
        former: FormerArguments | None = None,
        cls: type | None = None,
    ) -> None:
        self._cls = cls
        self.function = function
        self.type_name = type_name
        self.name = name
        self.where = f"{type_name}.{name}"
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or parameters[0].kind is inspect.Parameter.KEYWORD_ONLY:
            raise DeclarationError(f"{self.where} needs a first parameter, self or ctx.")
        self._parameters = parameters[1:]
        self._former = former or FormerArguments()
        self._former.check([p.name for p in self._parameters], self.where)
        self._signature = inspect.Signature(self._parameters)
        self._keywords = [p.name for p in self._parameters if p.kind is inspect.Parameter.KEYWORD_ONLY]
        self.positional_count = -1 if self._keywords else len(self._parameters)
        """So many positional arguments, and no others, need no binding."""

    @cached_property
    def arguments(self) -> RecordCodec:
        hints = _function_hints(self.function, self.where, self._cls)
        fields = []
        for parameter in self._parameters:
            if parameter.kind in _VARIADIC:
                raise DeclarationError(f"{self.where} takes {parameter}. Name each argument instead.")
            if parameter.name not in hints:
                raise DeclarationError(f"{self.where}: the argument {parameter.name} needs a type hint.")
            default = MISSING if parameter.default is parameter.empty else parameter.default
            was = self._former.names.get(parameter.name, ())
            fields.append(Field(parameter.name, hints[parameter.name], default, was=was))
        return RecordCodec(self.name, fields, self._about("operation"), self.where, self._former.dropped)

    @cached_property
    def result(self) -> RecordCodec:
        """Without a hint, the result must be None."""
        hint = _function_hints(self.function, self.where, self._cls).get("return", type(None))
        return value_record(hint, self._about("result"), f"The result of {self.where}")

    @cached_property
    def no_result(self) -> bytes:
        """None as its result. Raises `InvalidValue` if the hint does not allow that."""
        return self.result.encode((None,))

    @cached_property
    def positional(self) -> Callable[..., Any]:
        """The function, taking every argument by position."""
        function, names = self.function, self._keywords
        if not names:
            return function

        def call(*values: Any) -> Any:
            return function(*values[: -len(names)], **dict(zip(names, values[-len(names) :], strict=True)))

        return call

    def bind(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        if not kwargs and len(args) == self.positional_count:
            return args
        try:
            values: tuple[Any, ...] = self._bind(*args, **kwargs)
        except TypeError:
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                raise InvalidValue(
                    f"{self.where}: {error}. The key goes first, then the arguments."
                ) from None
            raise
        return values

    @cached_property
    def _bind(self) -> Any:
        """A function with the same parameters, which returns them. `inspect` is far slower."""
        bare = [p.replace(annotation=p.empty, default=p.empty) for p in self._parameters]
        names = "".join(f"{p.name}, " for p in bare)
        bind = eval(f"lambda {str(inspect.Signature(bare))[1:-1]}: ({names})", {})
        defaults = {p.name: p.default for p in self._parameters if p.default is not p.empty}
        bind.__defaults__ = tuple(value for name, value in defaults.items() if name not in self._keywords)
        bind.__kwdefaults__ = {name: value for name, value in defaults.items() if name in self._keywords}
        return bind

    def _about(self, kind: str) -> dict[str, str]:
        return {"type": self.type_name, "kind": kind, "name": self.name}
