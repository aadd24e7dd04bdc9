"""What is paused in an app: the fold of the pause entries in its schemas topic."""

from dataclasses import dataclass

import msgspec

OPERATOR = "operator"
WHOLE_APP = ""


class Hold(msgspec.Struct, frozen=True):
    name: str
    """An entity type, a workflow or a source's topic. Empty for the whole app."""
    holder: str
    """Only its holder lifts it, so a command that pauses for its own ends leaves an operator's pause."""
    by: str
    at_ms: int


class Pause(msgspec.Struct, frozen=True):
    """A pause, or its end. Resuming the whole app lifts every hold of the holder."""

    format: int
    number: int
    """Entries are never written twice, so this tells one from an earlier one that says the same."""
    is_paused: bool
    hold: Hold


@dataclass(frozen=True)
class Pauses:
    count: int = 0
    """Of the entries so far. A shard's note names the count that it runs under."""
    holds: tuple[Hold, ...] = ()

    @property
    def names(self) -> frozenset[str]:
        return frozenset(hold.name for hold in self.holds)

    @property
    def is_whole(self) -> bool:
        return self.covers(WHOLE_APP)

    def covers(self, name: str) -> bool:
        return any(hold.name in (WHOLE_APP, name) for hold in self.holds)

    def after(self, entry: Pause) -> "Pauses":
        new = entry.hold
        lifts_all = not entry.is_paused and new.name == WHOLE_APP
        kept = [h for h in self.holds if h.holder != new.holder or not (lifts_all or h.name == new.name)]
        return Pauses(self.count + 1, (*kept, *[new] * entry.is_paused))
