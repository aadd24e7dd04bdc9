"""How a route that is the same for every app appears in the OpenAPI document."""

from typing import Any, NamedTuple


class Described(NamedTuple):
    name: str
    path: str
    summary: str
    answer: Any
    body: Any = None
    """A route with a body is a POST."""
    parameters: tuple[str, ...] = ()
    """Beside those of its path."""
