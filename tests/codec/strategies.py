"""Random type hints, each with a strategy for its values, and an exact comparison of values."""

import dataclasses
import enum
import functools
import operator
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Literal
from uuid import UUID

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from streamshard.codec import Json, Schema


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        phases=[Phase.generate, Phase.shrink],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


class Published:
    """Schemas in the order of their publication, read back from their text as from a topic."""

    def __init__(self, *codecs):
        self._order = [Schema.parse(codec.schema.text) for codec in codecs]

    def get(self, fingerprint):
        return next((schema for schema in self._order if schema.fingerprint == fingerprint), None)

    def is_newer(self, writer, own):
        return own in self._order and self._order.index(writer) > self._order.index(own)


class Odd(enum.Enum):
    NUMBER = 1
    TEXT = "a b"
    PAIR = (1, 2)
    GRÜN = Decimal("1.5")


class Right(enum.Flag):
    READ = 1
    WRITE = 2


@dataclasses.dataclass(frozen=True, slots=True)
class Credit:
    amount: int


@dataclasses.dataclass(frozen=True)
class Debit:
    amount: int


@dataclasses.dataclass(frozen=True)
class Nothing:
    pass


@dataclasses.dataclass
class Tree:
    label: str = ""
    children: "list[Tree]" = dataclasses.field(default_factory=list)


longs = st.integers(-(2**63), 2**63 - 1) | st.integers(-9000, 9000)
texts = st.text(st.sampled_from('a"\\\0é€😀'), max_size=5) | st.just("x" * 70)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
zones = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30))])
KEYS = [
    (type(None), st.none()),
    (bool, st.booleans()),
    (int, longs),
    (float, st.floats(allow_nan=False)),
    (str, texts),
    (bytes, st.binary(max_size=70)),
    (Decimal, st.builds(lambda n, e: Decimal(f"{n}E{e}"), st.integers(), st.integers(-40, 40))),
    (UUID, st.uuids()),
    (date, st.dates()),
    (datetime, st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=zones)),
    (timedelta, longs.map(lambda micros: timedelta(microseconds=micros))),
    (Odd, st.sampled_from(Odd)),
    (Right, st.integers(0, 3).map(Right)),
    (Literal["a-b", "é", 7], st.sampled_from(["a-b", "é", 7])),
    (Credit | Debit, st.builds(Credit, longs) | st.builds(Debit, longs)),
    (Nothing, st.just(Nothing())),
    (tuple[int, str], st.tuples(longs, texts)),
    (frozenset[str], st.frozensets(texts, max_size=3)),
]
trees = st.recursive(st.builds(Tree, texts), lambda t: st.builds(Tree, texts, st.lists(t)), max_leaves=4)
LEAVES = [*KEYS, (float, st.floats()), (Json, json_values), (Tree, trees)]


def _union(types):
    return functools.reduce(operator.or_, [hint for hint, _ in types]), st.one_of([v for _, v in types])


def _row(types):
    return tuple[*(hint for hint, _ in types)], st.tuples(*(values for _, values in types))


def _dict(key, item):
    return dict[key[0], item[0]], st.dictionaries(key[1], item[1], max_size=3)


def typed(unions):
    """Pairs of a hint and a strategy. JSON cannot tell every union's branches apart, so they are optional."""
    keys = st.sampled_from(KEYS)

    def wider(inner):
        choices = [
            inner.map(lambda t: (list[t[0]], st.lists(t[1], max_size=3))),
            inner.map(lambda t: (tuple[t[0], ...], st.lists(t[1], max_size=3).map(tuple))),
            keys.map(lambda t: (set[t[0]], st.sets(t[1], max_size=3))),
            st.lists(inner, max_size=3).map(_row),
            st.builds(_dict, keys, inner),
        ]
        return st.one_of(*choices, *[st.lists(inner, min_size=2, max_size=4).map(_union)] * 2 * unions)

    return st.recursive(st.sampled_from(LEAVES), wider, max_leaves=6)


@st.composite
def hints_and_values(draw, unions=True):
    hint, values = draw(typed(unions))
    return hint, draw(values)


def exact(value):
    """Equal for two values only if their types, scales and signs agree as well."""
    if isinstance(value, set | frozenset):
        return isinstance(value, set), sorted(repr(exact(item)) for item in value)
    if isinstance(value, list | tuple):
        return type(value), [exact(item) for item in value]
    if isinstance(value, dict):
        return dict, [(exact(key), exact(item)) for key, item in value.items()]
    return type(value), repr(value.astimezone(UTC).replace(fold=0) if isinstance(value, datetime) else value)
