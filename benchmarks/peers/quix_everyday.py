# mypy: disable-error-code="import-not-found"
"""The everyday app on Quix Streams: payments are keyed by account, and each id counts once in a day."""

import json
import sys
from datetime import timedelta
from typing import Any

from quix_deposits import application
from quixstreams import State

ID_LIFE = timedelta(days=1)
ACCOUNT_LIFE = timedelta(days=30)


def deposit(payment: dict[str, Any], state: State) -> Any:
    if state.exists(payment["id"]):
        return None
    state.set_bytes(payment["id"], b"1", ttl=ID_LIFE)
    balance, count = state.get("account", (0, 0))
    balance += payment["amount"]
    count += 1
    state.set("account", (balance, count), ttl=ACCOUNT_LIFE)
    return {"account": payment["account"], "balance": balance, "count": count}


def main(job: dict[str, Any]) -> None:
    app = application(job)
    payments = app.dataframe(app.topic(job["source"]))
    by_account = payments.group_by("account", key_serializer="str", key_deserializer="str")
    entries = by_account.apply(deposit, stateful=True).filter(bool)
    entries.to_topic(app.topic(job["ledger"], key_serializer="str"))
    app.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
