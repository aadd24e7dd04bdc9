"""Containers are stored item by item. Whatever an operation does, the bytes are those of the whole value."""

import copy
import random
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID, uuid4

import pydantic
import pytest

from streamshard.codec import NO_SCHEMAS, Field, Json, StateCodec, ValueCodec
from streamshard.errors import InvalidValue
from tests.codec.strategies import exact
from tests.codec.test_state import Host


@dataclass
class Line:
    price: Decimal = Decimal(0)
    tags: list[str] = field(default_factory=list)
    counts: dict[str, list[int]] = field(default_factory=dict)


@dataclass(slots=True)
class Slim:
    price: Decimal = Decimal(0)
    tags: list[str] = field(default_factory=list)


class Model(pydantic.BaseModel):
    price: Decimal
    tags: list[str]


def price(rng):
    return Decimal(rng.choice(["1", "1.0", "1.00", "250"]))


def change_record(rng, item):
    if rng.random() < 0.4:
        item.price = price(rng)
    elif hasattr(item, "counts") and rng.random() < 0.5:
        item.counts.setdefault("a", []).append(1)
    else:
        item.tags.append("t")


ITEMS = {
    "int": (int, lambda rng: rng.choice([0, 1, 300, -(2**40)]), None),
    "float": (float, lambda rng: rng.choice([0.0, -0.0, 0, 1.5]), None),
    "Decimal": (Decimal, price, None),
    "list": (list[int], lambda rng: [], lambda rng, item: item.append(1)),
    "Json": (Json, lambda rng: {"a": [1]}, lambda rng, item: item["a"].append(True)),
    "dataclass": (Line, lambda rng: Line(price(rng)), change_record),
    "slots": (Slim, lambda rng: Slim(price(rng)), change_record),
    "model": (Model, lambda rng: Model(price=price(rng), tags=[]), change_record),
}


def change_list(rng, items, make, in_place):
    at = rng.randrange(len(items)) if items else None
    step = rng.randrange(10) if items else 0
    if step == 0:
        items += [make(rng) for _ in range(rng.choice([1, 1, 5, 70]))]
    elif step == 1:
        items.insert(at, make(rng))
    elif step == 2:
        items.append(items.pop(at))
    elif step == 3:
        items[at] = rng.choice(items)
    elif step == 4:
        return [*items[-30:], make(rng)]
    elif step == 5:
        del items[at : at + rng.choice([1, 40])]
    elif step == 6:
        items.reverse()
    elif step == 7:
        items[at] = make(rng)
    elif in_place:
        in_place(rng, items[at])
    return items


def change_dict(rng, entries, make, in_place):
    key = rng.choice(list(entries)) if entries else None
    step = rng.randrange(9) if entries else 0
    if step == 0:
        entries.update({f"k{rng.randrange(99)}": make(rng) for _ in range(rng.choice([1, 1, 70]))})
    elif step == 1:
        entries[key] = entries.pop(key)
    elif step == 2:
        entries[key] = rng.choice(list(entries.values()))
    elif step == 3:
        entries[f"{key}'"] = entries.pop(key)
    elif step == 4:
        return dict(list(entries.items())[1:])
    elif step == 5:
        entries.update({key: make(rng) for key in list(entries)[:12]})
    elif step == 6:
        entries[key] = make(rng)
    elif in_place:
        in_place(rng, entries[key])
    return entries


def change_set(rng, items, make, in_place):
    items ^= {rng.randrange(-40, 40) * 9 for _ in range(rng.choice([1, 1, 30]))}
    return items


@pytest.mark.parametrize(
    ("kind", "item"), [*((kind, item) for kind in (list, dict) for item in ITEMS), (set, "int")]
)
def test_container_follows_a_plain_one_through_changes_and_failures(kind, item):
    item_hint, make, in_place = ITEMS[item]
    hint = dict[str, item_hint] if kind is dict else kind[item_hint]
    change = {list: change_list, dict: change_dict, set: change_set}[kind]
    whole, host = ValueCodec(hint, "x"), Host([Field("x", hint, kind())])
    expected, d = kind(), vars(host.entity)
    for seed in range(60):
        before, values = d.copy(), [host.entity.x, whole.copy(expected)]
        for index in range(2):
            rng = random.Random(seed)
            for _ in range(rng.choice([1, 1, 3])):
                values[index] = change(rng, values[index], make, in_place)
        host.entity.x = values[0]
        if seed % 7 != 3:
            assert host.codec.settle(d, before, 10**6) == (whole.encode(values[1]) != whole.encode(expected))
        if seed % 7 in (3, 5):
            host.codec.undo(d, before)
        else:
            expected = whole.copy(values[1])
        assert host.dump()[10:] == whole.encode(expected)
        assert exact(host.read()["x"]) == exact(expected)


@pytest.mark.parametrize(
    ("hint", "default", "change"),
    [
        (deque[Line], deque(maxlen=3), "x.append(Line(Decimal(n))); x[0].tags.append('t')"),
        (deque[int], deque(), "x.appendleft(n); x.rotate(1)"),
        (Counter[str], Counter(), "x.update('ab'[: n % 3]); x[str(n)] += 1"),
        (defaultdict[int, list[int]], defaultdict(list), "x[n % 3].append(n)"),
        (OrderedDict[int, int], OrderedDict(), "x[n % 3] = n; x.move_to_end(0, last=n % 2)"),
    ],
)
def test_other_containers_keep_their_kind_through_changes_and_failures(hint, default, change):
    host, expected = Host([Field("x", hint, default)]), copy.copy(default)
    for n in range(8):
        with pytest.raises(ZeroDivisionError):
            host.run(f"x = self.x; {change}; 1 / 0", n=n, Line=Line)
        host.run(f"x = self.x; {change}", n=n, Line=Line)
        exec(change, {**globals(), "x": expected, "n": n})
        assert repr(host.read()["x"]) == repr(expected)


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ("self.counts['k1'] = True", r"counts\['k1'\]: expected int, got bool"),
        ("self.counts['k1'] = 2**70", "64 bits"),
        ("self.counts[7] = 1", r"\(the key\): expected str"),
        ("self.lines[40].price = 'free'", r"lines\[40\].price: expected Decimal"),
        ("self.lines[40].tags.append(3)", r"lines\[40\].tags\[0\]: expected str"),
        ("del self.lines[40].tags", r"lines\[40\].tags: the field has no value"),
        ("self.counts['x' * 10**6] = 1", "the limit is 1000000"),
    ],
)
def test_one_bad_item_fails_its_operation(operation, cause):
    counts, lines = {f"k{n}": n for n in range(99)}, [Line() for _ in range(99)]
    host = Host([Field("counts", dict[str, int], counts), Field("lines", list[Line], lines)])
    with pytest.raises(InvalidValue, match=cause):
        host.run(operation)
    assert host.read() == {"counts": counts, "lines": lines}


def test_attribute_that_is_no_field_ends_with_the_operation():
    host = Host([Field("lines", list[Line], [Line()])])
    assert not host.run("self.lines[0].prize = 1")
    assert not hasattr(host.entity.lines[0], "prize")


def test_new_key_reads_as_a_restore_would_give_it():
    host = Host([Field("visits", dict[datetime, int], {})])
    host.run("self.visits[at] = 1", at=datetime(2025, 1, 1, tzinfo=timezone(timedelta(hours=2))))
    assert [key.tzinfo for key in host.entity.visits] == [UTC]


def test_list_that_another_writer_split_into_blocks_can_be_changed():
    host = Host([Field("items", list[int], [])])
    host.entity = host.codec.load(host.codec.schema.prefix + b"\x02\x02\x02\x04\x00", "ctx", NO_SCHEMAS)
    host.run("self.items.append(3)")
    assert host.read() == {"items": [1, 2, 3]}


@dataclass
class Tagged:
    price: Decimal
    tags: list[str]
    id: UUID = field(default_factory=uuid4)


@pytest.mark.parametrize(
    ("fields", "lines", "is_made"),
    [
        ([Field("lines", list[Slim], []), Field("id", UUID, default_factory=uuid4)], [], True),
        ([Field("lines", list[Slim], []), Field("more", list[int], default_factory=list)], [], False),
        ([Field("lines", list[Tagged], [])], [Slim()], True),
        ([Field("lines", list[Tagged], [])], [], False),
    ],
)
def test_upgrade_says_whether_a_factory_made_part_of_the_state(fields, lines, is_made):
    old = Host([Field("lines", list[Slim], copy.deepcopy(lines))])
    codec = StateCodec(type("Account", (), {}), "Account", fields)
    data, made = codec.upgrade(old.dump(), {old.codec.schema.fingerprint: old.codec.schema})
    assert made is is_made
    assert codec.upgrade(data, NO_SCHEMAS) == (data, False)
