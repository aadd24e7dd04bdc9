import json
import time

from streamshard import Client
from tests.support.regions import PATIENCE_S, Regions
from tests.support.throttled import RATE, declare
from tests.support.waiting import wait_for


def test_a_limit_and_a_schedule_hold_through_a_kill(broker, app_name, tmp_path):
    app, ids, starts = declare(app_name), [f"p{number}" for number in range(60)], tmp_path / "starts.txt"
    env = {"THROTTLED": app_name}
    with Regions("tests.support.throttled:app", broker.address, tmp_path, env=env) as regions:
        first, second = regions.start(state="a"), regions.start(state="b")
        regions.wait_until_hosted(app_name, first, second)
        with Client(app, broker.address) as client:
            for id in ids:
                client.send(app.pay(id), wait=False)
            client.flush()
            wait_for(lambda: starts.exists() and starts.read_text().count("\n") > RATE)
            first.kill()
            for id in ids:
                client.result(app.pay, id, timeout=PATIENCE_S)
            now_s = time.time()
            wait_for(lambda: (diary := client.read(app.Diary, "diary")) and diary.seconds[-1] > now_s)
            seconds = client.read(app.Diary, "diary").seconds
        status = json.loads(regions.command("status", app_name, "--json").stdout)
    times_s = sorted(float(line.split()[0]) for line in starts.read_text().splitlines())
    assert min(later - earlier for earlier, later in zip(times_s, times_s[RATE:], strict=False)) >= 1
    assert [(limit["held"], limit["waiting"]) for limit in status["limits"]] == [(0, 0)]
    assert seconds == list(range(seconds[0], seconds[-1] + 1))
