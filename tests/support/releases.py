"""Releases of one app, for tests of deploys. Each function declares an `Account` and returns it."""

from decimal import Decimal

from streamshard import App, Entity, field, op


def first(app, **options):
    @app.entity(**options)
    class Account(Entity):
        balance: int = 0

        @op
        def deposit(self, amount: int) -> int:
            self.balance += amount
            return self.balance

        @op
        def repeat(self, amount: int) -> None:
            self.ctx.send(Account.deposit(self.ctx.key, amount), every=3600, name="interest")

    return Account


def extended(app):
    """Adds a field, an operation, an optional argument and a type."""

    @app.entity
    class Account(Entity):
        balance: int = 0
        memos: list[str] = []

        @op
        def deposit(self, amount: int, memo: str | None = None) -> int:
            self.balance += amount
            self.memos += [memo] if memo else []
            return self.balance

        @op
        def repeat(self, amount: int) -> None: ...

        @op
        def annotate(self, memo: str) -> None:
            self.memos.append(memo)
            self.ctx.send(Audit.note("all"))

    @app.entity
    class Audit(Entity):
        notes: int = 0

        @op
        def note(self) -> None:
            self.notes += 1

    return Account


def renamed(app, *, field_was="balance", op_was="deposit", **options):
    @app.entity(**options)
    class Account(Entity):
        funds: int = field(default=0, was=field_was)

        @op(was=op_was)
        def credit(self, amount: int) -> int:
            self.funds += amount
            return self.funds

        @op
        def repeat(self, amount: int) -> None: ...

    return Account


def to_euros(old, version):
    return {"balance": Decimal(old["balance"]).scaleb(-2)}


def in_euros(app, version=2, migrate=to_euros):
    @app.entity(version=version, migrate=migrate)
    class Account(Entity):
        balance: Decimal = Decimal(0)

        @op
        def deposit(self, amount: int) -> int:
            self.balance += Decimal(amount).scaleb(-2)
            return int(self.balance * 100)

        @op
        def repeat(self, amount: int) -> None: ...

    return Account


def release(declare, name="bank", *, types_dropped=(), **options):
    app = App(name, shards=2, dropped=types_dropped)
    return app, declare(app, **options)
