"""A rolling restart, a rollback and a refused deploy, with real processes on Apache Kafka."""

from streamshard import Call, Client
from tests.support.regions import PATIENCE_S, Regions
from tests.support.waiting import wait_for

APP = """
import os
from streamshard import App, Entity, field, op

app = App("{name}", shards=2)
release = os.environ["RELEASE"]

if release == "old":
    @app.entity
    class Account(Entity):
        euros: int = 0
        deposits: int = 0
        legacy: str = "unused"

        @op
        def deposit(self, amount: int) -> None:
            self.euros += amount
            self.deposits += 1

elif release == "new":
    def to_cents(old, version):
        return {{"cents": old.pop("euros") * 100, **old}}

    @app.entity(version=2, migrate=to_cents)
    class Account(Entity):
        cents: int = 0
        credits: int = field(default=0, was="deposits")
        legacy: str = "unused"
        memos: list[str] = []

        @op(was="deposit")
        def credit(self, amount: int) -> None:
            self.cents += amount * 100
            self.credits += 1

        @op
        def annotate(self, memo: str) -> None:
            self.memos.append(memo)

else:
    dropped = ["legacy", "annotate"] if release == "tidy" else []

    @app.entity(version=2, migrate=lambda old, version: {{}}, dropped=dropped)
    class Account(Entity):
        cents: int = 0
        credits: int = 0
        memos: list[str] = []

        @op(was="deposit")
        def credit(self, amount: int) -> None:
            self.cents += amount * 100
            self.credits += 1
"""
KEYS = [f"key-{number}" for number in range(8)]


def test_a_rolling_restart_and_a_rollback_lose_nothing(broker, app_name, tmp_path):
    (tmp_path / "bank.py").write_text(APP.format(name=app_name))
    with Regions("bank:app", broker.address, tmp_path) as regions:

        def start(release, state):
            return regions.start(state=state, env={"RELEASE": release})

        old = start("old", "a")
        regions.wait_until_hosted(app_name, old)
        with Client(app_name, brokers=broker.address) as client:

            def send_to_all(operation, **arguments):
                for key in KEYS:
                    client.send(Call.named("Account", operation, key, arguments), wait=False)
                client.flush(PATIENCE_S)

            def each(ask):
                return [ask("Account", key, timeout=PATIENCE_S) for key in KEYS]

            send_to_all("deposit", amount=1)
            assert each(client.read) == [{"euros": 1, "deposits": 1, "legacy": "unused"}] * len(KEYS)

            new = start("new", "b")
            send_to_all("deposit", amount=10)
            regions.wait_until_hosted(app_name, old, new)
            send_to_all("annotate", memo="side by side")
            send_to_all("deposit", amount=100)
            assert {status.mailbox for status in each(client.status)} == {0, 2}

            assert old.stop() == 0
            wait_for(lambda: not any(status.mailbox for status in each(client.status)), PATIENCE_S)

            old = start("old", "a")
            old.wait_for_log("This is old code for Account")
            assert new.stop() == 0
            send_to_all("deposit", amount=1_000)
            assert all("newer release" in status.waiting for status in each(client.status))

            careless = start("careless", "b")
            assert careless.wait() == 2
            assert 'dropped=["legacy"]' in careless.log

            tidy = start("tidy", "b")
            assert old.stop() == 0
            final = {"cents": 111_100, "credits": 4, "memos": ["side by side"]}
            wait_for(lambda: each(client.read) == [final] * len(KEYS), PATIENCE_S)
            assert tidy.stop() == 0
        assert regions.kafka.admin.end_offsets([(f"{app_name}.dead-letters", n) for n in (0, 1)]) == {
            (f"{app_name}.dead-letters", n): 0 for n in (0, 1)
        }
