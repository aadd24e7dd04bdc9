"""The names of an app's topics and groups."""

from dataclasses import dataclass

SCHEDULES = "_schedules"
LIMITS = "_limits"
BUILT_IN = (SCHEDULES, LIMITS)
"""Entity types that streamshard itself adds to an app."""

RESERVED = frozenset(
    {
        *BUILT_IN,
        "engine",
        "shards",
        "coordinator",
        "schemas",
        "replies",
        "dead-letters",
        "queries",
        "event-time",
        "redriven",
    }
)


@dataclass(frozen=True)
class Topics:
    app: str

    def inbox(self, type_name: str) -> str:
        return f"{self.app}.{type_name}"

    def changelog(self, type_name: str) -> str:
        return f"{self.app}.{type_name}.changelog"

    def engine(self, role: str) -> str:
        return f"{self.app}.engine.{role}" if role else f"{self.app}.engine"

    def group(self, role: str) -> str:
        return f"{self.app}.{role}" if role else self.app

    def transactional_id(self, region: str) -> str:
        return f"{self.app}.region.{region}"

    @property
    def shards(self) -> str:
        return f"{self.app}.shards"

    @property
    def coordinator(self) -> str:
        return f"{self.app}.coordinator"

    @property
    def schemas(self) -> str:
        return f"{self.app}.schemas"

    @property
    def replies(self) -> str:
        return f"{self.app}.replies"

    @property
    def dead_letters(self) -> str:
        return f"{self.app}.dead-letters"

    @property
    def queries(self) -> str:
        """Questions that every region answers, such as `status`."""
        return f"{self.app}.queries"

    @property
    def event_time(self) -> str:
        """Where regions announce what holds the watermark back. Nothing in it lasts."""
        return f"{self.app}.event-time"

    @property
    def redriven(self) -> str:
        """Dead letters of sources, sent again. A source's own topic is not ours to write."""
        return f"{self.app}.redriven"

    @property
    def redriven_rows(self) -> str:
        """Dead letters of mirrors and sinks, sent again."""
        return f"{self.app}.redriven.rows"

    @property
    def resets(self) -> str:
        """The ids of topics that `reset` deleted, as keys. It outlives them, so it has a name apart."""
        return f"{self.app}-resets"
