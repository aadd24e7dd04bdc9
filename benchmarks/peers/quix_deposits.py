# mypy: disable-error-code="import-not-found"
"""The deposits on Quix Streams. Runs in the peers' environment, with its settings as one JSON argument."""

import json
import sys
from typing import Any

from quixstreams import Application, State


def deposit(message: dict[str, Any], key: bytes, timestamp: int, headers: Any, state: State) -> Any:
    balance, count = state.get("account", (0, 0))
    balance += message["args"]["amount"]
    count += 1
    state.set("account", (balance, count))
    return {"account": key.decode(), "balance": balance, "count": count}


def application(job: dict[str, Any]) -> Any:
    return Application(
        broker_address=job["brokers"],
        consumer_group=job["name"],
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=job["commit_interval_ms"] / 1000,
        # Quix looks at its commit clock only when a poll returns.
        consumer_poll_timeout=job["commit_interval_ms"] / 10_000,
        consumer_extra_config=job["consumer"],
        producer_extra_config=job["producer"],
        state_dir=job["state_dir"],
        loglevel="WARNING",
    )


def main(job: dict[str, Any]) -> None:
    app = application(job)
    deposits = app.dataframe(app.topic(job["source"]))
    deposits.apply(deposit, stateful=True, metadata=True).to_topic(app.topic(job["ledger"]))
    app.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
