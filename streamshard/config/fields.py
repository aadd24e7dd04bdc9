"""What each setting accepts, worked out from its declaration in `Settings`."""

import dataclasses
import difflib
import math
import re
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from os import PathLike, fspath
from types import NoneType, UnionType
from typing import Any, Literal

from streamshard.settings import Settings

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400}
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: 1024 ** (power + 1) for power, letter in enumerate("kmgt") for suffix in ("", "b", "ib")
}
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_QUANTITY = re.compile(r"(-?\d[\d_]{0,30}(?:\.\d{1,30})?(?:e[-+]?\d{1,2})?) ?([a-z]*)", re.ASCII)
_LARGEST = 1 << 62
_LONGEST_S = 100 * 365 * 86_400


@dataclass(frozen=True)
class Setting:
    name: str
    hint: Any
    is_optional: bool
    is_secret: bool
    least: float | None
    """None means anything above zero."""
    most: float | None

    @property
    def is_table(self) -> bool:
        return typing.get_origin(self.hint) is Mapping

    @property
    def is_size(self) -> bool:
        return self.hint is int and self.name.endswith("_bytes")

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.hint) if typing.get_origin(self.hint) is Literal else ()

    def parse(self, value: object) -> Any:
        """Takes text or a TOML value. The text of a `ValueError` says what the setting must be."""
        if self.is_optional and (value is None or (isinstance(value, str) and value.lower() in ("", "none"))):
            return None
        if self.choices:
            return _choice(value, self.choices)
        if self.hint is bool:
            return _boolean(value)
        if self.hint is float:
            return self._within_range(parse_duration(value), " s", _LONGEST_S)
        if self.hint is int:
            return self._within_range(_size(value) if self.is_size else _whole(value), "", _LARGEST)
        if typing.get_origin(self.hint) is tuple:
            return _texts(value)
        return _text(value)

    def _within_range(self, number: float, unit: str, ceiling: int) -> float:
        if self.least is None and number <= 0:
            raise ValueError("more than 0")
        if self.least is not None and number < self.least:
            raise ValueError(f"at least {self.least:,}{unit}")
        if number > (most := ceiling if self.most is None else self.most):
            raise ValueError(f"at most {most:,}{unit}")
        return number


def parse_duration(value: object) -> float:
    if isinstance(value, timedelta):
        return value.total_seconds()
    return _quantity(value, _SECONDS, 'seconds, or a duration such as "500ms", "30s", "5m", "2h" or "1d"')


def as_text(value: object) -> str:
    """The form that `Setting.parse` reads back as the same value."""
    if isinstance(value, tuple):
        return ",".join(value)
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence to add to an error, or nothing."""
    by_lower = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower()[:200], by_lower, 1)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        return value
    match = _QUANTITY.fullmatch(value.strip().lower()) if isinstance(value, str) else None
    if match is None or match[2] not in units:
        raise ValueError(expected)
    digits = match[1].replace("_", "")
    return (int(digits) if digits.lstrip("-").isdigit() else float(digits)) * units[match[2]]


def _size(value: object) -> int:
    return int(_quantity(value, _BYTES, 'bytes, or a size such as "64KB", "128MB" or "2GB"'))


def _whole(value: object) -> int:
    number = _quantity(value, {"": 1}, "a whole number")
    if number != int(number):
        raise ValueError("a whole number")
    return int(number)


def _boolean(value: object) -> bool:
    if (word := as_text(value).strip().lower()) not in _BOOLEANS:
        raise ValueError("true or false")
    return _BOOLEANS[word]


def _choice(value: object, choices: tuple[str, ...]) -> str:
    if (word := as_text(value).strip().lower()) not in choices:
        raise ValueError(f"one of {', '.join(choices)}")
    return word


def _text(value: object) -> str:
    text = fspath(value) if isinstance(value, PathLike) else value
    if not isinstance(text, str) or "\0" in text:
        raise ValueError("text")
    return text


def _texts(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else _text(value).split(",")
    return tuple(text for part in parts if (text := _text(part).strip()))


def _describe(declared: dataclasses.Field[Any], hint: Any) -> Setting:
    is_union = typing.get_origin(hint) in (UnionType, typing.Union)
    if is_union:
        (hint,) = (part for part in typing.get_args(hint) if part is not NoneType)
    least = declared.metadata.get("min", 0 if declared.default == 0 else None)
    return Setting(declared.name, hint, is_union, not declared.repr, least, declared.metadata.get("max"))


_HINTS = typing.get_type_hints(Settings)
SETTINGS = {each.name: _describe(each, _HINTS[each.name]) for each in dataclasses.fields(Settings)}
