"""An app's topics and types as its catalog gives them, for a command that does not have its code."""

from collections.abc import Callable
from typing import TypeAlias

from streamshard.catalog import Catalog
from streamshard.wire.records import Partition

OnProgress: TypeAlias = Callable[[str, int, int | None], None]
"""Hears what is being done, how many records of it are, and of how many if that is known."""


def no_progress(doing: str, done: int, total: int | None) -> None:
    pass


class StoredApp:
    def __init__(self, catalog: Catalog) -> None:
        topics, placements = catalog.topics, sorted(catalog.placements.items())
        self.topics = topics
        self.shards = catalog.shards
        self.engines = {topics.engine(role): role for role in catalog.roles}
        """The role of each."""
        self.changelogs = {topics.changelog(name): each for name, each in placements if each.kind == "entity"}
        self.inboxes = {topics.inbox(name): each for name, each in placements}
        self.sources = {topic: each.role for topic, each in sorted(catalog.source_placements.items())}
        """The role of each."""

    @property
    def compacted(self) -> list[str]:
        return [*self.engines, *self.changelogs]

    @property
    def inputs(self) -> list[str]:
        """Its own."""
        return [*self.inboxes, *([self.topics.redriven] if self.sources else [])]

    def partitions(self, topics: list[str]) -> list[Partition]:
        return [(topic, shard) for topic in topics for shard in range(self.shards)]
