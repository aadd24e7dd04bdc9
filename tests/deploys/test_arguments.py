"""Changes to the arguments of operations and workflows, while messages, timers and runs are stored."""

from dataclasses import dataclass

import pytest

from streamshard import App, Call, Context, Entity, op
from streamshard.catalog import open_app
from streamshard.catalog.releases import admit, entries_of
from streamshard.errors import ConfigurationError, DeclarationError
from streamshard.settings import Settings
from streamshard.testing import Cluster
from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import MemoryCluster


def bank(deposit, *, entity=None, **options):
    app = App("bank", shards=2)
    body = {"__annotations__": {"balance": int}, "balance": 0, "deposit": op(**options)(deposit)}
    return app, app.entity(type("Account", (Entity,), body), **(entity or {}))


def first(self, amount: int, memo: str = "") -> None:
    self.balance += amount


def renamed(self, cents: int, memo: str = "") -> None:
    self.balance += cents


def renamed_with_default(self, cents: int = 0, memo: str = "") -> None:
    self.balance += cents


def without_memo(self, amount: int) -> None:
    self.balance += amount


def only_cents(self, cents: int) -> None: ...


def with_more(self, amount: int, currency: str, memo: str = "") -> None: ...


def as_text(self, amount: str, memo: str = "") -> None: ...


def memo_required(self, amount: int, memo: str) -> None: ...


@pytest.fixture
def start():
    cluster = MemoryCluster(VirtualClock(1_700_000_000_000))

    def start(app, *, is_checked=True):
        catalog = open_app(cluster.connect(), cluster.clock, app, Settings())
        admit(catalog, app, "") if is_checked else catalog.publish(entries_of(app, ""))

    return start


@pytest.mark.parametrize(
    ("changed", "way_out"),
    [
        (renamed, 'renamed={"cents": "amount"}'),
        (without_memo, r'dropped=\["memo"\]'),
        (with_more, "Give it a default"),
        (as_text, "accept both in a union"),
    ],
)
@pytest.mark.parametrize("is_checked", [True, False])
def test_a_change_that_would_fail_stored_messages_is_refused(start, changed, way_out, is_checked):
    start(bank(first)[0], is_checked=is_checked)
    for _ in range(2):
        with pytest.raises(ConfigurationError, match=way_out):
            start(bank(changed)[0])


def test_a_declaration_must_stay_and_so_must_a_default(start):
    start(bank(without_memo)[0])
    start(bank(first)[0])
    with pytest.raises(ConfigurationError, match="memo is new and required"):
        start(bank(memo_required)[0])
    start(bank(renamed, renamed={"cents": "amount"})[0])
    with pytest.raises(ConfigurationError, match=r"deposit\.amount is stored"):
        start(bank(renamed)[0])


def test_a_change_that_an_unchecked_release_made_does_not_stop_later_ones(start):
    start(bank(first)[0], is_checked=False)
    start(bank(renamed)[0], is_checked=False)
    start(bank(renamed)[0])
    start(bank(only_cents, dropped="memo")[0])
    with pytest.raises(ConfigurationError, match=r"deposit\.cents is stored"):
        start(bank(without_memo, dropped="memo")[0])


@pytest.mark.parametrize(
    ("changed", "options"),
    [
        (renamed, {"renamed": {"cents": "amount"}}),
        (renamed_with_default, {"renamed": {"cents": ["sum", "amount"]}}),
        (without_memo, {"dropped": ["memo"]}),
        (without_memo, {"entity": {"dropped": ["deposit.memo"]}}),
    ],
)
def test_declared_changes_serve_stored_timers_and_old_senders(changed, options):
    (old, before), (new, after) = bank(first), bank(changed, **options)
    as_json = Call.named("Account", "deposit", "a", {"amount": 10, "memo": "x"})
    with Cluster(old) as cluster:
        cluster.send(before.deposit("a", 1, "x"), delay=60)
        cluster.send(as_json, delay=60)
        cluster.restart(app=new)
        cluster.advance(60)
        cluster.send(as_json)
        cluster.send(after.deposit("a", 100))
        assert cluster.read(after, "a").balance == 121


def test_a_field_within_an_argument_can_be_dropped():
    @dataclass
    class Line:
        amount: int
        memo: str

    @dataclass
    class Shorter:
        amount: int

    def old_form(self, lines: list[Line]) -> None: ...

    def new_form(self, lines: list[Shorter]) -> None:
        self.balance += sum(line.amount for line in lines)

    (old, before), (new, after) = bank(old_form), bank(new_form, dropped="lines.memo")
    with Cluster(old) as cluster:
        cluster.send(before.deposit("a", [Line(1, "x")]), delay=60)
        cluster.send(
            Call.named("Account", "deposit", "a", {"lines": [{"amount": 10, "memo": "x"}]}), delay=60
        )
        cluster.restart(app=new)
        cluster.advance(60)
        assert cluster.read(after, "a").balance == 11


def test_runs_go_on_under_renamed_and_dropped_arguments(start):
    async def pay(ctx: Context, amount: int, memo: str) -> int:
        await ctx.sleep(60)
        return amount

    async def pay_cents(ctx: Context, cents: int) -> int:
        await ctx.sleep(60)
        return cents

    old, undeclared, new = (App("bank", shards=2) for _ in range(3))
    before = old.workflow(pay)
    undeclared.workflow(pay_cents, name="pay")
    after = new.workflow(pay_cents, name="pay", renamed={"cents": "amount"}, dropped=["memo"])
    start(old)
    with pytest.raises(ConfigurationError, match="its runs would be suspended"):
        start(undeclared)
    with Cluster(old) as cluster:
        cluster.send(before("running", 1, "x"))
        cluster.send(Call.named("pay", "start", "json", {"amount": 2, "memo": "x"}))
        cluster.send(before("scheduled", 3, "x"), delay=30)
        cluster.restart(app=new)
        cluster.advance(120)
        assert [cluster.result(after, id) for id in ("running", "json", "scheduled")] == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"renamed": {"sum": "amount"}}, "the present name comes first"),
        ({"renamed": {"amount": "memo"}}, "still an argument"),
        ({"dropped": "memo"}, "still an argument"),
        ({"renamed": {"amount": "sum", "memo": "sum"}}, "twice"),
        ({"renamed": "amount"}, "write renamed="),
        ({"renamed": {"amount": 3}}, "write renamed="),
    ],
)
def test_a_declaration_that_cannot_be_meant_is_refused(options, said):
    with pytest.raises(DeclarationError, match=said):
        bank(first, **options)
