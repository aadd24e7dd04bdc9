import json

import pytest

from benchmarks.harness.checks import AnyOrderCheck, LedgerCheck, WrongOutput, check_replies, check_transfers


def entry(account, balance, count, key=None):
    value = json.dumps({"account": account, "balance": balance, "count": count})
    return (key or account).encode(), value.encode()


# Account a gets deposits of 1, 2 and 3, and b gets the first two.
LEDGER = [entry("a", 1, 1), entry("b", 1, 1), entry("b", 3, 2), entry("a", 3, 2), entry("a", 6, 3)]
TRANSFERS = [("a", "b", 5), ("b", "c", 2)]


def check_ledger(records):
    check = LedgerCheck({"a": 3, "b": 2}, amounts=[1, 2, 3])
    check.add(records[:2])
    check.add(records[2:])
    check.finish()
    return check


def test_exact_ledger_passes():
    assert check_ledger(LEDGER).unseen == 0


@pytest.mark.parametrize("index", range(len(LEDGER)))
def test_any_missing_record_is_caught(index):
    with pytest.raises(WrongOutput, match="missing"):
        check_ledger(LEDGER[:index] + LEDGER[index + 1 :])


@pytest.mark.parametrize("record", LEDGER)
def test_any_repeated_record_is_caught(record):
    with pytest.raises(WrongOutput, match="repeated"):
        check_ledger([*LEDGER, record])


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([], "missing"),
        ([*LEDGER[:3], LEDGER[4], LEDGER[3]], "missing before"),
        ([*LEDGER[:4], entry("a", 7, 3)], "wrong balance"),
        ([*LEDGER[:4], entry("a", 6, 3, key="b")], "wrong key"),
        ([*LEDGER[:4], entry("a", "6", 3)], "not a ledger entry"),
        ([*LEDGER[:4], (b"a", None)], "not a ledger entry"),
        ([*LEDGER, entry("c", 1, 1)], "unknown account"),
        ([*LEDGER, entry("a", 9, 4)], "surplus"),
        ([*LEDGER, entry("b", 6, 3)], "surplus"),
    ],
)
def test_wrong_ledger_is_caught(records, cause):
    with pytest.raises(WrongOutput, match=cause):
        check_ledger(records)


@pytest.mark.parametrize("balances", [[3, 6, 8], [2, 4, 6], [3, 3, 6], [4, 5, 6]], ids=str)
def test_deposits_pass_in_any_order_but_each_only_once(balances):
    def check(balances):
        ledger = AnyOrderCheck(["a"], rounds=3)
        ledger.add(entry("a", balance, count) for count, balance in enumerate(balances, 1))
        ledger.finish()

    check([3, 4, 6])
    with pytest.raises(WrongOutput, match="wrong balance"):
        check(balances)


@pytest.mark.parametrize(
    "balances", [[5, 5, 10], [5, 15, 20], [5, 10, 16]], ids=["lost", "repeated", "wrong"]
)
def test_replies_pass_in_any_order_but_not_with_a_fault(balances):
    check_replies({"a": [15, 5, 10]}, amount=5)
    with pytest.raises(WrongOutput, match="to b returned"):
        check_replies({"a": [15, 5, 10], "b": balances}, amount=5)


@pytest.mark.parametrize(
    ("balances", "cause"),
    [
        ({"a": -5, "b": 3, "c": 0}, "not conserved"),
        ({"a": -5, "b": 5, "c": 0}, "b holds 5, not 3"),
        ({"a": -10, "b": 8, "c": 2}, "a holds -10, not -5"),
        ({"a": -5, "b": 3, "d": 2}, "c holds None"),
        ({}, "a holds None"),
    ],
    ids=["half done", "missing", "repeated", "wrong account", "nothing read"],
)
def test_transfers_pass_only_when_every_balance_is_right(balances, cause):
    check_transfers(TRANSFERS, {"a": -5, "b": 3, "c": 2})
    with pytest.raises(WrongOutput, match=cause):
        check_transfers(TRANSFERS, balances)
