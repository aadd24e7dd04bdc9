"""The index of dead letters, against a scan of their whole topic."""

from contextlib import closing

import pytest

from streamshard import App, Entity, op
from streamshard.admin import letter_index
from streamshard.admin.dead_letters import DeadLetters, Filter
from streamshard.admin.letter_index import LetterIndex, Search, group_of
from tests.support.stage import Stage

app = App("app", shards=4)


@app.entity
class Till(Entity):
    @op
    def ring(self, amount: int) -> None:
        raise (KeyError if amount % 3 else ValueError)(f"amount {amount} is refused")


@pytest.fixture
def stage(monkeypatch):
    monkeypatch.setattr(letter_index, "_FIRST_STEP", 8)
    monkeypatch.setattr(letter_index, "_NEAR", 3)
    monkeypatch.setattr(letter_index, "_COUNTING_S", 0)
    with closing(Stage(app)) as stage:
        stage.share(stage.start("a"))
        fail(stage, range(150))
        yield stage


def fail(stage, amounts):
    for amount in amounts:
        stage.client.send(Till.ring(f"till-{amount % 7}", amount))
        if amount % 5 == 4:
            stage.client.flush()
            stage.advance(0.1)


def both(stage):
    parts = stage.connection, stage.clock, stage.client.core.catalog
    return LetterIndex(*parts), DeadLetters(*parts)


def paged(index, search):
    found, before = [], None
    while True:
        page = index.page(search, 11, before)
        found += page.letters
        if (before := page.next) is None:
            return found


def newest_first(letters):
    return sorted(letters, key=lambda each: (each.dead.failed_ms, each.dead.position), reverse=True)


@pytest.mark.parametrize("only", [Filter(), Filter(key="till-3"), Filter("Till", cause="valueerror")])
def test_pages_hold_each_open_letter_once_as_letters_come_and_go(stage, only):
    index, letters = both(stage)
    assert paged(index, Search(only)) == newest_first(letters.list(only)) != []
    fail(stage, range(150, 170))
    assert len(list(letters.discard(Filter(cause="amount 3")))) == 11
    stage.client.erase(Till, "till-1")
    for each in (index, both(stage)[0]):
        assert paged(each, Search(only)) == newest_first(letters.list(only)) != []


def test_first_page_reads_only_the_newest_and_says_so(stage):
    index, letters = both(stage)
    page = index.page(Search(Filter()), 5, None)
    assert page.letters == newest_first(letters.list())[:5]
    assert (page.is_complete, 5 < page.total < 150) == (False, True)
    page = index.page(Search(Filter()), 5, None, exact=True)
    assert (page.is_complete, page.total) == (True, 150)
    assert page.groups == {"KeyError: …": 100, "ValueError: amount … is refused": 50}


def test_choice_leaves_out_letters_that_came_after_the_listing(stage):
    index, letters = both(stage)
    listed = {each.dead.position for each in letters.list(Filter(cause="ValueError"))}
    through = index.page(Search(Filter()), 1, None).through
    fail(stage, range(150, 160))
    assert index.positions(Search(Filter(), "ValueError: amount … is refused", through)) == listed


def test_one_letter_has_its_fate_and_an_erased_one_is_gone(stage):
    index, letters = both(stage)
    first = [next(letters.list(Filter(key=f"till-{n}"))).dead.position for n in range(3)]
    list(letters.discard(Filter(positions=first[:1])))
    stage.client.erase(Till, "till-1")
    found = map(index.letter, [*first, (9, 0), (0, 10**6)])
    assert [each and each.fate for each in found] == ["discarded", None, "open", None, None]


def test_full_index_says_that_it_lacks_the_older_letters(stage, monkeypatch):
    monkeypatch.setattr(letter_index, "_MOST_BYTES", 10_000)
    page = both(stage)[0].page(Search(Filter()), 5, None, exact=True)
    assert (page.is_capped, page.is_complete, len(page.letters)) == (True, False, 5)


def test_causes_that_differ_only_in_values_are_one_group():
    assert group_of("E", "can't find 'a b' in r0-1f2e at 3.5\nmore") == "E: can't find … in … at …"
