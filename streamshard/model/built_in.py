"""What the entity types that streamshard itself adds to an app have in common."""

from typing import Any, Protocol, cast

from streamshard.model.context import EntityContext
from streamshard.model.entity import Entity


class Declarations(Protocol):
    shards: int
    schedules: dict[str, Any]


class BuiltInContext(EntityContext, Protocol):
    @property
    def app(self) -> Declarations:
        """As the code of this region declares it."""

    @property
    def shard(self) -> int: ...

    @property
    def wall_ms(self) -> int:
        """The region's clock, on which timers fall due."""

    def require_format(self, what: str) -> None:
        """Raises `TryLater` while a region of the first release may be alive."""

    def tell(self, type_name: str, key: str, value: bytes) -> None:
        """Writes to the topic of an entity or a workflow."""


def context_of(entity: Entity) -> BuiltInContext:
    return cast(BuiltInContext, entity.ctx)
