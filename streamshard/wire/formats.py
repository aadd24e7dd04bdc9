"""Versions of what the engine stores and sends.

A form changes only once no region is left that would misread it. Until then, the older form is written.
"""

from dataclasses import field
from typing import TypeVar

T = TypeVar("T")

LATEST = 2


def since(version: int, default: T) -> T:
    """Declares a field of an engine record that earlier formats lack. There it reads as `default`."""
    return field(default=default, metadata={"since": version})
