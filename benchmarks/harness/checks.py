"""Checks of what a contender put out. A run that fails one gets no figure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Literal

import msgspec

from benchmarks.harness.workload import RunFailed


class WrongOutput(RunFailed):
    """An output is missing, repeated, out of order or wrong."""


class Entry(msgspec.Struct, gc=False):
    account: str
    balance: int
    count: int


class Receipt(Entry):
    price: Literal["9.90"]
    at: Literal["2024-05-01T12:00:00Z", "2024-05-01T12:00:00+00:00"]


class LedgerCheck:
    """Requires one record for each deposit, in order for its account, with the right totals.

    `deposits` has the number of deposits to each account. An account's nth is of `amounts[n]`.
    """

    def __init__(
        self, deposits: Mapping[str, int], amounts: Sequence[int], entry: type[Entry] = Entry
    ) -> None:
        self._decode = msgspec.json.Decoder(entry).decode
        self._deposits = deposits
        self._balances = list(accumulate(amounts, initial=0))
        self._counts = dict.fromkeys(deposits, 0)
        self.unseen = sum(deposits.values())

    def add(self, records: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        decode, check_balance = self._decode, self._check_balance
        counts, most = self._counts, len(self._balances) - 1
        for key, value in records:
            try:
                entry = decode(value or b"")
            except msgspec.DecodeError as error:
                raise WrongOutput(f"{value!r} is not a ledger entry: {error}") from None
            account, count = entry.account, entry.count
            if counts.get(account) != count - 1 or count > most:
                raise WrongOutput(self._out_of_turn(entry))
            check_balance(entry)
            if key != account.encode():
                raise WrongOutput(f"{entry} has the wrong key {key!r}.")
            counts[account] = count
            self.unseen -= 1

    def finish(self) -> None:
        if self._counts == self._deposits:
            return
        for account, wanted in self._deposits.items():
            if (seen := self._counts[account]) != wanted:
                fault = "missing" if seen < wanted else "surplus"
                raise WrongOutput(f"Output is {fault}: {account} has {seen} records for {wanted} deposits.")

    def _check_balance(self, entry: Entry) -> None:
        if entry.balance != (wanted := self._balances[entry.count]):
            raise WrongOutput(f"{entry} has a wrong balance: it should be {wanted}.")

    def _out_of_turn(self, entry: Entry) -> str:
        seen = self._counts.get(entry.account)
        if seen is None:
            return f"{entry} is for an unknown account."
        if entry.count <= seen:
            return f"{entry} is repeated: the count had reached {seen}."
        if entry.count > seen + 1:
            return f"Output is missing before {entry}: the count had reached {seen}."
        return f"{entry} is surplus: no account had so many deposits."


class AnyOrderCheck(LedgerCheck):
    """Every account has one deposit of each amount from 1 to `rounds`, in any order."""

    def __init__(self, accounts: Sequence[str], rounds: int) -> None:
        super().__init__(dict.fromkeys(accounts, rounds), range(1, rounds + 1))
        self._last = dict.fromkeys(accounts, 0)
        self._is_due = {account: bytearray(b"\0" + b"\1" * rounds) for account in accounts}

    def _check_balance(self, entry: Entry) -> None:
        amount, is_due = entry.balance - self._last[entry.account], self._is_due[entry.account]
        if not (0 < amount < len(is_due) and is_due[amount]):
            raise WrongOutput(f"{entry} has a wrong balance: no deposit of {amount} was still to come.")
        is_due[amount] = False
        self._last[entry.account] = entry.balance


def check_replies(replies: Mapping[str, Sequence[int]], amount: int) -> None:
    """An account's n deposits must have returned its first n balances, each once, in any order."""
    for account, balances in replies.items():
        for number, balance in enumerate(sorted(balances), 1):
            if balance != number * amount:
                raise WrongOutput(f"Deposit {number} to {account} returned {balance}, not {number * amount}.")


def check_transfers(transfers: Iterable[tuple[str, str, int]], balances: Mapping[str, int]) -> None:
    """Accounts open at 0, so money is conserved when they sum to 0. Each must also hold its own share."""
    if total := sum(balances.values()):
        raise WrongOutput(f"Money is not conserved: the balances sum to {total}.")
    owed: Counter[str] = Counter()
    for source, target, amount in transfers:
        owed[source] -= amount
        owed[target] += amount
    for account in sorted(owed.keys() | balances.keys()):
        if balances.get(account) != owed[account]:
            raise WrongOutput(f"{account} holds {balances.get(account)}, not {owed[account]}.")
