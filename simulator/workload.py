"""Random requests to the bank, each with what it must lead to."""

from collections.abc import Callable
from dataclasses import replace
from random import Random
from typing import Any

from simulator.bank import PAYMENTS, Account, Payment, Vault, app
from simulator.history import CONVICTED, Request
from simulator.limits import purchase
from simulator.shelves import Shelf, restock
from simulator.teller import Teller
from simulator.ticks import LONG_MS, TICK_PARTITIONS, TICKS, Tick
from simulator.workflows import Paid, inspect, mend, order, retire, transfer, trip
from streamshard.clock import Clock
from streamshard.codec import dump_json
from streamshard.model.call import Call
from streamshard.wire import items
from streamshard.wire.messages import BREAK, CANCEL, EVENT, RELEASE, Release, named
from streamshard.wire.options import Options
from streamshard.wire.records import BY_KEY

PAYMENT_PARTITIONS = 2
_FIRST_TICK_MS = 1_000_000_000_000


class Workload:
    """Each method named in `KINDS` sends one request."""

    KINDS = (
        *("deposit", "json", "stray", "later", "source", "pay", "close", "flaky", "broken", "settle"),
        *("arm", "vault", "read", "garbage", "transfer", "inspect", "order", "cancel", "break_lock"),
        *("stale_release", "retire", "shelf", "restock", "trip", "mend", "tick", "purchase"),
    )

    def __init__(
        self, random: Random, teller: Teller, clock: Clock, accounts: int, weights: dict[str, float]
    ) -> None:
        self._random = random
        self._teller = teller
        self._clock = clock
        self._keys = [f"a{number}" for number in range(accounts)]
        self._weights = weights
        self._count = 0
        self._locker: Request | None = None
        self._times_ms = [_FIRST_TICK_MS] * TICK_PARTITIONS

    def send(self, kind: str | None = None) -> Request:
        kind = kind or self._random.choices(list(self._weights), list(self._weights.values()))[0]
        self._count += 1
        request = Request(f"{kind}{self._count}", kind, self._key())
        send: Callable[[Request], None] = getattr(self, f"_{kind}")
        send(request)
        return request

    def end_ticks(self) -> None:
        """Takes every partition past the end of every window so far."""
        if (latest_ms := max(self._times_ms)) > _FIRST_TICK_MS:
            self._times_ms = [latest_ms + 3 * LONG_MS] * TICK_PARTITIONS
            for partition, time_ms in enumerate(self._times_ms):
                self._post_tick(partition, Tick("end", "", time_ms))

    def _tick(self, request: Request) -> None:
        """A few, on partitions that drift apart. Some are late, and many share a time."""
        if self._lacks_collections(request):
            return
        random, times_ms = self._random, self._times_ms
        for number in range(random.randint(1, 4)):
            partition = random.randrange(TICK_PARTITIONS)
            times_ms[partition] += random.choice([100, 100, 500, 1_500, 4_000])
            at_ms = times_ms[partition] - random.choice([0, 0, 1_000, 2_000, 2_100])
            tick = Tick(f"{request.id}.{number}", request.key, at_ms)
            tick.hops, tick.wait_ms = random.choice([0, 1, 3]), self._delay_ms() // 8
            self._post_tick(partition, tick)

    def _post_tick(self, partition: int, tick: Tick) -> None:
        self._teller.post(None, (TICKS, dump_json(tick), b"tick", partition, None))

    def _deposit(self, request: Request) -> None:
        self._deliver(request, Account.deposit(request.key, request.id, self._income(request)))

    def _json(self, request: Request) -> None:
        arguments = {"id": request.id, "amount": self._income(request)}
        self._deliver(request, Call.named("Account", "deposit", request.key, arguments))

    def _stray(self, request: Request) -> None:
        """From a producer with another partitioner."""
        call = Account.deposit(request.key, request.id, self._income(request))
        topic, value, key, partition, headers = self._teller.record(call, Options())
        request.sender = "stray"
        self._teller.post(request, (topic, value, key, (partition + 1) % self._teller.core.shards, headers))

    def _later(self, request: Request) -> None:
        due_ms = self._clock.now_ms() + self._delay_ms()
        self._deliver(
            request, Account.deposit(request.key, request.id, self._income(request), due_ms), due_ms
        )

    def _source(self, request: Request) -> None:
        value = dump_json({"id": request.id, "account": request.key, "amount": self._income(request)})
        request.sender = "source"
        self._teller.post(request, (PAYMENTS, value, request.key.encode(), BY_KEY, None), self._copies())

    def _pay(self, request: Request) -> None:
        target, delay_ms = self._key(), self._random.choice([0, self._delay_ms()])
        request.effects = {request.id: request.key, f"{request.id}/credit": target}
        request.errors = ("Overdrawn",)
        self._deliver(request, Account.pay(request.key, request.id, target, self._amount(), delay_ms))

    def _close(self, request: Request) -> None:
        heir = self._key()
        request.effects = {request.id: request.key, f"{request.id}/credit": heir}
        self._deliver(request, Account.close(request.key, request.id, heir))

    def _flaky(self, request: Request) -> None:
        failures = self._random.randint(1, 2)
        self._deliver(request, Account.flaky(request.key, request.id, self._income(request), failures))

    def _broken(self, request: Request) -> None:
        request.errors = ("ConnectionError",)
        self._deliver(request, Account.broken(request.key, request.id))

    def _settle(self, request: Request) -> None:
        wait_ms, failures = self._random.choice([0, self._delay_ms()]), self._random.choice([0, 0, 1])
        call = Account.settle(request.key, request.id, self._income(request), wait_ms, failures)
        self._deliver(request, call)

    def _arm(self, request: Request) -> None:
        request.effects, request.rings = {request.id: request.key}, self._random.choice([0, 1, 1, 3])
        self._deliver(request, Account.arm(request.key, request.id, self._delay_ms(), request.rings))

    def _vault(self, request: Request) -> None:
        payment = Payment(request.id, request.key, self._income(request))
        self._teller.signal(request, Vault.hold(self._key(), payment), Options())

    def _shelf(self, request: Request) -> None:
        if self._lacks_collections(request):
            return
        ending, sort = self._ending(), self._random.choice([Shelf.sort, Shelf.sort_later])
        request.effects = {request.id: request.key}
        request.errors = ("Overdrawn",) * (ending == "fail")
        call = sort(request.key, request.id, self._random.getrandbits(30), ending, request.key)
        self._teller.signal(request, call, Options())

    def _restock(self, request: Request) -> None:
        if self._lacks_collections(request):
            return
        request.effects, request.is_atomic = {request.id: request.key}, False
        endings = [self._ending() for _ in range(self._random.randint(1, 3))]
        call = restock(request.id, request.key, self._random.getrandbits(30), endings)
        self._teller.call(request, call, Options(), self._copies())

    def _lacks_collections(self, request: Request) -> bool:
        """An app that stays in its first format would keep the request waiting, so it becomes a deposit."""
        if self._teller.core.catalog.format >= items.FORMAT:
            return False
        self._deposit(request)
        return True

    def _ending(self) -> str:
        return self._random.choice(["keep", "keep", "keep", "fail", "delete"])

    def _read(self, request: Request) -> None:
        self._teller.read(request)

    def _garbage(self, request: Request) -> None:
        request.errors = ("InvalidData", "InvalidValue")
        value = self._random.choice([b"", b"{", b"\xc3\x01"]) + self._random.randbytes(6)
        self._post_labelled(request, value)

    def _poison(self, request: Request) -> None:
        request.errors = (CONVICTED,)
        self._post_labelled(request, Account.poison(request.key, request.id).encode())

    def _transfer(self, request: Request) -> None:
        target, wait_ms = self._key(), self._random.choice([0, 0, self._delay_ms()])
        request.effects = {request.id: request.key, f"{request.id}/credit": target}
        request.errors = ("Overdrawn",)
        call = transfer(request.id, request.key, target, self._amount(), wait_ms, self._timeout_ms(request))
        self._start(request, call)

    def _inspect(self, request: Request) -> None:
        keys = list(dict.fromkeys([request.key, self._key(), self._key()]))
        request.effects = {f"{request.id}/{half}-{key}": key for half in ("open", "shut") for key in keys}
        request.is_atomic = False
        self._start(request, inspect(request.id, keys, self._delay_ms(), self._timeout_ms(request)))

    def _retire(self, request: Request) -> None:
        heir, ending = self._key(), self._random.choice(["commit", "reopen", "fail"])
        witness = self._random.choice([key for key in self._keys if key != request.key])
        request.effects = {
            request.id: request.key,
            f"{request.id}/credit": heir,
            f"{request.id}/notice": witness,
        }
        if ending == "reopen":
            request.effects[f"{request.id}/reopen"] = request.key
        request.errors = ("Overdrawn",) * (ending == "fail")
        self._start(request, retire(request.id, request.key, heir, witness, ending))

    def _order(self, request: Request) -> None:
        """The amount is the difference of two events, so their order counts. Either may precede the start."""
        amount, place = self._income(request), self._random.randrange(3)
        request.effects[f"{request.id}/part1"] = request.key
        for number in range(3):
            if number == place:
                call = order(request.id, request.key, self._delay_ms())
                self._teller.call(request, call, Options(), self._copies())
            else:
                value = named(EVENT, {"name": Paid.name, "value": amount + 7})
                self._tell("order", request.id, value, Options(id=str(number)), self._copies())
                amount = 0

    def _trip(self, request: Request) -> None:
        other, is_refused, id = self._key(), self._random.random() < 0.5, request.id
        request.effects = {id: other, f"{id}/book1": request.key}
        request.undos = {f"{id}/unbook1": f"{id}/book1", f"{id}/unbook2": id}
        request.errors, request.is_atomic = ("Overdrawn",) * is_refused, False
        self._start(request, trip(id, request.key, other, self._delay_ms(), is_refused))

    def _mend(self, request: Request) -> None:
        """The teller retries it each time that it fails, which takes format 2."""
        other, id = self._random.choice([key for key in self._keys if key != request.key]), request.id
        request.effects = {id: request.key, f"{id}/before": request.key, f"{id}/beside": other}
        request.is_atomic = False
        from_ms = (
            self._clock.now_ms() + 1_500 + self._delay_ms() if self._teller.core.catalog.format >= 2 else 0
        )
        call = mend(id, request.key, other, from_ms, self._random.random() < 0.5)
        self._teller.call(request, call, Options(), self._copies())

    def _purchase(self, request: Request) -> None:
        """Limits take format 2, so an app that starts in the first has none."""
        if not app.limits:
            self._deposit(request)
            return
        request.effects, request.is_atomic = {request.id: request.key}, False
        call = purchase(request.id, request.key, self._delay_ms() // 2, self._random.choice([0, 0, 1]))
        self._start(request, call)

    def _cancel(self, request: Request) -> None:
        if (victim := self._locker) is not None:
            victim.errors += ("Cancelled",)
            force = self._random.random() < 0.3 and not victim.undos
            self._tell(victim.kind, victim.id, named(CANCEL, {"force": force}))

    def _break_lock(self, request: Request) -> None:
        """As an operator would, who saw the lock a moment ago."""
        history = self._teller.history
        if locks := history.locks():
            key, holder = self._random.choice(locks)
            history.requests[holder.id].errors += ("Cancelled",)
            arguments = {"run": holder.run, "step": holder.step, "entity": "Account", "key": key}
            self._tell(holder.workflow, holder.id, named(BREAK, arguments))

    def _stale_release(self, request: Request) -> None:
        """As from a holder's earlier run or section. It must change nothing, so nothing is expected of it."""
        for key, holder in self._teller.history.locks():
            stale = self._random.choice([replace(holder, run="gone"), replace(holder, section=9_999)])
            self._tell("Account", key, RELEASE.encode(Release(stale, commit=True), 1))

    def _start(self, request: Request, call: Call[Any]) -> None:
        self._locker = request
        self._teller.call(request, call, Options(), self._copies())

    def _timeout_ms(self, request: Request) -> int:
        if self._random.random() < 0.7:
            return 0
        request.errors += ("TimeoutError",)
        return self._delay_ms()

    def _tell(
        self, name: str, key: str, value: bytes, options: Options | None = None, copies: int = 1
    ) -> None:
        self._teller.post(None, self._teller.core.record(name, key, value, options or Options()), copies)

    def _post_labelled(self, request: Request, value: bytes) -> None:
        topic, _, key, partition, _ = self._teller.core.record("Account", request.key, value, Options())
        self._teller.post(request, (topic, value, key, partition, [("request", request.id.encode())]))

    def _deliver(self, request: Request, call: Call[Any], at_ms: int | None = None) -> None:
        """As a signal or a call, and either once or, with an id, perhaps twice."""
        has_id = self._random.random() < 0.4
        options = Options(id=request.id if has_id else None, at_ms=at_ms)
        request.sender = "teller"
        send = self._teller.call if self._random.random() < 0.4 else self._teller.signal
        send(request, call, options, self._copies() if has_id else 1)

    def _income(self, request: Request) -> int:
        request.effects, request.income = {request.id: request.key}, self._amount() * 2
        return request.income

    def _key(self) -> str:
        return self._random.choice(self._keys)

    def _amount(self) -> int:
        return self._random.randint(1, 50)

    def _copies(self) -> int:
        return self._random.choice([1, 2])

    def _delay_ms(self) -> int:
        return self._random.randint(1, self._random.choice([30, 300, 2_000]))
