"""A record that gained fields is still written, for an earlier format, exactly as that format's code did."""

from dataclasses import make_dataclass
from enum import Enum

import pytest

from streamshard.codec import ClassCodec
from streamshard.errors import InvalidValue
from streamshard.wire.formats import engine_codec, members_since, since, since_factory

OldKind = Enum("Kind", {"A": "A", "C": "C"})
OldPart = make_dataclass("Part", [("kind", OldKind)])
OldWhole = make_dataclass("Whole", [("parts", list[OldPart]), ("last", OldPart | None)])
OLD = ClassCodec(OldWhole, {"kind": "engine", "name": "Whole"})

Kind = members_since(2, "B")(Enum("Kind", {"A": "A", "B": "B", "C": "C"}))
Part = make_dataclass("Part", [("kind", Kind), ("tags", list[str], since_factory(2, list))], slots=True)
Whole = make_dataclass("Whole", [("parts", list[Part]), ("n", int, since(2, 7)), ("last", Part | None, None)])
NEW = engine_codec(Whole)
VALUE = Whole([Part(Kind.C, ["x"]), Part(Kind.A)], 1, Part(Kind.C, ["y"]))


def test_format_1_has_the_bytes_and_the_schema_of_the_earlier_class():
    old = OldWhole([OldPart(OldKind.C), OldPart(OldKind.A)], OldPart(OldKind.C))
    assert NEW.encode(VALUE, 1) == OLD.encode(old)
    assert NEW.schemas[1].text == OLD.schema.text


def test_later_fields_read_as_defaults_that_nothing_shares():
    read = NEW.decode(NEW.encode(VALUE, 1))
    assert read == Whole([Part(Kind.C), Part(Kind.A)], 7, Part(Kind.C))
    assert read.parts[0].tags is not read.parts[1].tags


def test_format_2_keeps_everything():
    assert NEW.decode(NEW.encode(VALUE, 2)) == VALUE
    assert NEW.encode(VALUE, 2).startswith(NEW.prefixes[1])


def test_a_later_member_or_record_cannot_be_written_in_format_1():
    with pytest.raises(InvalidValue, match="member of Kind"):
        NEW.encode(Whole([Part(Kind.B)]), 1)
    with pytest.raises(RuntimeError, match="Format 1 has no Part"):
        engine_codec(Part, since=2).encode(Part(Kind.A), 1)
