"""Backlogs in which each deposit is a record of its own kind: with headers, or as another team's payment."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from benchmarks.apps.backlog import Backlog, JsonSender, Row, deposit_json
from benchmarks.harness.checks import AnyOrderCheck, LedgerCheck

Form = Callable[[str, int, int], Row]
"""Makes the record of a deposit from its account, its amount and its number in the backlog."""

REPEAT_EVERY = 100


@dataclass(frozen=True)
class Scattered(Backlog):
    """An account's deposits lie on many partitions, and so have no order. Each is known by its amount."""

    def amounts(self) -> list[int]:
        return list(range(1, self.rounds + 1))

    def check(self) -> LedgerCheck:
        return AnyOrderCheck(self.accounts(), self.rounds)


def load(backlog: Backlog, form: Form, brokers: str, topic: str, *, repeats: bool = False) -> None:
    """With `repeats`, one record in a hundred is written again at the end of its round."""

    def rows() -> Iterator[Row]:
        for done, (accounts, amount) in enumerate(backlog.each_round()):
            made = [form(key, amount, number) for number, key in enumerate(accounts, done * backlog.keys)]
            yield from made
            if repeats:
                yield from made[::REPEAT_EVERY]

    sender = JsonSender(brokers, topic, linger_ms=100)
    sender.send_rows(rows())
    sender.flush()


def signal(account: str, amount: int, number: int) -> Row:
    return account, deposit_json(amount), None


def with_id(account: str, amount: int, number: int) -> Row:
    return account, deposit_json(amount), [("streamshard.id", _hex(number))]


def with_unsampled_trace(account: str, amount: int, number: int) -> Row:
    trace = _hex(number)
    return account, deposit_json(amount), [("traceparent", f"00-{trace}-{trace[16:]}-00")]


def with_own_header(account: str, amount: int, number: int) -> Row:
    return account, deposit_json(amount), [("request", _hex(number))]


def order(account: str, amount: int, number: int) -> Row:
    fields = f'"note":"order {number}","price":"9.90","at":"2024-05-01T12:00:00Z","items":[{amount},2,3]'
    return account, f'{{"op":"deposit","args":{{"order":{{{fields}}}}}}}'.encode(), None


def payment_by_account(account: str, amount: int, number: int) -> Row:
    return account, _payment(_hex(number), account, amount), None


def payment_by_id(account: str, amount: int, number: int) -> Row:
    key = _hex(number)
    return key, _payment(key, account, amount), None


def _payment(key: str, account: str, amount: int) -> bytes:
    return f'{{"id":"{key}","account":"{account}","amount":{amount},"shop":"kiosk"}}'.encode()


def _hex(number: int) -> str:
    """As long and as unordered as a random UUID. An odd factor gives each number its own."""
    return f"{(number + 1) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128:032x}"
