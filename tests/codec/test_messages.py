import pytest

from streamshard.codec import (
    NO_SCHEMAS,
    Field,
    MessageDecoder,
    RecordCodec,
    UnknownArgument,
    UnknownOperation,
)
from streamshard.errors import InvalidData, InvalidValue, NeedsNewerCode, Unavailable
from tests.codec.strategies import Published


def operation(name, *fields, type="Account", kind="operation"):
    return RecordCodec(name, fields, {"type": type, "kind": kind, "name": name}, f"{type}.{name}")


AMOUNT = Field("amount", int, was=("sum",))
DEPOSIT = operation("deposit", AMOUNT, Field("tags", list[str], []))
OPERATIONS = {"deposit": (DEPOSIT, "D"), "credit": (DEPOSIT, "D"), "close": (operation("close"), "C")}
decode = MessageDecoder(OPERATIONS, "Account").decode


@pytest.mark.parametrize(
    ("message", "decoded"),
    [
        (b'{"op":"deposit","args":{"amount":5}}', ("D", (5, []))),
        (b' {"args":{"sum":5,"tags":["a"]},"op":"credit"}', ("D", (5, ["a"]))),
        (b'{"op":"close"}', ("C", ())),
        (DEPOSIT.encode((5, ["a"])), ("D", (5, ["a"]))),
    ],
)
def test_message_gives_its_operation_and_arguments(message, decoded):
    assert decode(message, NO_SCHEMAS) == decoded


def test_mutable_default_is_not_shared_between_messages():
    decode(b'{"op":"deposit","args":{"amount":5}}', NO_SCHEMAS)[1][1].append("changed")
    assert decode(b'{"op":"deposit","args":{"amount":5}}', NO_SCHEMAS)[1][1] == []


@pytest.mark.parametrize(
    ("message", "error", "cause"),
    [
        (None, InvalidData, "empty"),
        (b"", InvalidData, "empty"),
        (b'{"op":"dep', InvalidData, "Not valid JSON"),
        (b"[]", InvalidData, "expected a message such as"),
        (b'{"op":"close","id":1}', InvalidData, "unknown key 'id'"),
        (b'{"op":"close","args":[]}', InvalidData, "must be an object"),
        (b'{"op":"deposit","args":{"tags":' + b"[" * 9999, InvalidData, "levels deep"),
        (b'{"op":"deposit"}', InvalidValue, "Account.deposit.amount: missing"),
        (b'{"op":"deposit","args":{"amount":1.90}}', InvalidValue, "amount: expected int, got float 1.9"),
        (b'{"op":"deposit","args":{"amount":1,"sum":2}}', InvalidValue, "given twice"),
        (b"\xc3\x01abc", InvalidData, "C3 01 and a fingerprint"),
        (b"\xc3\x0112345678", InvalidData, "unknown schema fingerprint 3132"),
        (DEPOSIT.encode((5, []))[:-1], InvalidData, "truncated"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_message_names_its_cause(message, error, cause):
    with pytest.raises(error, match=cause):
        decode(message, NO_SCHEMAS)


def test_unknown_names_are_reported_with_the_known_ones():
    with pytest.raises(UnknownOperation, match="close, credit, deposit") as caught:
        decode(b'{"op":"$read","args":{"a":1}}', NO_SCHEMAS)
    assert (caught.value.name, caught.value.arguments) == ("$read", {"a": 1})
    with pytest.raises(UnknownArgument, match="amount, tags") as caught:
        decode(b'{"op":"credit","args":{"amont":1}}', NO_SCHEMAS)
    assert (caught.value.operation, caught.value.name) == ("deposit", "amont")


def test_former_names_serve_stored_messages():
    old = operation("credit", Field("sum", int))
    assert decode(old.encode((5,)), Published(old, DEPOSIT)) == ("D", (5, []))


def test_new_argument_or_operation_is_not_stripped():
    new, added = operation("deposit", AMOUNT, Field("memo", str, "")), operation("freeze")
    with pytest.raises(NeedsNewerCode, match="memo"):
        decode(new.encode((5, "rent")), Published(DEPOSIT, new))
    with pytest.raises(InvalidData, match="memo"):
        decode(new.encode((5, "rent")), Published(new, DEPOSIT))
    with pytest.raises(UnknownOperation) as caught:
        decode(added.encode(()), Published(added))
    assert (caught.value.name, caught.value.arguments, caught.value.writer) == ("freeze", None, added.schema)


@pytest.mark.parametrize("about", [{"type": "Card"}, {"kind": "result"}])
def test_avro_meant_for_something_else_is_refused(about):
    other = operation("deposit", AMOUNT, **about)
    with pytest.raises(InvalidData, match="not one of its operations"):
        decode(other.encode((5,)), Published(other))


def test_failure_to_look_up_a_schema_is_not_blamed_on_the_message():
    class Away:
        def get(self, fingerprint):
            raise Unavailable("away")

    with pytest.raises(Unavailable):
        decode(b"\xc3\x0112345678", Away())


def test_only_a_new_required_argument_is_a_loss():
    assert DEPOSIT.losses(operation("deposit", AMOUNT).schema) == []
    [loss] = DEPOSIT.losses(operation("deposit").schema)
    assert "amount is new and required" in loss
