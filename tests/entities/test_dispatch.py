"""Calls, signals, and what a failed operation leaves behind."""

from datetime import UTC, datetime, timedelta

import pytest

from streamshard import App, Call, Client, Entity, OperationError, op
from streamshard.wire import keys

app = App("bank", shards=3, topics=["ledger"])


class Overdrawn(OperationError):
    def __init__(self, short):
        super().__init__(f"{short} short")
        self.short = short


@app.entity
class Account(Entity):
    balance: int = 0
    note: str = "new"
    history: list[int] = []
    limits: dict[str, list[int]] = {"day": [1]}

    @op
    def deposit(self, amount: int) -> int:
        self.balance += amount
        self.history.append(amount)
        self.ctx.emit("ledger", {"key": self.ctx.key, "balance": self.balance})
        return self.balance

    @op
    def pay(self, to: str, amount: int) -> None:
        self.deposit(-amount)
        self.limits["day"].append(amount)
        self.ctx.send(Account.deposit(to, amount))
        if self.balance < 0:
            self.ctx.send(Account.deposit(self.ctx.key, 7), delay=1)
            self.ctx.send(Account.deposit(self.ctx.key, 9), every=1)
            self.ctx.delete()
            raise Overdrawn(-self.balance)

    @op
    def spray(self, to: str, first: int, count: int) -> None:
        for amount in range(first, first + count):
            self.ctx.send(Account.deposit(to, amount))

    @op
    def count_down(self, number: int) -> None:
        self.history.append(number)
        if number:
            self.ctx.send(Account.count_down(self.ctx.key, number - 1))

    @op
    def blank(self) -> None:
        self.note = ""

    @op
    def close(self) -> None:
        self.ctx.delete()

    @op
    def remind(self) -> None:
        self.ctx.send(Account.deposit(self.ctx.key, 1), every=60)

    @op(readonly=True)
    def peek(self, cheat: bool = False) -> int:
        if cheat:
            self.history.append(0)
        return self.balance

    @op
    def crash(self) -> None:
        error = KeyError("gone")
        error.properties = {"status": 404}
        raise error

    @op
    def describe(self) -> tuple[str, datetime, datetime, dict[str, bytes | None], int]:
        message = self.ctx.message
        return message.id, message.timestamp, self.ctx.now, dict(message.headers), message.attempt

    @op
    def forget_to_send(self) -> None:
        Account.deposit("bob", 1)

    @op
    def send_then_change(self) -> None:
        amounts = [1]
        self.ctx.send(Account.extend("bob", amounts))
        amounts.append(2)

    @op
    def extend(self, amounts: list[int]) -> None:
        self.history += amounts


@pytest.fixture
def cluster(start_cluster):
    return start_cluster(app)


def engine_kinds(cluster):
    return {record.key[:2] for record in cluster.records("bank.engine")}


@pytest.mark.parametrize("crash", [False, True])
def test_signals_take_effect_once_and_in_order_across_failovers(start_cluster, crash):
    cluster = start_cluster(app, regions=2)
    for first in range(0, 40, 10):
        for sender in "abc":
            cluster.send(Account.spray(sender, f"to-{sender}", first, 10), wait=False)
        # One turn leaves some sends committed and not yet received.
        name, region = next(iter(cluster.regions.items()))
        region.turn()
        cluster.stop_region(name, crash=crash)
        cluster.add_region()
    assert [cluster.read(Account, f"to-{sender}").history for sender in "abc"] == [list(range(40))] * 3
    assert len(cluster.emitted("ledger")) == 120


def test_call_gets_its_result_and_signal_gets_no_reply(cluster):
    cluster.send(Account.deposit("alice", 2))
    assert cluster.records("bank.replies") == []
    assert cluster.call(Account.deposit("alice", 3)) == 5


def test_caller_catches_the_class_of_a_refusal(cluster):
    with pytest.raises(Overdrawn, match="5 short") as caught:
        cluster.call(Account.pay("alice", "bob", 5))
    assert caught.value.short == 5


def test_other_exceptions_arrive_with_their_name_traceback_and_properties(cluster):
    with pytest.raises(OperationError) as caught:
        cluster.call(Account.crash("alice"))
    error = caught.value
    assert (error.type_name, error.message, error.properties) == ("KeyError", "'gone'", {"status": 404})
    assert "in crash" in error.traceback


@pytest.mark.parametrize(
    ("operation", "arguments", "cause"),
    [
        ("depossit", {}, "depossit"),
        ("deposit", {}, "amount"),
        ("deposit", {"amount": "5"}, "amount"),
        ("deposit", {"amount": 5, "tip": 1}, "tip"),
    ],
)
def test_failed_dispatch_fails_a_call_and_dead_letters_a_signal(cluster, operation, arguments, cause):
    with pytest.raises(OperationError, match=cause):
        cluster.call(Call.named("Account", operation, "alice", arguments))
    assert cluster.dead_letters() == []
    cluster.send(Call.named("Account", operation, "alice", arguments))
    [letter] = cluster.dead_letters()
    assert cause in letter.cause
    assert cluster.read(Account, "alice") is None


@pytest.mark.parametrize("message_id", [None, "takes-the-general-path"])
def test_exception_undoes_its_own_operation_alone(cluster, message_id):
    cluster.send(Account.deposit("alice", 1), wait=False)
    cluster.send(Account.pay("alice", "bob", 5), id=message_id, wait=False)
    cluster.send(Account.deposit("alice", 2), wait=False)
    cluster.advance(10)
    assert dict(cluster.list(Account)) == {"alice": Account(balance=3, history=[1, 2])}
    assert [entry["balance"] for entry in cluster.emitted("ledger")] == [1, 3]
    assert [letter.type_name for letter in cluster.dead_letters()] == ["Overdrawn"]


def test_failed_first_operation_creates_nothing(cluster):
    with pytest.raises(Overdrawn):
        cluster.call(Account.pay("alice", "bob", 5))
    assert not cluster.status(Account, "alice").exists
    assert cluster.records("bank.Account.changelog") == []


def test_deleted_entity_leaves_nothing_and_can_be_created_again(cluster):
    cluster.call(Account.remind("alice"))
    assert keys.NAMED_TIMER in engine_kinds(cluster)
    cluster.send(Account.close("alice"))
    for _ in range(2):
        cluster.kafka.compact()
        cluster.advance(timedelta(days=40))
    assert cluster.records("bank.Account.changelog") == []
    assert engine_kinds(cluster) <= {keys.CHECKPOINT, keys.ORIGINS}
    assert cluster.call(Account.deposit("alice", 4)) == 4


def test_delete_and_create_in_one_batch_start_from_defaults(cluster):
    cluster.send(Account.deposit("alice", 1))
    for call in (Account.close("alice"), Account.deposit("alice", 4), Account.close("never-was")):
        cluster.send(call, wait=False)
    cluster.restart(lose_disks=True)
    assert dict(cluster.list(Account)) == {"alice": Account(balance=4, history=[4])}


def test_zero_and_empty_state_still_exists(cluster):
    cluster.send(Account.blank("alice"))
    cluster.restart(lose_disks=True)
    assert cluster.read(Account, "alice") == Account(note="")


def test_burst_to_one_entity_is_one_state_write(cluster):
    for _ in range(100):
        cluster.send(Account.deposit("alice", 1), wait=False)
    assert len(cluster.emitted("ledger")) == 100
    assert len(cluster.records("bank.Account.changelog")) == 1


def test_entity_signals_itself_and_others(cluster):
    cluster.put("alice", Account(balance=9))
    cluster.send(Account.pay("alice", "bob", 4))
    cluster.send(Account.count_down("carol", 3))
    assert [cluster.read(Account, key).balance for key in ("alice", "bob")] == [5, 4]
    assert cluster.read(Account, "carol").history == [3, 2, 1, 0]


def test_arguments_are_copied_when_a_call_is_dispatched(cluster):
    cluster.send(Account.send_then_change("alice"))
    assert cluster.read(Account, "bob").history == [1]


def test_call_that_an_operation_never_dispatches_draws_a_warning(cluster):
    with pytest.warns(RuntimeWarning, match=r"Account\.deposit for 'bob'> was built and never dispatched"):
        cluster.call(Account.forget_to_send("alice"))


def test_readonly_operation_neither_creates_nor_changes(cluster):
    assert cluster.call(Account.peek("alice")) == 0
    assert cluster.read(Account, "alice") is None
    cluster.send(Account.deposit("alice", 1))
    with pytest.raises(OperationError, match="readonly"):
        cluster.call(Account.peek("alice", cheat=True))
    assert cluster.read(Account, "alice").history == [1]


def test_message_has_its_id_time_and_headers(cluster):
    message_id, timestamp, now, headers, attempt = cluster.call(Account.describe("alice"), id="m-1")
    assert (message_id, headers["streamshard.id"], attempt) == ("m-1", b"m-1", 1)
    assert timestamp == now == cluster.now
    assert cluster.call(Account.describe("alice"))[0] != cluster.call(Account.describe("alice"))[0]


def test_shard_time_does_not_go_back_with_the_clock(start_cluster):
    cluster = start_cluster(app, now=datetime(2030, 1, 1, tzinfo=UTC))
    before = cluster.call(Account.describe("alice"))[2]
    cluster.clock.jump(-3_600_000)
    cluster.restart(lose_disks=True)
    assert cluster.call(Account.describe("alice"))[2] >= before > cluster.now


def test_client_with_only_the_apps_name_calls_and_reads(cluster):
    with Client("bank", kafka=cluster.kafka.connect(), clock=cluster.clock) as client:
        assert client.call(Call.named("Account", "deposit", "alice", {"amount": 5})) == 5
        assert client.read("Account", "alice")["history"] == [5]
