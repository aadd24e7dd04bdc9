import io
import json
import random
from datetime import date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamshard.codec import (
    NO_SCHEMAS,
    Field,
    Json,
    MessageDecoder,
    RecordCodec,
    ValueCodec,
    decode_to_json,
    dump_json,
    parse_json,
)
from streamshard.errors import InvalidData, InvalidValue
from tests.codec.strategies import Odd, Published, Tree, exact, hints_and_values, seeded


def record(hint, **about):
    return RecordCodec("Value", [Field("value", hint)], about, "Value")


@seeded(80)
@given(hints_and_values())
def test_any_value_survives_avro_and_a_change_of_schema(case):
    hint, value = case
    codec, other = record(hint), record(hint, name="other")
    data = codec.encode((value,))
    assert exact(codec.decode(data, NO_SCHEMAS)) == exact((value,))
    assert exact(other.decode(data, Published(codec))) == exact((value,))
    assert other.losses(codec.schema) == []
    assert decode_to_json(data, Published(codec)) == codec.to_json((value,))


@seeded(50)
@given(hints_and_values(unions=False))
def test_any_value_survives_json(case):
    hint, value = case
    codec = ValueCodec(hint, "value")
    text = json.dumps(codec.to_json(value), allow_nan=False).encode()
    assert exact(codec.from_json(parse_json(text))) == exact(value)
    if "Credit" not in repr(value) and "Debit" not in repr(value):  # Only a hint calls for "$type".
        assert exact(codec.from_json(parse_json(dump_json(value)))) == exact(value)


@seeded(50)
@given(hints_and_values(unions=False))
def test_fastavro_reads_our_bytes_and_we_read_its_bytes(case):
    hint, value = case
    codec = record(hint)
    body = io.BytesIO(codec.encode((value,))[10:])
    theirs = fastavro.schemaless_reader(body, codec.schema.definition, return_record_name=True)
    assert body.read() == b""
    written = io.BytesIO()
    fastavro.schemaless_writer(written, codec.schema.definition, theirs)
    assert written.getvalue() == body.getvalue()
    assert exact(codec.decode(codec.schema.prefix + written.getvalue(), NO_SCHEMAS)) == exact((value,))


@pytest.mark.parametrize(
    ("value", "seen"),
    [
        *[(v, v) for v in (None, True, -(2**63), 2**63 - 1, -65, 8192, 1.5, "é" * 99, b"\0", UUID(int=7))],
        (date(1, 1, 1), date(1, 1, 1)),
        (datetime.fromisoformat("1969-07-20T22:17:40.000001+02:00"),) * 2,
        (Decimal("1.50"), "1.50"),
        (timedelta(seconds=-1), -1_000_000),
        (Odd.TEXT, "TEXT"),
        ([1], [1]),
        ({"a": 1}, {"a": 1}),
    ],
)
def test_fastavro_sees_the_same_value_in_a_union_of_everything(value, seen):
    scalars = bool | int | float | str | bytes | UUID | date | datetime | Decimal | timedelta | None
    codec = record(scalars | Odd | list[int] | set[int] | dict[str, int])
    found = fastavro.schemaless_reader(io.BytesIO(codec.encode((value,))[10:]), codec.schema.definition)
    assert found["value"] in (seen, {"value": seen})


def test_every_size_of_int_matches_fastavro():
    codec = ValueCodec(int, "n")
    edges = {sign * 2**bits + step for bits in range(64) for sign in (1, -1) for step in (-1, 0, 1)}
    for number in (n for n in edges | set(range(-8300, 8300, 7)) if -(2**63) <= n < 2**63):
        written = io.BytesIO()
        fastavro.schemaless_writer(written, "long", number)
        assert codec.encode(number) == written.getvalue()
        assert codec.decode(written.getvalue()) == number


def mutated(data, rng):
    at = rng.randrange(len(data) + 1)
    insert = rng.choice([b"", b"\0", b"\x01", b"\xff" * 9 + b"\x01", b"\xfe\xff\xff\x7f", rng.randbytes(2)])
    return data[:at] + insert + data[at + rng.choice([0, 1, len(insert), len(data)]) :]


@seeded(30)
@given(hints_and_values(), st.binary(max_size=30))
def test_damaged_bytes_are_invalid_data_or_a_value_that_encodes_again(case, noise):
    hint, value = case
    codec, other = record(hint), record(hint, name="other")
    schemas, body, rng = Published(codec), codec.encode((value,))[10:], random.Random(noise)
    for data in (codec.schema.prefix + each for each in [noise, *(mutated(body, rng) for _ in range(30))]):
        own, evolved = outcome(codec.decode, data, schemas), outcome(other.decode, data, schemas)
        assert (own is InvalidData) == (evolved is InvalidData)
        if own is not InvalidData:
            values = codec.decode(data, schemas)
            assert exact(codec.decode(codec.encode(values), schemas)) == own == evolved


def outcome(decode, data, schemas=NO_SCHEMAS):
    try:
        return exact(decode(data, schemas))
    except InvalidData:
        return InvalidData
    except InvalidValue:
        return InvalidValue


HINTS = [
    int,
    float,
    str,
    bool,
    int | None,
    float | None,
    int | str,
    int | float,
    Decimal,
    Json,
    list[int],
    Tree,
]
LITERALS = r"""0 -0 5 -0.0 1.0 1.10 1e2 1e999 1e-999 9007199254740993 9223372036854775807 9223372036854775808
    -9223372036854775809 100000000000000000000000 true null "" "5" "NaN" "\ud800" "\udc00" "\ud83d\ude00" "é"
    [] [1] [1.0] {} {"label":"a"} {"children":[{}]} 01 NaN""".split()  # noqa: SIM905


@pytest.mark.parametrize("hint", HINTS, ids=str)
def test_fast_json_path_agrees_with_the_exact_one(hint):
    about = {"type": "A", "kind": "operation", "name": "f"}
    fields = [Field("a", hint, was=("old",)), Field("b", float, 1), Field("c", list[int], [1])]
    decoder = MessageDecoder({"f": (RecordCodec("f", fields, about, "A.f"), "target")}, "A")
    forms = ['{"op":"f","args":{"a":%s}}', '{"args":{"b":2,"old":%s},"op":"f"}', '{"args":{"a":%s}}']
    forms += ['{"op":"f","args":{"a":1,"a":%s,"c":[]}}', '{"op":"f","args":%s}', '{"op":"f","op":%s}']
    messages = [(form % literal).encode() for form in forms for literal in LITERALS]
    rng = random.Random(1)
    messages += [mutated(message, rng) for message in messages]
    results = [outcome(decoder.decode, message) for message in messages]
    assert results == [outcome(decoder.decode_exactly, message) for message in messages]
    assert any(result not in (InvalidData, InvalidValue) for result in results)
