import enum
from dataclasses import dataclass, field, make_dataclass
from decimal import Decimal
from typing import Literal

import pytest

from streamshard.codec import ClassCodec, Field, StateCodec
from streamshard.errors import InvalidData, NeedsNewerCode
from tests.codec.strategies import Credit, Debit, Published, exact

Two = enum.Enum("Colour", ["RED", "BLUE"])
Three = enum.Enum("Colour", ["GREEN", "RED", "BLUE"])
Size = enum.Enum("Size", {"SMALL": "s"})
Rights = enum.Flag("Rights", ["READ", "WRITE"])
Swapped = enum.Flag("Rights", ["WRITE", "READ"])
OldLine = make_dataclass("Line", [("price", int), ("note", str)])


@dataclass
class Line:
    cents: int = field(metadata={"was": "price"})
    tags: list[str] = field(default_factory=list)


def release(*fields, **options):
    return StateCodec(type("Account", (), {}), "Account", fields, **options)


def read(reader, writer, *published):
    data = writer.dump(writer.new(None))
    entity = reader.load(data, None, Published(*(published or (writer, reader))))
    assert reader.dump(entity).startswith(reader.schema.prefix)
    return {field.name: getattr(entity, field.name) for field in reader.fields}


def test_added_field_takes_its_default():
    old, new = release(Field("a", int, 1)), release(Field("b", list[int], [2]), Field("a", int, 0))
    assert read(new, old) == {"a": 1, "b": [2]}
    assert new.losses(old.schema) == []


def test_removed_field_must_be_declared():
    old, new = release(Field("a", int, 1)), release(Field("b", int, 0))
    [loss] = new.losses(old.schema)
    assert 'was="a"' in loss
    assert 'dropped=["a"]' in loss
    with pytest.raises(InvalidData, match=r"Account\.a"):
        read(new, old)
    renamed, dropped = release(Field("b", int, 0, was=("a",))), release(Field("b", int, 0), dropped=["a"])
    assert (read(renamed, old), read(dropped, old)) == ({"b": 1}, {"b": 0})
    assert renamed.losses(old.schema) == dropped.losses(old.schema) == []


def test_nested_fields_follow_the_same_rules():
    old = release(Field("lines", dict[str, OldLine | None], {"k": OldLine(5, "n")}))
    lines = Field("lines", dict[str, Line | None], {})
    [loss] = release(lines).losses(old.schema)
    assert 'dropped=["lines.note"]' in loss
    with pytest.raises(InvalidData, match=r"lines\.note"):
        read(release(lines), old)
    assert read(release(lines, dropped=["lines.note"]), old) == {"lines": {"k": Line(5)}}


def test_one_dropped_name_serves_every_level_of_a_recursive_record():
    @dataclass
    class Old:
        note: str
        next: "Old | None"

    @dataclass
    class New:
        next: "New | None"

    old = release(Field("head", Old, Old("a", Old("b", None))))
    new = release(Field("head", New, New(None)), dropped=["head.note"])
    assert read(new, old) == {"head": New(New(None))}
    assert new.losses(old.schema) == []


@pytest.mark.parametrize(
    ("old_hint", "stored", "new_hint", "loaded"),
    [
        (int, 1, float, 1.0),
        (int, 1, Decimal, Decimal(1)),
        (int, 1, int | str | None, 1),
        (list[int], [1], tuple[int | None, ...], (1,)),
        (Two, Two.RED, Three, Three.RED),
        (Literal["a-b"], "a-b", Literal["a", "a-b"], "a-b"),
        (Literal["a-b", 1], "a-b", str | int, "a-b"),
        (Literal["s"], "s", Size, Size.SMALL),
        (Debit, Debit(1), Credit | Debit, Debit(1)),
    ],
)
def test_widened_type_needs_no_declaration(old_hint, stored, new_hint, loaded):
    old, new = release(Field("x", old_hint, stored)), release(Field("x", new_hint, loaded))
    assert exact(read(new, old)["x"]) == exact(loaded)
    assert new.losses(old.schema) == []


@pytest.mark.parametrize(
    ("wide", "stored", "narrow", "default"),
    [
        (float, 1.5, int, 0),
        (str, "1", Decimal, Decimal(0)),
        (int | None, None, int, 0),
        (list[int], [1, 1], set[int], set()),
        (Three, Three.GREEN, Two, Two.RED),
        (Rights, Rights.READ, Swapped, Swapped.READ),
        (Credit | Debit, Debit(1), Credit, Credit(0)),
        (Credit | Debit, Debit(1), Credit | Line, Credit(0)),
    ],
)
def test_value_that_cannot_be_kept_is_never_changed(wide, stored, narrow, default):
    writer, reader = release(Field("x", wide, stored)), release(Field("x", narrow, default))
    assert "migrate" in reader.losses(writer.schema)[0]
    with pytest.raises(InvalidData, match=r"Account\.x"):
        read(reader, writer, writer, reader)
    with pytest.raises(NeedsNewerCode, match=r"Account\.x"):
        read(reader, writer, reader, writer)


def test_int_that_no_float_holds_is_not_rounded():
    with pytest.raises(InvalidData, match="exactly"):
        read(release(Field("x", float, 0)), release(Field("x", int, 2**53 + 1)))


def test_old_code_reads_new_state_only_if_it_loses_nothing():
    colour = Field("x", Two, Two.RED)
    old, wider = release(colour), release(Field("x", Three, Three.BLUE))
    assert read(old, wider, old, wider) == {"x": Two.BLUE}
    for new in (release(colour, version=2), added := release(colour, Field("y", int, 0))):
        with pytest.raises(NeedsNewerCode):
            read(old, new, old, new)
    final = release(colour, dropped=["y"])
    assert read(final, added, final, added) == {"x": Two.RED}


def test_migrate_gets_plain_values_and_may_return_them():
    def migrate(old, version):
        assert (old, version) == ({"euros": Decimal("1.50"), "c": 2, "lines": [{"price": 5, "note": "n"}]}, 1)
        return {"cents": int(old["euros"] * 100), "c": old["c"], "lines": [*old["lines"], Line(6)]}

    lines = Field("lines", list[OldLine], [OldLine(5, "n")])
    old = release(Field("euros", Decimal, Decimal("1.50")), Field("c", Two, Two.BLUE), lines)
    fields = Field("cents", int, 0), Field("c", Two, Two.RED), Field("lines", list[Line], [])
    new = release(*fields, version=2, migrate=migrate, dropped=["lines.note"])
    assert read(new, old) == {"cents": 150, "c": Two.BLUE, "lines": [Line(5), Line(6)]}
    assert new.losses(old.schema) == []
    assert "version 2" in old.losses(new.schema)[0]


@pytest.mark.parametrize(
    ("migrate", "cause"),
    [
        (lambda old, version: old, "unknown name 'a'"),
        (lambda old, version: {"b": "1"}, "Account.b: expected int"),
        (lambda old, version: None, "got None"),
        (lambda old, version: old["z"], "raised KeyError"),
    ],
)
def test_failed_migration_is_never_replaced_by_defaults(migrate, cause):
    with pytest.raises(InvalidData, match=cause):
        read(release(Field("b", int, 0), version=2, migrate=migrate), release(Field("a", int, 1)))


def test_class_codec_reads_an_earlier_form_of_its_record():
    Earlier = make_dataclass("Line", [("price", int)], slots=True)
    old, new = ClassCodec(Earlier, {"kind": "engine"}), ClassCodec(Line, {"kind": "engine"})
    assert new.decode(old.encode(Earlier(5)), Published(old, new)) == Line(5)
    with pytest.raises(InvalidData, match="unknown schema fingerprint"):
        new.decode(old.encode(Earlier(5)))
    with pytest.raises(InvalidData, match="not an entity's state"):
        release(Field("price", int, 0)).load(old.encode(Earlier(5)), None, Published(old))
