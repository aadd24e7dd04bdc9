"""Tables of a SQL database that an app keeps up to date."""

import os
from dataclasses import dataclass, field
from typing import ClassVar

from streamshard.codec import Field
from streamshard.codec.types.hints import shape_of
from streamshard.codec.types.shapes import Shape
from streamshard.errors import ConfigurationError, DeclarationError
from streamshard.model.entity_type import EntityType
from streamshard.wire.windows import bare_key

KEY = "key"
"""A mirror's column for the entity's key."""

_NAME_BYTES = 63
"""PostgreSQL would cut a longer name short."""


@dataclass(frozen=True)
class Secret:
    """A value that a region reads from this environment variable as it starts. Clients do not need it."""

    name: str

    def read(self) -> str:
        if not (value := os.environ.get(self.name, "").strip()):
            raise ConfigurationError(
                f"The environment variable {self.name} is not set, and a Secret names it."
            )
        return value


@dataclass(frozen=True, eq=False)
class SqlTable:
    kind: ClassVar[str]

    to: str | Secret = field(repr=False)
    name: str
    schema: str | None
    topic: str
    key: tuple[str, ...]
    """The columns that identify a row. With none, rows are appended."""

    def __post_init__(self) -> None:
        for name in (self.name, *([] if self.schema is None else [self.schema])):
            _check_name(name, f"The {self.kind} of {self.topic}")
        if self.name.lower().startswith("streamshard_"):
            raise DeclarationError(
                f"{self}: names that start with streamshard_ are reserved. Choose another."
            )
        if not isinstance(self.to, str | Secret):
            raise DeclarationError(f"{self}: `to` takes a URL or a Secret, not a {type(self.to).__name__}.")

    def __str__(self) -> str:
        return f"The {self.kind} into {self.label}"

    @property
    def label(self) -> str:
        return self.name if self.schema is None else f"{self.schema}.{self.name}"

    def url(self) -> str:
        return self.to.read() if isinstance(self.to, Secret) else self.to

    def fields(self) -> list[tuple[Field, Shape]]:
        """One for each column."""
        raise NotImplementedError

    def role_among(self, roles: list[str]) -> str:
        raise NotImplementedError

    def shard_key(self, key: str) -> str:
        """What decides the shard of a mirror's row."""
        return key

    def check_beside(self, other: "SqlTable") -> None:
        """Sinks of different topics may share a table."""
        is_shared = (self.to, self.label) == (other.to, other.label)
        if is_shared and (self.topic == other.topic or "mirror" in (self.kind, other.kind)):
            raise DeclarationError(f"{self}: the {other.kind} of {other.topic} has that table. Name another.")

    def check(self, roles: list[str]) -> None:
        if (role := self.role_among(roles)) not in roles:
            raise DeclarationError(f"{self}: no entity type, workflow or source has the role {role!r}.")
        seen: dict[str, str] = {}
        for each, _ in self.fields():
            _check_name(each.name, str(self))
            if (other := seen.get(each.name.lower())) is not None:
                raise DeclarationError(
                    f"{self}: the column {other} and the field {each.name} would have one name. "
                    "Rename the field, with was=."
                )
            seen[each.name.lower()] = each.name
        shapes = {each.name: shape for each, shape in self.fields()}
        for name in self.key:
            if name not in shapes:
                raise DeclarationError(f"{self}: the key {name!r} is none of the fields {', '.join(shapes)}.")
            if not shapes[name].is_atom or self.key.count(name) > 1:
                raise DeclarationError(f"{self}: {name} is nested, or named twice. A key takes plain fields.")


@dataclass(frozen=True, eq=False)
class Mirror(SqlTable):
    kind = "mirror"

    entity: EntityType

    def role_among(self, roles: list[str]) -> str:
        return self.entity.role

    def shard_key(self, key: str) -> str:
        return key if self.entity.window is None else bare_key(key.encode()).decode()

    def fields(self) -> list[tuple[Field, Shape]]:
        state = self.entity.state
        plain = [pair for pair in state.shape.named_parts() if pair[0].name not in state.collections]
        return [(Field(KEY, str), Shape("str")), *plain]


@dataclass(frozen=True, eq=False)
class Sink(SqlTable):
    kind = "sink"

    row_type: type
    role: str | None

    def role_among(self, roles: list[str]) -> str:
        return self.role or roles[0]

    def fields(self) -> list[tuple[Field, Shape]]:
        shape = shape_of(self.row_type, str(self))
        if shape.kind != "record" or not shape.fields:
            raise DeclarationError(
                f"{self}: {shape.label} has no fields for columns. Use a dataclass or a pydantic model."
            )
        return list(shape.named_parts())


def _check_name(name: object, where: str) -> None:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name.encode()) <= _NAME_BYTES:
        raise DeclarationError(
            f"{where}: {name!r} cannot be a name in SQL. Use printable text of 1 to {_NAME_BYTES} bytes."
        )
