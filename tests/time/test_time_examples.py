"""The three examples of event time, each against SQL over the same rows."""

import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from streamshard.examples import delays, join, visits
from streamshard.testing import Cluster
from tests.support.events import MINUTE, at, feed_unevenly, query, seconds

AIRLINES = [{"carrier": "AA", "name": "American"}, {"carrier": "UA", "name": "United"}]
ON_TIME = """
    WITH marked AS (
        SELECT *, max(departed) OVER (PARTITION BY part ORDER BY rowid) - departed > {lateness} AS is_late
        FROM flights
    ), counted AS (
        SELECT origin, departed / 3600 * 3600 AS start, day, coalesce(name, carrier) AS airline, delay
        FROM marked LEFT JOIN airlines USING (carrier) WHERE NOT is_late
    )"""
HOURLY = """
    SELECT DISTINCT origin, start, sum(flights) OVER hour, sum(delay) OVER hour,
        first_value(airline) OVER (hour ORDER BY delay DESC, airline)
    FROM (SELECT origin, start, airline, count(*) AS flights, sum(delay) AS delay
        FROM counted GROUP BY 1, 2, 3)
    WINDOW hour AS (PARTITION BY origin, start)"""


def in_partitions(topic, rows):
    return {(topic, n): [row for row in rows if row["part"] == n] for n in range(12)}


def flights(chance):
    """Around the night on which New York's clocks went back."""
    first = datetime(2013, 11, 2, 12, tzinfo=UTC)
    times = [first + (number * 5 - chance.choice([0, 0, 30, 200])) * MINUTE for number in range(600)]
    return [
        {
            "origin": chance.choice(["JFK", "LGA"]),
            "carrier": chance.choice(["AA", "UA", "ZZ"]),
            "departed": departed,
            "delay": chance.randint(-10, 90),
            "part": chance.randrange(12),
            "day": str(departed.astimezone(ZoneInfo("America/New_York")).date()),
        }
        for departed in times
    ]


@pytest.mark.parametrize("is_backfill", [False, True])
def test_hourly_and_daily_delays_match_sql(is_backfill):
    chance = random.Random(1)
    rows = flights(chance)
    with Cluster(delays.app, regions=2) as cluster:
        for airline in AIRLINES:
            cluster.feed("airlines", airline, key=airline["carrier"])
        if is_backfill:
            chance.shuffle(rows)
            for row in rows:
                cluster.feed("departures", row, partition=row["part"], wait=False)
        else:
            feed_unevenly(cluster, chance, in_partitions("departures", rows))
            assert cluster.emitted("hourly-delays")
        cluster.close_windows()
        hourly, daily, late = map(cluster.emitted, ["hourly-delays", "daily-delays", "late-departures"])

    def sql(select):
        return query(
            ON_TIME.format(lateness=10**9 if is_backfill else 3600) + select, flights=rows, airlines=AIRLINES
        )

    found = [(r["airport"], seconds(r["start"]), r["flights"], r["delay"], r["worst"]) for r in hourly]
    assert sorted(found) == sql(HOURLY)
    assert sorted(tuple(row.values()) for row in daily) == sql(
        "SELECT origin, day, count(*), sum(delay) FROM counted GROUP BY 1, 2"
    )
    assert sorted((seconds(r["departed"]),) for r in late) == sql("SELECT departed FROM marked WHERE is_late")
    assert bool(late) != is_backfill


def test_visits_match_sql():
    chance = random.Random(2)
    rows = [
        {
            "user": f"u{chance.randrange(8)}",
            "page": f"/{n}",
            "at": at(3 * n + chance.randrange(5)),
            "part": n * 7 % 12,
        }
        for n in range(400)
    ]
    with Cluster(visits.app, regions=2) as cluster:
        feed_unevenly(cluster, chance, in_partitions("views", rows))
        cluster.close_windows()
        found = [
            (r["user"], seconds(r["start"]), seconds(r["end"]), r["views"], r["first_page"], r["last_page"])
            for r in cluster.emitted("site-visits")
        ]
    assert sorted(found) == query(
        """
        WITH marked AS (
            SELECT *, rowid AS id, coalesce(at - lag(at) OVER by_time >= 1800, 1) AS is_first FROM views
            WINDOW by_time AS (PARTITION BY user ORDER BY at, part, rowid)
        ), numbered AS (
            SELECT *, sum(is_first) OVER (PARTITION BY user ORDER BY at, part, id) AS visit FROM marked
        )
        SELECT DISTINCT user, min(at) OVER one, max(at) OVER one + 1800, count(*) OVER one,
            first_value(page) OVER one, last_value(page) OVER one
        FROM numbered WINDOW one AS (
            PARTITION BY user, visit ORDER BY at, part, id
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
        )""",
        views=rows,
    )


def test_orders_joined_to_payments_match_sql():
    chance = random.Random(3)
    placed = [{"order": f"o{n}", "at": at(n), "part": chance.randrange(12)} for n in range(200)]
    payments = [
        {"id": f"p{n}", "order": f"o{n}", "at": at(n + chance.choice([-1, 0, 1, 14, 15, 16])), "part": n % 12}
        for n in range(200)
        if chance.random() < 0.8
    ]
    payments.sort(key=lambda row: row["at"])
    with Cluster(join.app, regions=2) as cluster:
        feed_unevenly(
            cluster,
            chance,
            in_partitions("placed-orders", placed) | in_partitions("order-payments", payments),
        )
        cluster.close_windows()
        paid, unpaid, stray = (
            sorted(tuple(row.values()) for row in cluster.emitted(topic))
            for topic in ("paid-orders", "unpaid-orders", "stray-payments")
        )
        assert list(cluster.list(join.Order)) == []

    def sql(select):
        pairs = (
            "SELECT o.[order], p.id FROM o JOIN p USING ([order]) WHERE p.at > o.at AND p.at <= o.at + 900"
        )
        return query(f"WITH paid AS ({pairs}) {select}", o=placed, p=payments)

    assert paid == sql("SELECT * FROM paid")
    assert unpaid == sql("SELECT [order] FROM o EXCEPT SELECT [order] FROM paid")
    assert stray == sql("SELECT [order], id FROM p EXCEPT SELECT * FROM paid")
    assert min(map(len, (paid, unpaid, stray))) > 20
