"""What the demo does and says, on either kind of cluster."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from demo.flights import MISSING, Fleet, check, totals


class Steps(Protocol):
    def send(self, path: Path) -> None: ...

    def process(self) -> None: ...

    def fleet(self) -> Fleet: ...

    def rebuild(self) -> None: ...


def tell(steps: Steps, path: Path) -> None:
    expected = totals(path)
    flights = sum(aircraft["flights"] for aircraft in expected.values())
    with chapter(f"Sending {flights:,} flights"):
        steps.send(path)
    with chapter("Applying each to its aircraft, exactly once"):
        steps.process()
    with chapter("The ten busiest aircraft"):
        _show(steps.fleet(), expected)
    with chapter("Deleting the local state, and replaying the changelogs"):
        steps.rebuild()
    with chapter("The ten busiest aircraft, after the replay"):
        _show(steps.fleet(), expected)


@contextmanager
def chapter(title: str) -> Iterator[None]:
    print(f"\n== {title}", flush=True)
    start_s = time.monotonic()
    yield
    print(f"({time.monotonic() - start_s:.1f} s)", flush=True)


def _show(fleet: Fleet, expected: Fleet) -> None:
    line = "{:<9}{:>8}{:>10}{:>11}{:>15}  {}".format
    print(line("aircraft", "flights", "miles", "cancelled", "delay, minutes", "last to"))
    known = [(tail, aircraft) for tail, aircraft in fleet.items() if tail != MISSING]
    for tail, aircraft in sorted(known, key=lambda pair: (-pair[1]["flights"], pair[0]))[:10]:
        figures = (f"{aircraft[name]:,}" for name in ("flights", "miles", "cancelled", "delay_minutes"))
        print(line(tail, *figures, aircraft["last_destination"]))
    if MISSING in fleet:
        print(f"Left out: {MISSING}, the key of {fleet[MISSING]['flights']:,} flights with no tail number.")
    check(fleet, expected)
    print(f"All {len(fleet):,} entities equal the totals worked out from the file without streamshard.")
