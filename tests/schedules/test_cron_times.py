from datetime import datetime

import pytest

from streamshard import InvalidValue
from streamshard.model import cron


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@pytest.mark.parametrize(
    ("expression", "tz", "after", "expected"),
    [
        ("0 9 * * MON-FRI", "Europe/Berlin", "2025-01-03T08:00Z", ["2025-01-06T09:00+01:00"]),
        (" @Daily ", None, "2025-01-03T08:00Z", ["2025-01-04T00:00Z"]),
        ("0 0 L * *", "UTC", "2028-02-01T00:00Z", ["2028-02-29T00:00Z"]),
        ("*/20 * * * * *", "UTC", "2025-01-01T00:00:19.999Z", ["2025-01-01T00:00:20Z"]),
        ("30 2 * * *", "Europe/Berlin", "2025-03-30T00:00Z", ["2025-03-30T03:00+02:00", "2025-03-31T00:30Z"]),
        ("*/20 2 * * *", "Europe/Berlin", "2025-03-30T00:00Z", ["2025-03-30T01:00Z", "2025-03-31T00:00Z"]),
        ("30 2 * * *", "Europe/Berlin", "2025-10-26T00:00Z", ["2025-10-26T00:30Z", "2025-10-27T01:30Z"]),
        ("30 2 * * *", "Europe/Berlin", "2025-10-26T01:10Z", ["2025-10-27T01:30Z"]),
        ("0 * * * *", "Europe/Berlin", "2025-10-25T23:30Z", ["2025-10-26T00:00Z", "2025-10-26T02:00Z"]),
        ("15 2 * * *", "Australia/Lord_Howe", "2025-10-04T12:00Z", ["2025-10-05T02:30+11:00"]),
    ],
)
def test_a_skipped_time_is_the_end_of_the_gap_and_a_repeated_one_comes_once(expression, tz, after, expected):
    rule, time_ms = cron.parse(expression, tz, False), ms(after)
    for each in expected:
        time_ms = cron.next_ms(rule, time_ms)
        assert time_ms == ms(each)


@pytest.mark.parametrize("day", ["2025-03-30", "2025-10-26"])
@pytest.mark.parametrize("expression", ["*/20 * * * *", "45 2 * * *"])
def test_the_latest_missed_run_is_the_last_of_the_series(expression, day):
    rule, start_ms = cron.parse(expression, "Europe/Berlin", False), ms(f"{day}T00:00Z")
    series = [cron.next_ms(rule, start_ms - 3 * 86_400_000)]
    while series[-1] < start_ms + 86_400_000:
        series.append(cron.next_ms(rule, series[-1]))
    for now_ms in range(start_ms, start_ms + 3 * 3_600_000, 300_000):
        assert cron.run_ms(rule, series[0], now_ms) == max(each for each in series if each <= now_ms)


@pytest.mark.parametrize(
    ("expression", "tz", "said"),
    [
        ("61 * * * *", "UTC", "bad minute"),
        ("* * *", "UTC", "number of fields"),
        ("0 0 30 2 *", "UTC", "day-of-month"),
        ("0 0 1 * */7#5", "UTC", "wrong"),
        (5, "UTC", "cron must be"),
        ("* * * * *", "Europe/Berln", "not a time zone"),
        ("* * * * *", "Europe", "not a time zone"),
        ("* * * * *", "", "not a time zone"),
        ("* * * * *", "localtime", "not a time zone"),
        ("* * * * *", 2, "tz must be"),
    ],
)
def test_a_wrong_expression_or_zone_is_refused(expression, tz, said):
    with pytest.raises(InvalidValue, match=said):
        cron.parse(expression, tz, False)
