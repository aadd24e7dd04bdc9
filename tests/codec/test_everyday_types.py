"""Types and values that ordinary code uses, in each form that a value takes."""

import enum
import ipaddress
import json
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path, PurePosixPath
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import fastavro
import jsonschema
import numpy
import pytest

from streamshard import App, Entity, InvalidValue, op
from streamshard.codec import Field, RecordCodec, ValueCodec, decode_to_json, dump_json, parse_json
from streamshard.errors import DeclarationError
from streamshard.testing import Cluster
from tests.codec.strategies import Published


class Address(TypedDict):
    city: str
    floor: NotRequired[int | None]


class Point(NamedTuple):
    x: int
    y: int = 0


class Colour(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    HIGH = 2


class Moment(datetime):
    pass


def record(hint, default=None, **about):
    declared = Field("value", hint) if default is None else Field("value", hint, default)
    return RecordCodec("Value", [declared], about, "Value")


def copy(hint, value):
    return ValueCodec(hint, "value").copy(value)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Address, {"city": "Ulm"}),
        (Address, {"city": "Ulm", "floor": None}),
        (Address | dict[str, int], {"floor": 1}),
        (Point, Point(1, 2)),
        (dict[Point, str], {Point(1): "a"}),
        (Sequence[int], [1]),
        (Mapping[str, Sequence[Point]], {"a": [Point(1)]}),
        (dict[str, Any], {"a": [1, {"b": None}]}),
        (deque[int], deque([1, 2])),
        (Counter[str], Counter("aab")),
        (OrderedDict[str, int], OrderedDict(b=1, a=2)),
        (defaultdict[str, list[int]], defaultdict(list, a=[1])),
        (time, time(12, 30, 0, 5)),
        (time, time(1, tzinfo=timezone(timedelta(hours=2)))),
        (set[time], {time(2), time(1)}),
        (Path | None, Path("a/b")),
        (
            dict[PurePosixPath, ipaddress.IPv4Address],
            {PurePosixPath("/a"): ipaddress.IPv4Address("10.0.0.1")},
        ),
    ],
)
def test_a_value_survives_avro_json_and_a_change_of_schema(hint, value):
    codec, other = record(hint), record(hint, name="other")
    data, schemas = codec.encode((value,)), Published(codec)
    form = json.loads(json.dumps(codec.to_json((value,))))
    for [back] in (codec.decode(data), other.decode(data, schemas), codec.from_json(form)):
        assert back == value
        assert isinstance(back, type(value))
    assert other.losses(codec.schema) == []
    assert decode_to_json(data, schemas) == form == parse_json(dump_json({"value": value}))
    jsonschema.validate(form, codec.json_schema())
    fastavro.parse_schema(codec.schema.definition)


@pytest.mark.parametrize(
    ("hint", "given", "expected"),
    [
        (Decimal, 0, Decimal(0)),
        (Decimal | None, 5, Decimal(5)),
        (int, Level.HIGH, 2),
        (int, 2.0, 2),
        (int | str, Colour.RED, "red"),
        (float, Decimal("0.5"), 0.5),
        (Colour, "red", Colour.RED),
        (Level | None, 2, Level.HIGH),
        (Literal["red"], Colour.RED, "red"),
        (dict[str, int], {Colour.RED: Level.HIGH}, {"red": 2}),
        (dict[str, Any], {"a": Colour.RED}, {"a": "red"}),
        (Mapping[str, int], MappingProxyType({"a": 1}), {"a": 1}),
        (bytes, bytearray(b"a"), b"a"),
        (datetime, Moment(2025, 1, 1, tzinfo=UTC), datetime(2025, 1, 1, tzinfo=UTC)),
        (Point, (1, 2), Point(1, 2)),
        (Point | tuple[int, int], (1, 2), (1, 2)),
        (Sequence[int], (1,), (1,)),
        (Set[int], frozenset({1}), frozenset({1})),
        (list[int] | list[float], [1.0], [1.0]),
        (list[Decimal] | list[int], [1], [1]),
    ],
)
def test_a_value_that_equals_one_of_the_declared_type_becomes_that(hint, given, expected):
    assert repr(copy(hint, given)) == repr(expected)


def test_a_numpy_scalar_becomes_its_builtin():
    given = (numpy.int64(1), numpy.float32(0.5), numpy.bool_(True), numpy.str_("a"), numpy.float64(2))
    assert repr(copy(tuple[int, float, bool, str, int | float], given)) == "(1, 0.5, True, 'a', 2.0)"
    assert dump_json(given) == b'[1,0.5,true,"a",2.0]'


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (Address, {}, "city: the field has no value"),
        (Address, {"city": "Ulm", "town": "Ulm"}, "no key 'town'"),
        (int, 2.5, "expected int"),
        (int, 1e18, "expected int"),
        (float, Decimal("0.1"), "no float holds exactly"),
        (Decimal, True, "expected Decimal"),
        (Colour, "blue", "expected Colour"),
        (Sequence[str], "ab", "got str"),
        (Path, "a", "expected Path"),
        (dict[str, int], Counter("a"), r"declare the type as Counter\["),
        (dict[str, list[int]], defaultdict(list), "would read back as a plain dict"),
        (defaultdict[str, int], defaultdict(lambda: 5), "gives 5 for a missing key"),
    ],
)
def test_a_value_that_would_come_back_different_is_refused(hint, value, cause):
    with pytest.raises(InvalidValue, match=cause):
        copy(hint, value)


def test_a_defaultdict_needs_a_factory_from_its_type_or_its_default():
    with pytest.raises(DeclarationError, match="what this defaultdict gives"):
        record(defaultdict[str, Colour])
    codec = record(defaultdict[str, Colour], defaultdict(lambda: Colour.RED))
    assert codec.decode(codec.encode(({},)))[0]["new"] is Colour.RED


@dataclass
class Window:
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=2))


def test_json_gives_a_deque_the_bound_of_its_default_and_drops_no_item():
    codec = ValueCodec(Window, "Window")
    assert codec.from_json({"recent": [1]}).recent.maxlen == 2
    with pytest.raises(InvalidValue, match="maxlen is 2"):
        codec.from_json({"recent": [1, 2, 3]})


class OldAddress(TypedDict):
    city: str


@pytest.mark.parametrize(
    ("old", "value", "new", "expected"),
    [
        (OldAddress, {"city": "Ulm"}, Address, {"city": "Ulm"}),
        (tuple[int, int], (1, 2), Point, Point(1, 2)),
        (list[int], [1], Sequence[int], [1]),
        (Sequence[int], (1,), list[int], [1]),
        (list[int], [1], deque[int], deque([1])),
        (dict[str, int], {"a": 1}, Counter[str], Counter("a")),
        (Path, Path("a"), str, "a"),
    ],
)
def test_a_type_may_change_to_a_related_one(old, value, new, expected):
    before, after = record(old, name="before"), record(new)
    assert after.losses(before.schema) == []
    assert repr(after.decode(before.encode((value,)), Published(before))) == repr((expected,))


def test_a_change_that_could_lose_something_is_reported():
    assert record(deque[int], deque(maxlen=1)).losses(record(list[int]).schema)
    assert record(time).losses(record(str).schema)


def test_containers_in_state_behave_the_same_after_a_restore():
    app = App("words", shards=1)

    @app.entity
    class Text(Entity):
        counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(lambda: 100))
        letters: Counter[str] = Counter()
        recent: deque[str] = deque(maxlen=2)
        total: Decimal = 0
        level: int = 0

        @op
        def add(self, word: str) -> None:
            self.counts[word[0]][word] += 1
            self.letters.update(word)
            self.recent.append(word)
            self.total += 1
            self.level = Level.HIGH

    with Cluster(app) as cluster:
        for word in ("ab", "ac", "b"):
            cluster.call(Text.add("k", word))
            cluster.restart(lose_disks=True)
        text = cluster.read(Text, "k")
    assert text.counts == {"a": {"ab": 101, "ac": 101}, "b": {"b": 101}}
    assert (text.letters.most_common(1), list(text.recent)) == ([("a", 2)], ["ac", "b"])
    assert repr((text.total, text.level)) == "(Decimal('3'), 2)"
