"""The bank example, in memory."""

import pytest

from streamshard import NoSuchWorkflow
from streamshard.examples.bank import Account, BadAmount, Overdrawn, app, transfer


@pytest.fixture
def bank(start_cluster):
    cluster = start_cluster(app)
    cluster.put("alice", Account(balance=100))
    return cluster


def test_a_transfer_moves_money(bank):
    assert bank.call(transfer("t-1", "alice", "bob", 30)) == 70
    assert {key: account.balance for key, account in bank.list(Account)} == {"alice": 70, "bob": 30}
    assert bank.emitted("ledger") == [{"account": "bob", "amount": 30}]
    assert bank.result(transfer, "t-1") == bank.result("transfer", "t-1") == 70
    assert bank.status(transfer, "t-1").state == "completed"
    assert [(each.id, each.state) for each in bank.workflows()] == [("t-1", "completed")]
    assert list(bank.locks()) == []
    assert not bank.cancel(transfer, "t-1")


@pytest.mark.parametrize(("amount", "refusal"), [(101, Overdrawn), (-1, BadAmount)])
def test_a_refused_transfer_moves_nothing(bank, amount, refusal):
    with pytest.raises(refusal):
        bank.call(transfer("t-1", "alice", "bob", amount))
    assert {key: account.balance for key, account in bank.list(Account)} == {"alice": 100}
    assert bank.emitted("ledger") == []
    assert bank.status(transfer, "t-1").error.type == refusal.__name__


def test_a_transfer_to_the_same_account_changes_nothing(bank):
    assert bank.call(transfer("t-1", "alice", "alice", 30)) == 70
    assert bank.read(Account, "alice").balance == 100


def test_a_transfer_that_never_started_has_no_result(bank):
    with pytest.raises(NoSuchWorkflow, match="never started"):
        bank.result(transfer, "t-0")
    assert not bank.status(transfer, "t-0").exists
