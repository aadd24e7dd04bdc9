"""Protobuf and JSON Schema in the registry's framing, against confluent-kafka's own serialisers."""

import json

import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from streamshard import InvalidData, InvalidValue
from streamshard.kafka.registry import open_registry
from streamshard.settings import Settings
from tests.sources.test_registry import LINE, THEIR_LINE, Line, answered, fetched, serialise

NO_REGISTRY = open_registry(Settings())


def generated():
    """What protoc would make of two files, of which one imports the other."""
    pool = descriptor_pool.DescriptorPool()
    money = descriptor_pb2.FileDescriptorProto(name="money.proto", package="shop", syntax="proto3")
    money.message_type.add(name="Money").field.add(name="cents", number=1, type="TYPE_INT64")
    events = descriptor_pb2.FileDescriptorProto(name="events.proto", package="shop", syntax="proto3")
    events.dependency.append("money.proto")
    paid, refunded = (events.message_type.add(name=name) for name in ("Paid", "Refunded"))
    for message in (paid, refunded, refunded.nested_type.add(name="Part")):
        message.field.add(name="amount", number=1, type="TYPE_MESSAGE", type_name=".shop.Money")
    pool.Add(money)
    pool.Add(events)
    names = ("Paid", "Refunded", "Refunded.Part")
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}")) for name in names]


Paid, Refunded, Part = generated()


def written(serializer, value, in_header, *arguments):
    settings = {"schema.id.serializer": header_schema_id_serializer} if in_header else {}
    context = SerializationContext("orders", MessageField.VALUE, [])
    return serializer(*arguments, conf=settings)(value, context), context.headers


@pytest.mark.parametrize("in_header", [False, True])
@pytest.mark.parametrize("cls", [Paid, Refunded, Part])
def test_protobuf_is_read_as_the_message_that_its_indexes_name(server, registry, theirs, cls, in_header):
    message = cls(amount={"cents": 250})
    data, headers = written(ProtobufSerializer, message, in_header, cls, theirs)
    assert (bool(headers), server.schemas[-1]["references"][0]["name"]) == (in_header, "money.proto")
    other = Refunded if cls is Paid else Paid
    for record in (fetched(registry, data, headers), fetched(NO_REGISTRY, data, headers)):
        assert answered(lambda record=record: record.protobuf(cls)) == message
        assert record.parse(Paid | Refunded | Part) == message
        with pytest.raises(
            InvalidData, match=f"holds the Protobuf message .*{cls.__name__}, not {other.__name__}"
        ):
            record.protobuf(other)


def test_the_writers_schema_and_not_our_copy_says_what_an_index_means(server, registry):
    text = """syntax = "proto3"; // message Wrong {
        enum Kind { NONE = 0; } /* } */ option note = "message Wrong {";
        message Refunded { oneof either { string message = 2; } message Other {} message Part {} }
        message Paid { Money amount = 1; }"""
    server.add("orders-value", {"schema": text, "schemaType": "PROTOBUF"})
    for indexes, cls in [(b"\0", Refunded), (b"\2\2", Paid), (b"\4\0\2", Part)]:
        record = fetched(registry, b"\0\0\0\0\1" + indexes)
        assert type(answered(lambda record=record: record.protobuf(Paid | Refunded | Part))) is cls


def test_protobuf_needs_no_framing_and_a_message_may_be_empty():
    message = Refunded(amount={"cents": 1})
    assert fetched(NO_REGISTRY, message.SerializeToString()).parse(Refunded) == message
    assert fetched(NO_REGISTRY, b"").protobuf(Paid) == Paid()


@pytest.mark.parametrize(
    ("data", "into", "error", "cause"),
    [
        (None, Paid, InvalidData, "no value"),
        (b"\0\0\0\0\1", Paid, InvalidData, "lacks Protobuf's message indexes"),
        (b"\0\0\0\0\1\xfe\xff\xff\x7f", Paid, InvalidData, "lacks Protobuf's message indexes"),
        (b"\0\0\0\0\1\2\x12", Paid, InvalidData, r"number \[9\]"),
        (b"\x0a\x7f", Paid, InvalidData, "not a valid Protobuf Paid"),
        (b"", Paid | Refunded, InvalidData, "could be Paid or Refunded"),
        (b"", Line, InvalidValue, "a class that protoc generated"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_protobuf_that_cannot_be_read_is_refused_with_its_cause(data, into, error, cause):
    with pytest.raises(error, match=cause):
        fetched(NO_REGISTRY, data).protobuf(into)


@pytest.mark.parametrize("in_header", [False, True])
def test_json_schema_with_a_reference_is_read_with_or_without_a_registry(registry, theirs, in_header):
    theirs.register_schema("count", Schema('{"type": "integer"}', "JSON"))
    text = json.dumps({"title": "Line", "type": "object", "properties": {"count": {"$ref": "count.json"}}})
    schema = Schema(text, "JSON", [SchemaReference("count.json", "count", 1)])
    data, headers = written(JSONSerializer, THEIR_LINE, in_header, schema, theirs)
    assert bool(headers) == in_header
    for record in (fetched(registry, data, headers), fetched(NO_REGISTRY, data, headers)):
        assert answered(lambda record=record: record.parse(Line)) == record.json(Line) == Line("a", 2)
        assert record.json() == THEIR_LINE


@pytest.mark.parametrize("in_header", [False, True])
def test_a_declared_type_is_read_from_avro_and_from_plain_json(registry, theirs, in_header):
    data, headers = serialise(theirs, LINE, THEIR_LINE, in_header)
    assert answered(lambda: fetched(registry, data, headers).parse(Line)) == Line("a", 2)
    assert fetched(registry, b'{"sku": "a"}').parse(Line) == Line("a")


def test_an_id_is_looked_up_in_the_context_of_its_topics_subject(server, registry):
    for topic, kind in (("eu", "string"), ("us", "bytes")):
        server.contexts[f"{topic}-value"] = {"schema": json.dumps(kind)}
    assert answered(lambda: fetched(registry, b"\0\0\0\0\1\2a", topic="eu").avro(str)) == "a"
    assert answered(lambda: fetched(registry, b"\0\0\0\0\1\2a", topic="us").avro(bytes)) == b"\2a"


def test_a_record_shows_every_value_of_a_header():
    record = fetched(NO_REGISTRY, b"", [("tag", b"fragile"), ("tag", b"urgent")])
    assert record.all_headers == [("tag", b"fragile"), ("tag", b"urgent")]
    assert record.headers == {"tag": b"urgent"}
