"""Rules for the names that become parts of topic names."""

import re
from collections.abc import Iterable

from streamshard.errors import DeclarationError
from streamshard.wire.topics import RESERVED

_PART = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}")
_TOPIC = re.compile(r"(?!\.{1,2}$)[A-Za-z0-9._-]{1,249}")


def check_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not _PART.fullmatch(name):
        raise DeclarationError(
            f"{what} {name!r} cannot be part of a topic's name. "
            "Use at most 100 ASCII letters, digits, hyphens and underscores."
        )
    return name


def check_type_name(name: object) -> str:
    if name in RESERVED:
        raise DeclarationError(f"The name {name!r} is reserved for one of the app's topics. Pass name=.")
    return check_name(name, "The name")


def is_topic_name(name: object) -> bool:
    return isinstance(name, str) and _TOPIC.fullmatch(name) is not None


def check_topic_name(name: str) -> str:
    if not is_topic_name(name):
        raise DeclarationError(f"{name!r} is not a valid name for a Kafka topic.")
    return name


def as_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """An option that takes one name or several."""
    return () if names is None else (names,) if isinstance(names, str) else tuple(names)
