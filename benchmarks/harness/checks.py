"""Checks of what a contender put out. A run that fails one gets no figure."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

import msgspec

from benchmarks.harness.workload import RunFailed


class WrongOutput(RunFailed):
    """An output is missing, repeated, out of order or wrong."""


class Entry(msgspec.Struct, gc=False):
    account: str
    balance: int
    count: int


class LedgerCheck:
    """Requires one record for each deposit, in order for its account, with the right totals.

    `deposits` has the number of deposits to each account. An account's nth is of `amounts[n]`.
    """

    def __init__(self, deposits: Mapping[str, int], amounts: Sequence[int]) -> None:
        self._deposits = deposits
        self._balances = list(accumulate(amounts, initial=0))
        self._counts = dict.fromkeys(deposits, 0)
        self.unseen = sum(deposits.values())

    def add(self, records: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        decode = msgspec.json.Decoder(Entry).decode
        counts, balances, most = self._counts, self._balances, len(self._balances) - 1
        for key, value in records:
            try:
                entry = decode(value or b"")
            except msgspec.DecodeError as error:
                raise WrongOutput(f"{value!r} is not a ledger entry: {error}") from None
            account, count = entry.account, entry.count
            if counts.get(account) != count - 1 or count > most:
                raise WrongOutput(self._out_of_turn(entry))
            if entry.balance != balances[count]:
                raise WrongOutput(f"{entry} has a wrong balance: it should be {balances[count]}.")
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

    def _out_of_turn(self, entry: Entry) -> str:
        seen = self._counts.get(entry.account)
        if seen is None:
            return f"{entry} is for an unknown account."
        if entry.count <= seen:
            return f"{entry} is repeated: the count had reached {seen}."
        if entry.count > seen + 1:
            return f"Output is missing before {entry}: the count had reached {seen}."
        return f"{entry} is surplus: no account had so many deposits."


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
