"""Classes whose values are stored as their text: paths, addresses, and pydantic's URLs and secrets."""

import ipaddress
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from streamshard.codec.types.faults import refusal, wrong
from streamshard.codec.types.scalars import SCALARS, Scalar, check_str

_ADDRESSES = (
    *(ipaddress.IPv4Address, ipaddress.IPv4Interface, ipaddress.IPv4Network),
    *(ipaddress.IPv6Address, ipaddress.IPv6Interface, ipaddress.IPv6Network),
)
_PYDANTIC_ENDINGS = ("Url", "Dsn", "NameEmail", "SecretStr")


def textual_kind(cls: type) -> str | None:
    """The class's key in SCALARS, to which this adds it."""
    name, package = cls.__name__, cls.__module__.partition(".")[0]
    is_pydantics = package in ("pydantic", "pydantic_core") and name.endswith(_PYDANTIC_ENDINGS)
    if not (is_pydantics or cls in _ADDRESSES or (package == "pathlib" and issubclass(cls, PurePath))):
        return None
    if name not in SCALARS:
        SCALARS[name] = _scalar(cls, (lambda value: value.get_secret_value()) if name == "SecretStr" else str)
    return name


def _scalar(cls: Any, to_text: Callable[[Any], str]) -> Scalar:
    def parse(text: Any) -> Any:
        if type(text) is not str:
            raise wrong(f"text for {cls.__name__}", text)
        try:
            return cls(check_str(text))
        except ValueError as error:
            raise refusal(cls.__name__, error) from None

    exact = type(Path()) if cls is Path else type(PurePath()) if cls is PurePath else cls

    def check(value: Any) -> Any:
        if type(value) is exact:
            check_str(to_text(value))
            return value
        if not isinstance(value, cls) or to_text(plain := parse(to_text(value))) != to_text(value):
            raise wrong(cls.__name__, value)
        return plain

    return Scalar(
        exact, "string", {"type": "string"}, check, parse, to_text, to_text, parse, is_plain_text=True
    )
