"""What is wrong with a value, and where in it. A `Fault` never leaves this package."""

import reprlib
from collections.abc import Iterable
from typing import Any, Self

from streamshard.errors import InvalidData, InvalidValue

MAX_DEPTH = 64
"""How many containers and records may enclose one another within a value."""

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 80
_brief.maxlevel = 2


class Fault(Exception):
    """Each level that it passes on its way out adds a step to its path."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.path = ""

    def under(self, step: str) -> Self:
        self.path = step + self.path
        return self

    def under_key(self, key: object) -> Self:
        return self.under(f"[{show(key)}]")

    def under_item(self, items: Iterable[object], item: object) -> Self:
        return self.under_key(next((index for index, other in enumerate(items) if other is item), 0))

    def describe(self, where: str) -> str:
        path = self.path if len(self.path) <= 200 else f"{self.path[:100]} ... {self.path[-100:]}"
        return f"{where}{path}: {self.text}"

    def invalid(self, where: str) -> InvalidValue:
        return InvalidValue(self.describe(where))


def show(value: Any) -> str:
    """A short, printable form of any value."""
    try:
        return _brief.repr(value).encode(errors="backslashreplace").decode()
    except ValueError:  # Python refuses to print an int of thousands of digits.
        return "..."


def wrong(expected: str, value: object) -> Fault:
    if value is None:
        return Fault(f"expected {expected}, got None")
    name = "float" if isinstance(value, float) and hasattr(value, "literal") else type(value).__name__
    return Fault(f"expected {expected}, got {name} {show(value)}")


def refusal(who: str, error: Exception) -> Fault:
    """Words what a class or a validator raised. pydantic's own text would repeat the input, secrets too."""
    if type(error).__module__.startswith("pydantic") and hasattr(error, "errors"):
        found = [(".".join(map(str, each["loc"])), each["msg"]) for each in error.errors()[:5]]
        cause = "; ".join(f"{path}: {text}" if path else text for path, text in found)
    else:
        cause = f"{type(error).__name__}: {error}"
    return Fault(f"{who} refused it: {cause[:500].encode(errors='backslashreplace').decode()}")


def too_deep() -> Fault:
    return Fault(f"nested more than {MAX_DEPTH} levels deep, or contains itself")


def unreadable(where: str, error: Exception) -> InvalidData:
    """Words whatever a decoder raised."""
    if isinstance(error, Fault):
        cause = error.text
    elif isinstance(error, IndexError):
        cause = "the data is truncated"
    elif isinstance(error, UnicodeDecodeError):
        cause = "text is cut off or is not UTF-8"
    else:
        cause = str(error)[:200] or type(error).__name__
    return InvalidData(f"{where}: cannot read the Avro data: {cause}")
