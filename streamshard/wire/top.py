"""What is busiest in a region, for `top`.

Anyone can ask: `{"op": "top", "args": {"seconds": 2, "limit": 20}}` on the queries topic, with the header
`streamshard.reply`. Each region measures for that long, and then answers `{"result": <Top>}`.
"""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

MOST_SECONDS = 60
MOST_ROWS = 200


class Arguments(msgspec.Struct):
    seconds: Annotated[float, msgspec.Meta(gt=0, le=MOST_SECONDS)]
    limit: Annotated[int, msgspec.Meta(ge=1, le=MOST_ROWS)]


class Question(msgspec.Struct):
    op: Literal["top"]
    args: Arguments


class KeyLoad(msgspec.Struct):
    type: str
    key: str
    messages: int
    busy_s: float


class OperationLoad(msgspec.Struct):
    type: str
    """An entity type, a workflow or a source's topic."""
    operation: str
    messages: int
    busy_s: float
    """In the operation's code. An async one counts until it ends, so this may exceed the time measured."""


class Top(msgspec.Struct):
    seconds: float
    keys: list[KeyLoad]
    """Those with the most messages first."""
    operations: list[OperationLoad]
    """Those that took the longest in all first."""
    regions: list[str]
    silent: list[str] = []
    """The regions that did not answer."""


class Answer(msgspec.Struct):
    result: Top


def merged(seconds: float, limit: int, parts: Iterable[Top]) -> Top:
    keys: dict[tuple[str, str], KeyLoad] = {}
    operations: dict[tuple[str, str], OperationLoad] = {}
    regions = []
    for part in parts:
        regions += part.regions
        for key in part.keys:
            total = keys.setdefault((key.type, key.key), KeyLoad(key.type, key.key, 0, 0))
            total.messages, total.busy_s = total.messages + key.messages, total.busy_s + key.busy_s
        for each in part.operations:
            name = each.type, each.operation
            both = operations.setdefault(name, OperationLoad(*name, 0, 0))
            both.messages, both.busy_s = both.messages + each.messages, both.busy_s + each.busy_s
    busiest = sorted(keys.values(), key=lambda load: (-load.messages, -load.busy_s))
    costliest = sorted(operations.values(), key=lambda load: -load.busy_s)
    return Top(seconds, busiest[:limit], costliest[:limit], sorted(regions))
