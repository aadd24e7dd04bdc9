"""How fast, and how soon, rows reach a real PostgreSQL that syncs each commit to disk."""

from __future__ import annotations

import time
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.apps.backlog import Backlog, JsonSender, load_json
from benchmarks.harness.lab import Lab
from benchmarks.harness.load import percentiles_ms
from benchmarks.harness.postgres import Postgres, programs
from benchmarks.harness.process import Process, in_child
from benchmarks.harness.region import Deployment
from benchmarks.harness.workload import RunFailed, Sample, Target, Unavailable, Workload

APP = "benchmarks.apps.mirrored:app"
ROWS = 400_000


def written(kind: str, lab: Lab, *, is_new: bool = False) -> Sample:
    """From when the region claims its first partition until it has stored its last position."""
    count = lab.scaled(ROWS)
    loaded, state_dir, left_behind = lab.once("sql", partial(_load, lab, count))
    url = _database(lab) if is_new else _database(lab, left_behind)
    deployment = replace(loaded, env={**loaded.env, "BENCH_SQL": kind, "BENCH_DATABASE": url})
    topic = f"{loaded.name}.Account.changelog" if kind == "mirror" else f"{loaded.name}-entries"
    # The last offset of each partition is a commit's marker.
    last_offsets = [end - 1 for end in lab.end_offsets(topic)]
    query = (
        "SELECT next_offset FROM streamshard_positions WHERE topic = %s AND partition >= 0 ORDER BY partition"
    )
    with deployment.run(state_dir=state_dir) as region, _connect(url) as connection:

        def is_written() -> bool:
            offsets = [offset or 0 for (offset,) in _rows(connection, query, topic)]
            return len(offsets) == len(last_offsets) and all(map(int.__ge__, offsets, last_offsets))

        owners = "SELECT owner FROM streamshard_positions WHERE topic = %s AND partition >= 0"
        before = set(_rows(connection, owners, topic))
        region.wait_until(lambda: set(_rows(connection, owners, topic)) - before, "the first claim")
        start_s = time.perf_counter()
        region.wait_until(is_written, "the last row")
        sample = Sample(count / (time.perf_counter() - start_s), region.peak_memory_mb())
    _check(url, count)
    return sample


def only_written(kind: str, lab: Lab, *, is_plain: bool = False) -> Sample:
    count, url = lab.scaled(ROWS) // (4 if is_plain else 1), _database(lab)
    rate = in_child(_write_only, url, count, is_plain, env={"BENCH_SQL": kind})
    _check(url, count)
    return Sample(rate)


def visible(lab: Lab) -> Sample:
    url, latencies_s = _database(lab), []
    deployment = Deployment.create(lab, APP, {"BENCH_SQL": "mirror", "BENCH_DATABASE": url})
    sender = JsonSender(lab.brokers, f"{deployment.name}.Account", linger_ms=0)
    with deployment.run() as region, _connect(url) as connection:
        for number in range(lab.scaled(40, least=10) + 1):
            time.sleep(number % 7 * 0.013)  # So that a send meets the region's turns in any phase.
            start_s = time.perf_counter()
            sender.send([f"a{number}"], 1)
            _wait_for_row(region, connection, f"a{number}")
            latencies_s.append(time.perf_counter() - start_s)
        sender.flush()
    deployment.forget()
    median_ms, _ = percentiles_ms(latencies_s[1:])
    return Sample(max(latencies_s[1:]) * 1000, details={"median ms": median_ms})


def _wait_for_row(region: Process, connection: Any, key: str) -> None:
    deadline_s = time.monotonic() + 60
    while not _rows(connection, "SELECT 1 FROM accounts WHERE key = %s", key):
        if time.monotonic() > deadline_s:
            raise region.failure(f"never wrote the row of {key}")
        time.sleep(0.005)


def _load(lab: Lab, count: int) -> tuple[Deployment, Path, str]:
    """Also gives a database whose mirror was last written before any of the accounts existed."""
    deployment, state_dir, url = Deployment.create(lab, APP), lab.path("state"), _database(lab)
    mirrored = replace(deployment, env={**deployment.env, "BENCH_SQL": "mirror", "BENCH_DATABASE": url})
    with mirrored.run("--until-idle", state_dir=state_dir) as region:
        region.finish(timeout_s=90)
    load_json(Backlog(count, 1), lab.brokers, f"{deployment.name}.Account")
    with deployment.run("--until-idle", state_dir=state_dir) as region:
        region.finish(timeout_s=600)
    return deployment, state_dir, url


def _write_only(url: str, count: int, is_plain: bool) -> float:
    """The rows are made beforehand. It uses the region's own statement or, if plain, SQLAlchemy's insert."""
    import sqlalchemy as sa

    from benchmarks.apps.mirrored import app
    from streamshard.sql.batches import BATCH_RECORDS
    from streamshard.sql.database import Database
    from streamshard.sql.table import Table

    rows = [(key, Decimal("1.00"), 1, datetime.now(UTC)) for key in sorted(Backlog(count, 1).accounts())]
    with closing(Database(url, "The benchmark")) as database:
        with database.transaction() as connection:
            table = Table(database, connection, app.sql_tables[0], "public")
            plain = sa.Table("accounts", sa.MetaData(), autoload_with=connection)
        named = [dict(zip(plain.c.keys(), row, strict=True)) for row in rows] if is_plain else []
        start_s = time.perf_counter()
        for start in range(0, count, BATCH_RECORDS):
            with database.transaction() as connection:
                if is_plain:
                    connection.execute(plain.insert(), named[start : start + BATCH_RECORDS])
                else:
                    table.write(connection, table.encode(rows[start : start + BATCH_RECORDS]))
        return count / (time.perf_counter() - start_s)


def _database(lab: Lab, like: str = "template1") -> str:
    if programs() is None:
        raise Unavailable("PostgreSQL is not installed. On Debian: apt install postgresql")
    return lab.once("postgres", lambda: lab.keep(Postgres(is_durable=True))).new_database(like)


def _connect(url: str) -> Any:
    import psycopg

    return psycopg.connect(url, autocommit=True)


def _rows(connection: Any, query: str, *values: object) -> list[Any]:
    """None while the table has yet to be created."""
    import psycopg

    with suppress(psycopg.errors.UndefinedTable):
        return list(connection.execute(query, values))
    return []


def _check(url: str, count: int) -> None:
    with _connect(url) as connection:
        found = _rows(connection, "SELECT count(*), count(DISTINCT key), sum(balance) FROM accounts")
    if found != [(count, count, count)]:
        raise RunFailed(f"The table's rows, keys and sum are {found}, and each should be {count:,}.")


WORKLOADS = [
    Workload(
        "sql",
        "Rows into PostgreSQL",
        "rows/s",
        {
            "mirror": partial(written, "mirror"),
            "first-fill": partial(written, "mirror", is_new=True),
            "upsert-only": partial(only_written, "mirror"),
            "sink": partial(written, "sink", is_new=True),
            "append-only": partial(only_written, "sink"),
            "sqlalchemy": partial(only_written, "sink", is_plain=True),
        },
        [Target("mirror", ">=", 0.7, ("upsert-only",)), Target("sink", ">=", 0.7, ("append-only",))],
    ),
    Workload(
        "sql-latency",
        "From a send until PostgreSQL shows its row, at worst",
        "ms",
        {"streamshard": visible},
        [Target("streamshard", "<", 1000)],
        lower_is_better=True,
    ),
]
