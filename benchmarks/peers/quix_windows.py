# mypy: disable-error-code="import-not-found"
"""A count and a sum for each account and minute on Quix Streams, with final results only."""

import json
import sys
from datetime import datetime, timedelta
from typing import Any

from quix_deposits import application
from quixstreams.dataframe.windows import Count, Sum


def time_ms(payment: dict[str, Any], *_: Any) -> int:
    return round(datetime.fromisoformat(payment["at"]).timestamp() * 1000)


def row(window: dict[str, Any], account: str, *_: Any) -> dict[str, Any]:
    return {"account": account, "start": window["start"], "count": window["count"], "total": window["total"]}


def main(job: dict[str, Any]) -> None:
    app = application(job)
    payments = app.dataframe(app.topic(job["source"], timestamp_extractor=time_ms))
    by_account = payments.group_by("account", key_serializer="str", key_deserializer="str")
    minutes = by_account.tumbling_window(timedelta(minutes=1), timedelta(minutes=job["lateness_minutes"]))
    closed = minutes.agg(count=Count(), total=Sum("amount")).final()
    closed.apply(row, metadata=True).to_topic(app.topic(job["ledger"], key_serializer="str"))
    app.run()


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
