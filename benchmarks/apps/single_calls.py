"""A client that calls one at a time, and reads what that costs the region."""

import time
from collections import defaultdict

import psutil  # type: ignore[import-untyped]

from benchmarks.harness.checks import check_replies
from benchmarks.harness.load import percentiles_ms
from streamshard import Call, Client

WARM_UP = 50


def call_singly(app: str, brokers: str, pid: int, count: int) -> tuple[float, float, dict[str, int]]:
    """Returns the CPU time and the median time of a call, and the deposits to each account."""
    region, before_s, latencies_s = psutil.Process(pid), 0.0, []
    replies: defaultdict[str, list[int]] = defaultdict(list)
    with Client(app, brokers) as client:
        for number in range(WARM_UP + count):
            if number == WARM_UP:
                before_s = sum(region.cpu_times()[:2])
            key, start_s = f"a{number % 24}", time.perf_counter()
            replies[key].append(
                client.call(Call.named("Account0", "deposit", key, {"amount": 1}), timeout=60)
            )
            latencies_s.append(time.perf_counter() - start_s)
        cpu_ms = (sum(region.cpu_times()[:2]) - before_s) / count * 1000
    check_replies(replies, 1)
    return cpu_ms, percentiles_ms(latencies_s[WARM_UP:])[0], {key: len(each) for key, each in replies.items()}
