"""Collections in stored state, read by the writer's schema alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from streamshard.codec import Field, Schema, Schemas
from streamshard.codec.avro.schema import writer_of
from streamshard.codec.avro.trees import collections_of, read_tree
from streamshard.codec.types.shapes import Shape
from streamshard.wire.items import CollectionHeader, Segment


@dataclass
class StoredCollection:
    """It also stands for the field in `migrate`, which may leave it, move it, replace it or remove it."""

    name: str
    kind: str
    item_shape: Shape
    header: CollectionHeader[list[Any]]
    """Its inline items are trees of `item_shape`."""

    def __len__(self) -> int:
        return self.header.length

    def __iter__(self) -> Iterator[Any]:
        raise TypeError(
            f"the items of {self.name} are converted one by one. Leave the {self.kind} as it is, "
            f"and declare `{self.name} = field(migrate=...)`"
        )

    def __repr__(self) -> str:
        return f"<stored {self.kind} {self.name}>"

    @property
    def label(self) -> str:
        key, value = (part.label for part in self.item_shape.parts)
        return f"Map[{key}, {value}]" if self.kind == "Map" else f"Log[{value}]"


def collections_in(writer: Schema, tree: Any = None) -> dict[str, StoredCollection]:
    """Without a tree, each is empty."""
    found, kinds = {}, collections_of(writer)
    for index, (field, part) in enumerate(writer.shape.named_parts()):
        if field.name in kinds:
            length, next_number, low, segments, inline = (0, 0, b"", [], []) if tree is None else tree[index]
            header: CollectionHeader[list[Any]] = CollectionHeader(
                length, next_number, low, [Segment(*each) for each in segments], inline
            )
            found[field.name] = of_container(field.name, part.parts[-1], header)
    return found


def of_container(name: str, shape: Shape, header: CollectionHeader[list[Any]]) -> StoredCollection:
    """`header.inline` is the tree of a list or a dict."""
    is_map = shape.kind == "dict"
    parts = shape.parts if is_map else [Shape("int"), shape.parts[0]]
    if not is_map:
        header.inline = [list(pair) for pair in enumerate(header.inline)]
    item_shape = Shape("record", parts, "Item", fields=[Field("key", None), Field("value", None)])
    return StoredCollection(name, "Map" if is_map else "Log", item_shape, header)


def segment_numbers(data: bytes, schemas: Schemas) -> set[int]:
    writer = writer_of(data, schemas, "state")
    if not collections_of(writer):
        return set()
    stored = collections_in(writer, read_tree(writer.shape, data, writer.shape.title)).values()
    return {segment.number for each in stored for segment in each.header.segments} - {0}
