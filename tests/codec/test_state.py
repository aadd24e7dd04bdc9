from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamshard.codec import NO_SCHEMAS, Field, Json, StateCodec
from streamshard.errors import DeclarationError, InvalidValue
from tests.codec.strategies import Tree, exact, seeded, typed

FIELDS = [
    Field("count", int, 0),
    Field("name", str, ""),
    Field("rate", float, 0),
    Field("money", Decimal, Decimal("1.0")),
    Field("seen", datetime | None, None),
    Field("items", list[int], []),
    Field("others", list[int], default_factory=list),
    Field("rates", list[float], []),
    Field("rows", dict[str, list[int]], {"a": [], "b": []}),
    Field("tree", Tree, default_factory=Tree),
    Field("extra", Json, {}),
]


class Host:
    """Runs operations as the engine does, and checks after each that a restore would read the same."""

    def __init__(self, fields=FIELDS, limit=10**6):
        self.codec = StateCodec(type("Account", (), {}), "Account", fields)
        self.entity = self.codec.new("ctx")
        self.limit = limit

    def run(self, operation, **names):
        d = self.entity.__dict__
        before, stored = d.copy(), self.dump()
        try:
            exec(operation, {"self": self.entity, **globals(), **names})
            changed = self.codec.settle(d, before, self.limit)
            assert changed == (self.dump() != stored)
            return changed
        except (InvalidValue, ZeroDivisionError):
            self.codec.undo(d, before)
            assert self.dump() == stored
            raise
        finally:
            restored = self.codec.detach(self.dump(), NO_SCHEMAS)
            assert exact(self.read()) == exact(vars(restored))

    def read(self):
        d = vars(self.entity)
        before = d.copy()
        values = {field.name: getattr(self.entity, field.name) for field in self.codec.fields}
        assert not self.codec.settle(d, before, self.limit)
        return values

    def dump(self):
        return self.codec.dump(self.entity)


@pytest.fixture
def host():
    return Host()


@pytest.mark.parametrize(
    ("operation", "changed"),
    [
        ("self.count += 1", True),
        ("self.count += 1000; self.count -= 1000", False),
        ("self.rate = 0", False),
        ("self.rate = 2", True),
        ("self.rate = -0.0", True),
        ("self.money = Decimal('1.00')", True),
        ("self.money = Decimal('1.0')", False),
        ("self.seen = datetime.fromisoformat('2025-01-01T02:00+02:00')", True),
        ("len(self.items); self._cache = 1", False),
        ("self.items = []", False),
        ("self.rates.append(1)", True),
        ("self.rows = dict(self.rows)", False),
        ("self.tree.children.append(Tree())", True),
    ],
)
def test_settle_says_whether_state_changed_and_leaves_it_as_a_restore_would(host, operation, changed):
    assert host.run(operation) is changed


def test_undo_reaches_inside_lists_dicts_and_records(host):
    host.run("self.items.append(1); self.rows['a'].append(1)")
    before = exact(host.read())
    with pytest.raises(ZeroDivisionError):
        host.run(
            "self.count = 5; self.items.append(2); self.rows['a'].clear(); self.tree.label = 'x';"
            "self.extra['k'] = 1; self.others = [1]; 1 / 0"
        )
    assert exact(host.read()) == before


def test_undo_works_after_settle_and_after_a_read_outside_any_operation(host):
    d = host.entity.__dict__
    for _ in range(2):
        before = d.copy()
        host.entity.items.append(1)
        assert host.codec.settle(d, before, 1000)
        host.codec.undo(d, before)
        assert host.entity.items == []


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ("self.count = 1.9", "Account.count: expected int, got float 1.9"),
        ("self.count = False", "expected int, got bool"),
        ("self.count = 2**70", "64 bits"),
        ("self.name = '\\ud800'", "surrogate"),
        ("self.seen = datetime(2025, 1, 1)", "naive"),
        ("self.items.append(1); self.rows['a'].append('x')", r"Account.rows\['a'\]\[0\]: expected int"),
        ("self.tree.children.append(self.tree)", "contains itself"),
        ("del self.count", "Account.count was deleted"),
        ("self.items.append(1); del self.items", "Account.items was deleted"),
        ("self.cuont = 1", "no field 'cuont'"),
        ("del self._cache; self.cuont = 1", "no field 'cuont'"),
        ("del self._cache, self.ctx; self.cuont = 1", "no field 'cuont'"),
    ],
)
def test_state_that_cannot_be_stored_fails_the_operation(host, operation, cause):
    host.run("self._cache = 1")
    with pytest.raises(InvalidValue, match=cause):
        host.run(operation)
    assert not host.run("pass")


@pytest.mark.parametrize(
    "operation", ["self.name = '😀' * 500", "self.items += [1] * 2000", "self.money = Decimal('9' * 2000)"]
)
def test_size_limit_is_exact(host, operation):
    host.run(operation)
    size = len(host.dump())
    assert Host(limit=size).run(operation)
    with pytest.raises(InvalidValue, match=f"{size} bytes, and the limit is {size - 1}"):
        Host(limit=size - 1).run(operation)


@pytest.mark.parametrize(
    ("share", "change", "check"),
    [
        ("self.others = self.items", "self.items.append(1)", "self.others"),
        ("self.rows['a'] = self.rows['b']", "self.rows['a'].append(1)", "self.rows['b']"),
        ("self.rows['a'] = self.items", "self.items.append(1)", "self.rows['a']"),
        ("self.items = outside", "outside.append(1)", "self.items"),
        ("self._alias = self.items", "self._alias.append(1)", "self.items"),
        ("self._alias = self.rows['a']", "self._alias.append(1)", "self.rows['a']"),
    ],
)
def test_sharing_ends_with_the_operation_as_it_would_at_a_restore(host, share, change, check):
    outside = []
    for operation in (share, change, f"assert {check} == []"):
        host.run(operation, outside=outside)


def test_decoded_values_are_kept_between_operations(host):
    found = []
    for _ in range(2):
        host.run("self.rows['a'].append(1); found += [self.rows['b'], self.tree]", found=found)
    assert found[0] is found[2]
    assert found[1] is found[3]


def test_operation_on_a_number_does_not_look_at_a_list(host):
    found = []
    host.run("self.items.append(1); found.append(self.items)", found=found)
    found[0].append("cannot be encoded")
    d = host.entity.__dict__
    before = d.copy()
    host.entity.count += 1
    assert host.codec.settle(d, before, 1000)


def test_long_list_is_stored_exactly_however_it_changes(host):
    host.run("self.items += range(63); self.rates += [0.0] * 63")
    assert not host.run("sum(self.items)")
    for change in (
        "items.append(-1)",
        "items += range(99)",
        "items.pop()",
        "items[5] = 0",
        "rates.append(1)",
    ):
        assert host.run(f"self.{change}")
    assert host.run("self.rates[0] = -0.0")
    with pytest.raises(InvalidValue, match=r"items\[1\]: expected int, got bool"):
        host.run("self.items[1] = True")
    with pytest.raises(InvalidValue, match=r"items\[162\]"):
        host.run("self.items.append(None)")


@seeded(30)
@given(st.data())
def test_any_type_can_be_state(data):
    hint, values = data.draw(typed(unions=True))
    host, value = Host([Field("x", hint, data.draw(values))]), data.draw(values)
    d = host.entity.__dict__
    before = d.copy()
    host.entity.x = value
    host.codec.settle(d, before, 10**6)
    assert exact(host.codec.load(host.dump(), "ctx", NO_SCHEMAS).x) == exact(value)
    assert not host.run("self.x = self.x")


def test_defaults_are_never_shared_and_factories_run_for_each_entity():
    codec = StateCodec(type("A", (), {}), "A", [*FIELDS, Field("id", UUID, default_factory=uuid4)])
    first, second = codec.new(None), codec.new(None)
    first.rows["a"].append(1)
    assert second.rows["a"] == []
    assert first.id != second.id


def test_subclasses_and_a_second_registration_keep_their_own_fields():
    class Base:
        items = [1]

    class Child(Base):
        pass

    first = StateCodec(Base, "Base", [Field("items", list[int], Base.items)])
    second = StateCodec(Base, "Base", [Field("items", list[int], vars(Base)["items"])])
    child = StateCodec(Child, "Child", [Field("items", list[float], Child.items)])
    assert exact([codec.new(None).items for codec in (first, second, child)]) == exact([[1], [1], [1.0]])


def test_plain_instances_go_in_and_out():
    cls = type("A", (), {})
    codec = StateCodec(cls, "A", [Field("seen", datetime | None, None), Field("items", list[int], [1])])
    plain = cls()
    plain.items.append(2)
    assert vars(codec.detach(codec.adopt(plain), NO_SCHEMAS)) == {"seen": None, "items": [1, 2]}
    plain.seen = datetime(2025, 1, 1, tzinfo=UTC)
    loaded = codec.load(codec.adopt(plain), "ctx", NO_SCHEMAS)
    assert codec.to_json(loaded) == {"seen": "2025-01-01T00:00:00Z", "items": [1, 2]}
    plain.itmes = []
    with pytest.raises(InvalidValue, match="itmes"):
        codec.adopt(plain)


@pytest.mark.parametrize(
    ("fields", "options", "cause"),
    [
        ([Field("x", int)], {}, "A.x has no default"),
        ([Field("x", int, None)], {}, "A.x: expected int, got None. Change the default"),
        ([Field("x", list[int], default_factory=dict)], {}, "Change the default"),
        ([Field("ctx", int, 0)], {}, "Rename it"),
        ([Field("x", int, 0), Field("y", int, 0, was=("x",))], {}, "two fields"),
        ([Field("x", int, 0)], {"dropped": ["x"]}, "both a field and dropped"),
        ([], {"migrate": dict}, "version=2"),
        ([], {"version": 0}, "from 1 up"),
    ],
)
def test_bad_declaration_names_the_fix(fields, options, cause):
    with pytest.raises(DeclarationError, match=cause):
        StateCodec(type("A", (), {}), "A", fields, **options)


def test_a_defaultdict_is_refused_where_it_would_read_back_as_a_dict(host):
    with pytest.raises(InvalidValue, match="would read back as a plain dict"):
        host.run("self.rows = rows", rows=defaultdict(list))
    assert type(host.entity.rows) is dict
