import enum
import os
import subprocess
import sys
import typing
from dataclasses import InitVar, dataclass, field
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Any, Generic, Literal, NewType, TypeVar

import pydantic
import pytest

from streamshard.codec import (
    MAX_DEPTH,
    NO_SCHEMAS,
    ClassCodec,
    Field,
    Json,
    RecordCodec,
    Schema,
    ValueCodec,
    dump_json,
    parse_json,
)
from streamshard.errors import DeclarationError, InvalidData, InvalidValue
from tests.codec.strategies import Credit, Debit, Odd, Tree, exact

T = TypeVar("T")


def copy(hint, value):
    codec = ValueCodec(hint, "value")
    return codec.decode(codec.encode(value))


def from_text(hint, text):
    return ValueCodec(hint, "value").from_json(parse_json(text.encode()))


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (list[int], [0, 1, 2, 1.9], r"^A.x\[3\]: expected int, got float 1.9$"),
        (int, True, "expected int, got bool True"),
        (int, 2**63, "does not fit in 64 bits"),
        (int, -(2**63) - 1, "does not fit in 64 bits"),
        pytest.param(int, 10**5000, "does not fit in 64 bits", id="huge"),
        (bool, "false", "expected bool, got str 'false'"),
        (float, 2**53 + 1, "no float holds exactly"),
        (list[float], [0.5] * 20 + [True], r"x\[20\]: expected float, got bool"),
        (str, "\ud800", "surrogate"),
        (bytes, "a", "expected bytes"),
        (Decimal, 1.5, "expected Decimal"),
        (Decimal, Decimal("NaN"), "finite"),
        (Decimal, Decimal("1E+999999"), "exponent"),
        (datetime, datetime(2025, 1, 1), "naive"),
        (datetime, datetime.min.replace(tzinfo=timezone(timedelta(hours=1))), "outside the years"),
        (date, datetime(2025, 1, 1, tzinfo=UTC), "expected date"),
        (timedelta, timedelta.max, "64 bits"),
        (Odd, 1, "expected Odd"),
        (Literal[1], True, r"expected Literal\[1\]"),
        (int | None, "1", r"expected int \| None"),
        (tuple[int, int], (1,), r"expected tuple\[int, int\]"),
        (list[str], "ab", r"expected list\[str\]"),
        (set[int], {1, "a"}, "expected int, got str"),
        (dict[str, Credit], {"k": Credit(None)}, r"x\['k'\].amount: expected int, got None"),
        (dict[str, int], {1: 1}, r"\(the key\): expected str"),
        (Credit, Debit(1), "expected Credit"),
        (Json, {"a": [float("nan")]}, r"x\['a'\]\[0\]: expected Json"),
        (Json, {1: 1}, "a str as the key"),
        (Json, (1,), "expected Json"),
    ],
)
def test_value_that_would_change_is_refused_with_its_path(hint, value, cause):
    codec = ValueCodec(hint, "A.x")
    for convert in (codec.encode, codec.to_json):
        with pytest.raises(InvalidValue, match=cause):
            convert(value)


@dataclass
class Seeded:
    seed: InitVar[int]


@dataclass
class Unresolved:
    other: "Absent"  # noqa: F821


@dataclass
class Holder:
    when: complex


@pytest.mark.parametrize(
    ("hint", "cause"),
    [
        (Any, "A.x: Any is not a type that can be stored. Use"),
        (list[Holder], "A.x: Holder.when: complex is not"),
        (list, r"as in list\[int\]"),
        (typing.Tuple, "say what the tuple holds"),  # noqa: UP006
        (set[Tree], "frozen dataclass"),
        (dict[list[int], int], "mutable"),
        (Seeded, "Seeded.seed is an InitVar"),
        (Unresolved, "Absent"),
        (Literal[1.5], "cannot hold 1.5"),
    ],
)
def test_unsupported_type_is_refused_by_field(hint, cause):
    with pytest.raises(DeclarationError, match=cause):
        RecordCodec("A", [Field("x", hint)], {}, "A")


@pytest.mark.parametrize(
    ("hint", "data", "cause"),
    [
        (int, b"", "truncated"),
        (int, b"\x02\x00", "trailing"),
        (int, b"\xff" * 10 + b"\x01", "longer than 64 bits"),
        (bool, b"\x02", "not a boolean"),
        (str, b"\x04a", "truncated"),
        (str, b"\x02\xff", "UTF-8"),
        (bytes, b"\x01", "length of -1"),
        (list[None], b"\xfe\xff\xff\xff\x0f\x00", "count"),
        (int | None, b"\x04", "branch number 2"),
        (Decimal, b"\x06NaN", "Decimal"),
        (Tree, b"\x00\x02" * 5000, "levels deep"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_bytes_name_their_cause(hint, data, cause):
    with pytest.raises(InvalidData, match=cause):
        ValueCodec(hint, "value").decode(data)


def test_arrays_in_several_sized_blocks_are_read():
    assert ValueCodec(list[int], "value").decode(b"\x03\x04\x02\x04\x02\x06\x00") == [1, 2, 3]


def test_one_nesting_limit_holds_in_both_forms():
    tree, nested = Tree(), []
    for _ in range(MAX_DEPTH // 2 - 1):
        tree = Tree(children=[tree])
    for _ in range(MAX_DEPTH - 1):
        nested = [nested]
    for hint, value, deeper in [(Tree, tree, Tree(children=[tree])), (Json, nested, [nested])]:
        codec = ValueCodec(hint, "value")
        assert copy(hint, value) == codec.from_json(parse_json(dump_json(codec.to_json(value)))) == value
        with pytest.raises(InvalidValue, match="64 levels"):
            codec.encode(deeper)
        with pytest.raises(InvalidValue, match="64 levels"):
            codec.from_json(parse_json(dump_json(deeper)))


@pytest.mark.parametrize("text", [b"", b"{", b'"\xff"', b"NaN", b"[" * 70 + b"]" * 70, b"[" * 10**5], ids=len)
def test_bad_json_text_is_invalid_data(text):
    with pytest.raises(InvalidData):
        parse_json(text)


def test_exact_int_becomes_a_float_and_times_read_back_in_utc():
    assert exact(copy(list[float | None], [1, None])) == exact([1.0, None])
    assert exact(copy(list[float] | list[int], [1])) == exact([1])
    assert copy(datetime, datetime.fromisoformat("2025-01-01T02:00+02:00")).tzinfo is UTC


@pytest.mark.parametrize("number", ["0.10", "12345678901234567890.123456789", "7", "0.1", "1E+400"])
def test_json_number_bound_for_a_decimal_keeps_its_digits(number):
    assert str(from_text(Decimal, number)) == number


def test_records_with_equal_fields_need_their_type_in_json():
    assert ValueCodec(Credit | Debit, "value").to_json(Debit(1)) == {"$type": "Debit", "amount": 1}
    with pytest.raises(InvalidValue, match="could be Credit or Debit"):
        from_text(Credit | Debit, '{"amount": 1}')


@dataclass
class Fork:
    next: "list[Fork] | tuple[Fork, ...]"


def test_unions_in_recursive_types_fail_without_trying_every_combination():
    with pytest.raises(InvalidValue, match="expected an object"):
        from_text(Fork, '{"next":[' * 31 + "1" + "]}" * 31)


def test_enum_whose_values_have_no_json_form_goes_by_name():
    Handler = enum.Enum("Handler", {"FIRST": object(), "with space": object()})
    member = Handler["with space"]
    assert copy(Handler, member) is from_text(Handler, '"with space"') is member
    assert dump_json(member) == b'"with space"'


@dataclass
class Box(Generic[T]):
    item: T


def test_generic_local_and_renamed_types():
    @dataclass
    class Link:
        next: "Link | None" = None

    value = (Box(1), Box("a"), Link(Link()), 5)
    assert copy(tuple[Box[int], Box[str], Link, NewType("Cents", int)], value) == value


@dataclass
class Price:
    cents: int
    log: list[str] = field(default_factory=list)

    def __post_init__(self):
        if self.cents < 0:
            raise ValueError("negative")
        self.log.append("made")
        self.euros = self.cents / 100


def test_post_init_validates_json_but_never_changes_or_refuses_what_was_stored():
    with pytest.raises(InvalidValue, match="Price refused it: ValueError: negative"):
        from_text(Price, '{"cents": -1}')
    price = Price(150)
    assert vars(copy(Price, price)) == {"cents": 150, "log": ["made"], "euros": 1.5}
    price.cents = -1
    assert copy(Price, price).cents == -1


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0, alias="Count")
    extra: Json = None
    parts: "list[Order]" = []


def test_pydantic_models_round_trip_and_validate_json():
    order = Order(Count=1, parts=[Order(Count=2, extra={"a": [1]})])
    assert copy(Order, order) == from_text(Order, dump_json(order).decode()) == order
    with pytest.raises(InvalidValue, match="greater than 0"):
        from_text(Order, '{"count": 0}')


def test_users_text_is_never_run_as_code():
    name = "x'\"); raise SystemExit #{0}\n"
    codec = RecordCodec(name, [Field(name, Literal[name], was=(name * 2,))], {"name": name}, name)
    assert codec.decode(codec.encode((name,)), NO_SCHEMAS) == codec.from_json({name * 2: name}) == (name,)


SAME_EVERYWHERE = """
import time, uuid
from streamshard.codec import *
fields = [Field("s", set[str]), Field("t", float, time.time())]
fields.append(Field("u", uuid.UUID, default_factory=uuid.uuid4))
codec = RecordCodec("A", fields, {}, "A")
data = codec.encode((set("streamshard"), 0, uuid.UUID(int=0)))
letters = codec.decode(data, NO_SCHEMAS)[0]
print(codec.schema.text, data, repr(letters), list(letters | set("xyz")), letters.pop())
"""


def test_sets_and_schemas_are_the_same_in_every_process():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", SAME_EVERYWHERE], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert b"{'a', 'd', 'e', 'h', 'm', 'r', 's', 't'}" in first


def test_fingerprint_tells_apart_what_avros_canonical_form_does_not():
    cases = [(int, {}), (timedelta, {}), (datetime, {}), (int, {"kind": "event"})]
    assert len({RecordCodec("A", [Field("x", h)], about, "A").schema.fingerprint for h, about in cases}) == 4


def test_order_of_a_union_does_not_matter():
    one, other = (RecordCodec("A", [Field("x", hint)], {}, "A").schema for hint in (int | str, str | int))
    assert one.text == other.text


def test_stored_format_is_stable():
    codec = ClassCodec(Credit, {"kind": "engine"})
    assert codec.encode(Credit(-65)).hex() == "c301b1f32cde71ddaee68101"
    assert Schema.parse(codec.schema.text).about == {"kind": "engine"}


@pytest.mark.parametrize(
    "text", ["", "[]", '{"type": "record"}', '{"type":"record","name":"A","fields":[1]}']
)
def test_malformed_schema_is_invalid_data(text):
    with pytest.raises(InvalidData):
        Schema.parse(text)


def test_dump_json_writes_the_documented_forms():
    value = {"n": [float("nan")], "d": Decimal("1.50"), "b": b"\xff", "s": {2, 1}, "k": {1: Odd.NUMBER}}
    assert dump_json(value) == b'{"n":["NaN"],"d":"1.50","b":"/w==","s":[1,2],"k":{"1":1}}'
    assert dump_json(datetime.fromisoformat("2025-01-01T02:00+02:00")) == b'"2025-01-01T00:00:00Z"'
    assert dump_json({1: 1, "1": 2}) == b'[[1,1],["1",2]]'


@pytest.mark.parametrize("value", [datetime(2025, 1, 1), 1j, object(), "\ud800", Decimal("NaN")], ids=type)
def test_dump_json_refuses_what_it_cannot_write_faithfully(value):
    for wrapped in (value, {"a": value}, [{"a": [value]}]):
        with pytest.raises(InvalidValue):
            dump_json(wrapped)


def test_dump_json_refuses_a_value_that_contains_itself():
    loop = {}
    loop["self"] = loop
    with pytest.raises(InvalidValue, match="contains itself"):
        dump_json(loop)


def test_json_schema_needs_no_references():
    schema = RecordCodec("f", [Field("tree", Tree), Field("n", int, 3)], {}, "f").json_schema()
    assert schema["required"] == ["tree"]
    assert schema["properties"]["n"] == {"type": "integer", "format": "int64", "default": 3}
    children = schema["properties"]["tree"]["properties"]["children"]
    assert children == {"type": "array", "items": {"title": "Tree", "type": "object"}}
