"""Steps that a retried run made before it failed. Code that makes one again takes it over."""

from collections.abc import Collection

from streamshard.wire.journal import Entry, Kind


class Carried:
    __slots__ = ("_alike", "entries")

    def __init__(self) -> None:
        self.entries: dict[int, Entry] = {}
        """By step. Each entry holds its one command."""
        self._alike: dict[tuple[Kind, str, str], dict[int, None]] = {}

    def add(self, entry: Entry) -> None:
        command = entry.made[0]
        self.entries[command.step] = entry
        self._alike.setdefault((command.kind, command.name, command.key), {})[command.step] = None

    def match(self, kind: Kind, names: Collection[str], key: str, arguments: bytes) -> Entry | None:
        """The first with these arguments, or else the first of this name: a fix may change arguments."""
        first = None
        for name in names:
            for step in self._alike.get((kind, name, key), ()):
                if self.entries[step].made[0].arguments == arguments:
                    return self.take(step)
                first = step if first is None else first
        return None if first is None else self.take(first)

    def take(self, step: int) -> Entry | None:
        if (entry := self.entries.pop(step, None)) is not None:
            command = entry.made[0]
            del self._alike[command.kind, command.name, command.key][step]
        return entry
