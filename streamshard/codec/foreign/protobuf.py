"""Protobuf messages. The user's generated class does the parsing; this checks that it is the right class.

Protobuf's bytes do not say what they are, and one message parses as another with wrong values. In the
registry's framing, message indexes give the position of the writer's message within its schema.
"""

import base64
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NoReturn, TypeAlias, get_args

from streamshard.codec.avro.binary import read_long, read_size
from streamshard.codec.types.faults import MAX_DEPTH, Fault
from streamshard.errors import ConfigurationError, InvalidData, InvalidValue

Names: TypeAlias = dict[tuple[int, ...], str]
"""The messages of a schema, such as `Order.Line`, by their indexes."""

_TOKENS = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|\bmessage\s+(\w+)\s*(\{)|([{}])""",
    re.DOTALL,
)


def is_message_type(hint: Any) -> bool:
    """Whether it is a generated class, or a union of them."""
    library = sys.modules.get("google.protobuf.message")
    classes = get_args(hint) or (hint,)
    return library is not None and all(
        isinstance(c, type) and issubclass(c, library.Message) for c in classes
    )


def refuse_as_json(data: bytes) -> NoReturn:
    raise InvalidValue("record.json cannot read into a Protobuf message's class. Use record.protobuf.")


def read(body: bytes, into: Any, is_framed: bool, written: Names | None) -> Any:
    """With no names from a registry, the writer is taken to have the same .proto file as the class."""
    classes, own = _declared(into)
    if is_framed:
        indexes, body = _split_indexes(body)
        name = (own if written is None else written).get(indexes, f"number {list(indexes)} of its schema")
        if name not in classes:
            raise InvalidData(
                f"The record holds the Protobuf message {name}, not {' or '.join(classes)}. "
                "To read a topic of several messages, give a union of their classes."
            )
    elif len(classes) == 1:
        [name] = classes
    else:
        raise InvalidData(f"The record names no schema, so it could be {' or '.join(classes)}.")
    try:
        return classes[name].FromString(body)
    except sys.modules["google.protobuf.message"].DecodeError as error:
        raise InvalidData(f"The record is not a valid Protobuf {name}: {error}") from None


@lru_cache(maxsize=256)
def _declared(into: Any) -> tuple[dict[str, Any], Names]:
    if not is_message_type(into):
        raise InvalidValue(f"record.protobuf takes a class that protoc generated, not {into!r}.")
    classes = {
        cls.DESCRIPTOR.full_name.removeprefix(f"{cls.DESCRIPTOR.file.package}."): cls
        for cls in get_args(into) or (into,)
    }
    files = {cls.DESCRIPTOR.file.serialized_pb for cls in classes.values()}
    if len(classes) < len(get_args(into)):
        raise InvalidValue(f"Two Protobuf messages in {into!r} have the same name.")
    return classes, _names_in_file(files.pop()) if len(files) == 1 else {}


def _split_indexes(body: bytes) -> tuple[tuple[int, ...], bytes]:
    try:
        count, at = read_size(body, 0)
        if count > MAX_DEPTH:
            raise IndexError
        indexes = []
        for _ in range(count):
            index, at = read_long(body, at)
            indexes.append(index)
    except (Fault, IndexError):
        raise InvalidData("The record lacks Protobuf's message indexes. Is it in another format?") from None
    return tuple(indexes) or (0,), body[at:]


def names_in_schema(text: str, where: str) -> Names:
    """A registry gives the text of a .proto file, or its descriptor in base64."""
    if "{" in text:
        return dict(_names_in_text(text))
    try:
        return _names_in_file(base64.b64decode(text))
    except ConfigurationError:
        raise
    except Exception:
        raise InvalidData(f"{where} is not a valid Protobuf schema.") from None


def _names_in_text(text: str) -> Iterator[tuple[tuple[int, ...], str]]:
    # For each open brace: the indexes and name of its message, and how many messages it has declared.
    scopes: list[tuple[tuple[int, ...], str, list[str]]] = [((), "", [])]
    for name, opens, brace in _TOKENS.findall(text):
        indexes, outer, declared = scopes[-1]
        if opens and len(indexes) < MAX_DEPTH:
            scopes.append(((*indexes, len(declared)), f"{outer}{name}.", []))
            declared.append(name)
            yield scopes[-1][0], outer + name
        elif opens or brace == "{":
            scopes.append(scopes[-1])
        elif brace and len(scopes) > 1:
            scopes.pop()


def _names_in_file(descriptor: bytes) -> Names:
    try:
        from google.protobuf.descriptor_pb2 import FileDescriptorProto  # type: ignore[import-untyped]
    except ImportError:
        raise ConfigurationError("Protobuf needs an extra: pip install 'streamshard[protobuf]'") from None

    def walk(messages: Any, indexes: tuple[int, ...], outer: str) -> Iterator[tuple[tuple[int, ...], str]]:
        for index, message in enumerate(messages):
            yield (*indexes, index), outer + message.name
            yield from walk(message.nested_type, (*indexes, index), f"{outer}{message.name}.")

    return dict(walk(FileDescriptorProto.FromString(descriptor).message_type, (), ""))
