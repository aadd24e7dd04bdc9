"""`Map` and `Log` against a dict and a deque, through failures, transactions, deletions and restarts."""

import asyncio
import random
from collections import deque
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice

import pytest

from streamshard import App, Context, Entity, Log, Map, OperationError, op
from streamshard.engine.state import collections
from streamshard.model.collections import buffer
from streamshard.model.collections import log as log_module
from streamshard.model.collections import map as map_module
from streamshard.testing import Cluster
from tests.collections.support import stored_items

app = App("model", shards=1)


class Refused(OperationError): ...


@dataclass
class Note:
    count: int
    tags: list[str] = field(default_factory=list)


class PlainMap(dict):
    def range(self, start=None, stop=None, reverse=False, limit=None):
        keys = [key for key in self if (start is None or key >= start) and (stop is None or key < stop)]
        return [(key, self[key]) for key in sorted(keys, reverse=reverse)[:limit]]

    def floor(self, key):
        return next(iter(self.range(stop=key + 1, reverse=True)), None)

    def first(self):
        return next(iter(self.range()), None)

    def last(self):
        return next(iter(self.range(reverse=True)), None)

    def delete_range(self, start=None, stop=None):
        return len([self.pop(key) for key, _ in self.range(start, stop)])


class PlainLog(deque):
    next = 0

    def append(self, item):
        super().append(item)
        self.next += 1
        return self.next - 1

    def trim(self, keep):
        while len(self) > keep:
            self.popleft()

    def range(self, *args, **options):
        return PlainMap(enumerate(self, self.next - len(self))).range(*args, **options)

    def get(self, number):
        return dict(self.range()).get(number)

    def __deepcopy__(self, memo):
        copy = PlainLog(deepcopy(list(self)))
        copy.next = self.next
        return copy


def act(seed, notes, log):
    """Some random steps. Returns all that they saw."""
    rng, seen = random.Random(seed), []
    for _ in range(rng.choice([1, 2, 8])):
        key, step = rng.randrange(-60, 60), rng.randrange(15)
        start, stop = rng.choice([None, key]), rng.choice([None, key + rng.randrange(60)])
        if step < 3:
            notes.update({rng.randrange(-60, 60): Note(n) for n in range(rng.choice([1, 3, 50]))})
        elif step == 3:
            seen.append(notes.pop(key, None))
        elif step == 4 and key in notes:
            notes[key].tags.append("seen")
        elif step == 5:
            seen.append(notes.delete_range(start, stop))
        elif step == 6:
            seen += notes.range(start, stop, rng.random() < 0.5, rng.choice([None, 0, 1, 20]))
        elif step == 7:
            seen += [notes.first(), notes.last(), notes.floor(key), len(notes)]
        elif step == 8:
            for each, note in notes.range(start, stop, rng.random() < 0.5):
                if each % 7 == 0:
                    del notes[each]
                note.count += each % 2
        elif step < 11:
            seen += [log.append(Note(n)) for n in range(rng.choice([1, 30]))]
        elif step == 11:
            log.trim(rng.randrange(40))
        elif step == 12 and len(log):
            seen.append(log.popleft())
        elif step == 13:
            seen += [*log.range(start, stop, rng.random() < 0.5, 20), log.get(key), len(log)]
        else:
            for note in islice(log, 3):
                note.count += 1
        seen = [repr(each) if not isinstance(each, str) else each for each in seen]
    return seen


@app.entity
class Book(Entity):
    notes: Map[int, Note]
    log: Log[Note]

    @op
    def plain(self, seed: int, ending: str) -> list[str]:
        seen = act(seed, self.notes, self.log)
        if ending == "fail":
            raise Refused("undo it")
        if ending == "delete":
            self.ctx.delete()
        return seen

    @op
    async def waiting(self, seed: int, ending: str) -> list[str]:
        await asyncio.sleep(0)
        return self.plain(seed, ending)


@app.workflow
async def together(ctx: Context, steps: list[tuple[str, int, str]], commit: bool) -> list[list[str]]:
    results = []
    with suppress(Refused):
        async with ctx.transaction((Book, "b")):
            for name, seed, ending in steps:
                with suppress(Refused):
                    results.append(await ctx.call(getattr(Book, name)("b", seed, ending)))
            if not commit:
                raise Refused("roll back")
    return results


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(map_module, "FEW", 4)
    monkeypatch.setattr(log_module, "FEW", 4)
    monkeypatch.setattr(buffer, "_FIRST_PAGE", 3)
    monkeypatch.setattr(buffer, "_MOST_WATCHED", 5)
    monkeypatch.setattr(collections, "_CLEANED_AT_ONCE", 7)


def follow(model, steps):
    results = []
    for _, seed, ending in steps:
        changed = deepcopy(model)
        seen = act(seed, *changed)
        if ending != "fail":
            model = (PlainMap(), PlainLog()) if ending == "delete" else changed
            results.append(seen)
    return model, results


@pytest.mark.parametrize("seed", range(4))
def test_collections_follow_a_dict_and_a_deque(seed):
    rng, model = random.Random(seed), (PlainMap(), PlainLog())

    def step():
        ending = rng.choices(["keep", "fail", "delete"], [20, 4, 1])[0]
        return rng.choice(["plain", "plain", "waiting"]), rng.getrandbits(32), ending

    with Cluster(app) as cluster:
        for turn in range(40):
            steps, commit, way = (
                [step() for _ in range(rng.randint(1, 4))],
                rng.random() < 0.7,
                rng.randrange(4),
            )
            changed, expected = follow(model, steps)
            if way == 0:
                assert cluster.call(together(f"t{turn}", steps, commit)) == expected
            elif way == 1:
                for name, *arguments in steps:
                    cluster.send(getattr(Book, name)("b", *arguments), wait=False)
                cluster.advance(0)
            else:
                results = []
                for name, *arguments in steps:
                    with suppress(Refused):
                        results.append(cluster.call(getattr(Book, name)("b", *arguments)))
                assert results == expected
            model = changed if commit or way else model
            if rng.random() < 0.1:
                cluster.restart(crash=rng.random() < 0.5)
            assert cluster.items(Book, "b", "notes") == model[0].range()
            assert cluster.items(Book, "b", "log") == model[1].range()
            book = cluster.read(Book, "b") or Book()
            assert (len(book.notes), len(book.log)) == (len(model[0]), len(model[1]))
        cluster.advance(1)
        assert len(stored_items(cluster, b"v")) == len(model[0]) + len(model[1])
        cluster.call(Book.plain("b", 0, "delete"))
        cluster.advance(1)
        assert not stored_items(cluster, b"vkx")
        assert {letter.cause for letter in cluster.dead_letters()} <= {"undo it"}
