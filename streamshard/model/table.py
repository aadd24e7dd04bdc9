"""Another program's compacted topic, of which every region keeps a copy."""

import hashlib
from collections.abc import Callable
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Generic, TypeVar, cast, get_args

from streamshard.codec import Field, RecordCodec, ValueCodec
from streamshard.codec.foreign import protobuf
from streamshard.codec.foreign.json_reader import JSON_READERS
from streamshard.errors import BrokenRule, InvalidValue, StreamshardError
from streamshard.model.resource import OPEN_RESOURCES

T = TypeVar("T")

IN_WORKFLOW = ContextVar("in_workflow", default=False)


class Table(Generic[T]):
    def __init__(self, topic: str, value_type: Any) -> None:
        self.topic = topic
        self.value_type = value_type

    def __repr__(self) -> str:
        return f"<Table {self.topic}>"

    def get(self, key: str | bytes) -> T | None:
        """The latest value, as an object of your own, or None if the key has none."""
        if not isinstance(key, str | bytes):
            raise InvalidValue(f"A key of the table {self.topic} is text or bytes, not {type(key).__name__}.")
        if IN_WORKFLOW.get():
            raise BrokenRule(
                f"A workflow must do the same when it is replayed, and the table {self.topic} changes. "
                "Read it in a step."
            )
        look_up: Any = cast(Any, OPEN_RESOURCES.get() or {}).get(self)
        if look_up is None:
            raise StreamshardError(
                f"The table {self.topic} is not open here. It is open in sources, operations and steps."
            )
        data = look_up(key.encode(errors="surrogatepass") if isinstance(key, str) else key)
        return None if data is None else cast(T, self.form.decode(data))

    @cached_property
    def form(self) -> "StoredForm":
        return StoredForm(self.value_type, f"The table {self.topic}")


class StoredForm:
    """Values are checked once, as they arrive, and kept in a form that needs no registry to read."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]

    def __init__(self, value_type: Any, where: str) -> None:
        if protobuf.is_message_type(value_type):
            classes = get_args(value_type) or (value_type,)
            self.encode = lambda value: bytes([classes.index(type(value))]) + value.SerializeToString()
            self.decode = lambda data: classes[data[0]].FromString(data[1:])
            described = " ".join(each.DESCRIPTOR.full_name for each in classes)
        else:
            JSON_READERS[value_type]
            codec = ValueCodec(value_type, where)
            self.encode, self.decode = codec.encode, codec.decode
            described = RecordCodec("Row", [Field("value", value_type)], {}, where).schema.text
        self.version = hashlib.sha256(described.encode()).hexdigest()
        """A copy of another version must be loaded again."""
