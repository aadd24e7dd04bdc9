"""Event time on Apache Kafka, with real processes and the command line."""

import json
import random
from collections import Counter
from contextlib import closing

from streamshard.kafka import TopicSpec
from tests.support.events import at
from tests.support.regions import Regions, committed
from tests.support.waiting import wait_for

APP = """
from dataclasses import dataclass
from datetime import datetime
from streamshard import App, Entity, Tumbling, op

app = App("{name}", shards=3, topics=["{name}-out"])
names = app.table("{name}-names", str)

@dataclass
class Tick:
    code: str
    at: datetime

@app.source("{name}-ticks", start="earliest", time="at", lateness=600)
def route(ctx, tick: Tick):
    ctx.send(Relay.pass_on(tick.code))

@app.entity
class Relay(Entity):
    @op
    def pass_on(self) -> None:
        self.ctx.send(Hourly.add(names.get(self.ctx.key)))

@app.entity(window=Tumbling(3600))
class Hourly(Entity):
    count: int = 0

    @op
    def add(self) -> None:
        self.count += 1

    def on_close(self):
        self.ctx.emit("{name}-out", [self.ctx.key, self.ctx.window.start.hour, self.count])
"""


def test_windows_are_exact_through_a_sigkill_and_a_backfill_from_a_file(broker, app_name, tmp_path):
    (tmp_path / "hours.py").write_text(APP.format(name=app_name))
    ticks, names, out = (f"{app_name}-{each}" for each in ("ticks", "names", "out"))
    chance, expected = random.Random(0), Counter()
    with (
        Regions("hours:app", broker.address, tmp_path) as regions,
        closing(regions.kafka.producer()) as producer,
    ):

        def write(partition, minutes):
            for minute in minutes:
                code = chance.choice("abcdef")
                expected[code.upper(), minute // 60] += 1
                value = json.dumps({"code": code, "at": at(minute).isoformat()}).encode()
                producer.write((ticks, value, None, partition, None))
            producer.flush(30)

        def closed():
            return sorted(tuple(json.loads(record.value())) for record in committed(regions.kafka, out))

        def wanted(hours):
            return sorted((*window, count) for window, count in expected.items() if window[1] < hours)

        regions.kafka.admin.create([TopicSpec(ticks, 2), TopicSpec(names, 1, {"cleanup.policy": "compact"})])
        for code in "abcdef":
            producer.write((names, json.dumps(code.upper()).encode(), code.encode(), 0, None))
        write(0, range(300))
        first, second = regions.start(state="first"), regions.start(state="second")
        write(1, range(140))
        regions.wait_until_hosted(app_name, first, second)
        wait_for(lambda: closed() == wanted(2))
        assert f"held back by the partition {ticks}[1]" in regions.command("status", app_name).stdout
        refused = regions.command("run", "hours:app", "--until-idle", "--close-windows")
        assert (refused.returncode, "under the live region" in refused.stderr) == (2, True)
        write(1, range(140, 300))
        second.kill()
        wait_for(lambda: closed() == wanted(4))
        running = regions.command("state", "get", app_name, "Hourly", "A", "--json").stdout
        first.stop()

        assert json.loads(running) == {
            "key": "A@2024-06-01T04:00:00.000Z",
            "state": {"count": expected["A", 4]},
        }
        assert regions.command("state", "get", app_name, "Hourly", "A", "--json").stdout == running
        rows = regions.command("sources", "list", app_name, "--json").stdout.splitlines()
        assert [(row["lag"], row["time"]) for row in map(json.loads, rows)] == [
            (0, "2024-06-01T04:59:00Z")
        ] * 2
        (tmp_path / "more.csv").write_text("code,when\na,2024-06-01 09:00\nb,2024-06-01 04:55\n")
        expected.update([("A", 9), ("B", 4)])
        load = ("--file", "more.csv", "--key", "code", "--time", "when", "--timezone", "UTC")
        assert regions.command("produce", "hours:app", "Relay", "pass_on", *load).returncode == 0
        backfill = ("--until-idle", "--close-windows", "--min-regions", "2")
        first = regions.start(*backfill, state="first")
        wait_for(lambda: "1 region," in regions.command("status", app_name).stdout)
        refused = regions.command("run", "hours:app", "--until-idle")
        assert (refused.returncode, "is running a backfill" in refused.stderr) == (2, True)
        assert (regions.start(*backfill, state="second").wait(), first.wait()) == (0, 0)
        assert closed() == wanted(24)
