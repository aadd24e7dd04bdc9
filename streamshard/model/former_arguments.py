"""`renamed=` and `dropped=`: how the arguments of stored messages relate to a function's present ones."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from streamshard.errors import DeclarationError
from streamshard.model.names import as_names

Renamed: TypeAlias = Mapping[str, str | Iterable[str]]


@dataclass(frozen=True)
class FormerArguments:
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict, hash=False)
    """The former names of each argument that has any."""
    dropped: tuple[str, ...] = ()
    """Arguments, or dotted paths to fields within them, whose values are ignored."""

    @classmethod
    def declared(
        cls, renamed: Renamed | None, dropped: str | Iterable[str] | None, where: str
    ) -> "FormerArguments":
        try:
            names = {new: as_names(old) for new, old in ({} if renamed is None else renamed).items()}
            former = cls(names, as_names(dropped))
            if all(isinstance(name, str) and name for name in former._gone()):
                return former
        except (AttributeError, TypeError):
            pass
        raise DeclarationError(f'{where}: write renamed={{"new": "old"}}, and dropped=["old"].')

    def check(self, arguments: Collection[str], where: str) -> None:
        for name in self.names:
            if name not in arguments:
                raise DeclarationError(
                    f"{where} has no argument {name}. In `renamed`, the present name comes first."
                )
        gone = self._gone()
        for name in gone:
            if name in arguments:
                raise DeclarationError(
                    f"{where}: {name} is declared renamed or dropped, and is still an argument. A stored "
                    "message could mean either, so give that argument another name."
                )
            if gone.count(name) > 1:
                raise DeclarationError(f"{where}: {name} is declared renamed or dropped twice. Keep one.")

    def _gone(self) -> list[str]:
        return [*self.dropped, *(old for olds in self.names.values() for old in olds)]
