"""An entity that keeps each of its collections twice: as a `Map` or a `Log`, and in its plain state."""

import asyncio
from contextlib import suppress
from random import Random

from simulator.bank import MEMORY, PATIENT, Account, Overdrawn, app
from streamshard import Context, Entity, Log, Map, OperationError, op


class Mismatch(OperationError):
    """A collection differs from its plain twin. The message is the request's id."""


@app.entity(idle_timeout=2)
class Shelf(Entity):
    places: Map[int, list[str]]
    lines: Log[str]
    plain_places: dict[int, list[str]] = {}
    plain_lines: list[str] = []

    @op
    def sort(self, id: str, seed: int, ending: str, payee: str = "") -> None:
        """A deposit of nothing to `payee` shows that it took effect."""
        self._compare(id)
        random = Random(seed)
        for _ in range(random.randint(1, 4)):
            self._change(id, random)
        self._compare(id)
        if ending == "fail":
            raise Overdrawn(id)
        if ending == "delete":
            self.ctx.delete()
        if payee:
            self.ctx.send(Account.deposit(payee, id, 0))

    @op(retry=PATIENT, timeout=5)
    async def sort_later(self, id: str, seed: int, ending: str, payee: str = "") -> None:
        await asyncio.sleep(seed % 50 / 1000)
        self.sort(id, seed, ending, payee)

    def _change(self, id: str, random: Random) -> None:
        place, step = random.randrange(12), random.randrange(6)
        if step < 2:
            for each in range(place, place + random.choice([1, 6])):
                self.places.setdefault(each, []).append(id)
                self.plain_places.setdefault(each, []).append(id)
        elif step == 2:
            self.places.delete_range(place, place + 6)
            self.plain_places = {k: v for k, v in self.plain_places.items() if not place <= k < place + 6}
        elif step == 3:
            self.lines.trim(2)
            del self.plain_lines[:-2]
        else:
            self.lines.extend([id] * 3)
            self.plain_lines += [id] * 3

    def _compare(self, id: str) -> None:
        found = list(self.places.items()), len(self.places), list(self.lines), len(self.lines)
        places, lines = self.plain_places, self.plain_lines
        if found != (sorted(places.items()), len(places), lines, len(lines)):
            raise Mismatch(id)


@app.workflow(retention=MEMORY)
async def restock(ctx: Context, key: str, seed: int, endings: list[str]) -> str:
    """Sorts a shelf several times in one transaction, which a failure rolls back."""
    with suppress(Overdrawn):
        async with ctx.transaction((Shelf, key)):
            for number, ending in enumerate(endings):
                await ctx.call(
                    (Shelf.sort_later if number == 1 else Shelf.sort)(key, ctx.id, seed + number, ending)
                )
    return await ctx.call(Account.deposit(key, ctx.id, 0))
