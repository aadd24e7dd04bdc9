"""Versions of what the engine stores and sends.

A form changes only once no region is left that would misread it. Until then, the older form is written.
"""

from collections.abc import Callable
from dataclasses import field
from enum import Enum
from typing import TypeVar

from streamshard.codec.versioned import MEMBERS_SINCE, SINCE, VersionedCodec

T = TypeVar("T")
E = TypeVar("E", bound=type[Enum])

FIRST = 1
LATEST = 2


def engine_codec(cls: type[T], since: int = FIRST) -> VersionedCodec[T]:
    """`since` is the first format that has this kind of record. Writing it in an earlier one raises."""
    return VersionedCodec(cls, {"kind": "engine", "name": cls.__name__}, range(since, LATEST + 1))


def since(version: int, default: T) -> T:
    """Declares a field of an engine record that earlier formats lack. There it reads as `default`."""
    return field(default=default, metadata={SINCE: version})


def since_factory(version: int, factory: Callable[[], T]) -> T:
    """`since`, for a default that is mutable."""
    return field(default_factory=factory, metadata={SINCE: version})


def members_since(version: int, *names: str) -> Callable[[E], E]:
    """Declares members of an enum that earlier formats lack. Writing one of them there raises."""

    def declare(cls: E) -> E:
        setattr(cls, MEMBERS_SINCE, getattr(cls, MEMBERS_SINCE, {}) | {cls[n].name: version for n in names})
        return cls

    return declare
