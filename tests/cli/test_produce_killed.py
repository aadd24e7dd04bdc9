"""A load that is killed with SIGKILL, on the real broker."""

import json
import subprocess
import sys
from collections import defaultdict

from streamshard.codec import Field, RecordCodec
from tests.support.regions import Regions, assert_exact, committed
from tests.support.waiting import wait_for

APP = """
from streamshard import App, Entity, op

app = App({name!r}, shards=2)

@app.entity
class Account(Entity):
    total: int = 0

    @op
    def add(self, n: int) -> None: ...
"""
# The command itself, which stops at the worst moment: with a chunk written and not yet committed.
DOOMED = """
import itertools, time
from streamshard.cli import main
from streamshard.files import load
from streamshard.kafka.confluent.transactor import ConfluentTransactor

load.CHUNK_ROWS = 700
commit, commits = ConfluentTransactor.commit, itertools.count(1)

def hang_at_the_third(self):
    if next(commits) == 3:
        print("hanging", flush=True)
        time.sleep(600)
    commit(self)

ConfluentTransactor.commit = hang_at_the_third
main()
"""


def test_killed_load_is_finished_with_no_row_lost_or_repeated(broker, app_name, tmp_path):
    (tmp_path / "bank.py").write_text(APP.format(name=app_name))
    (tmp_path / "rows.csv").write_text("account,n\n" + "".join(f"k{n % 7},{n}\n" for n in range(5000)))
    words = ["produce", "bank:app", "Account", "add", "--file", "rows.csv", "--key", "account", "--json"]
    with Regions("bank:app", broker.address, tmp_path) as regions:
        command = [sys.executable, "-c", DOOMED, *words]
        topic, admin = f"{app_name}.Account", regions.kafka.admin
        with subprocess.Popen(command, cwd=tmp_path, env=regions.env, stdout=subprocess.PIPE) as doomed:
            try:
                assert doomed.stdout.readline() == b"hanging\n"
                wait_for(lambda: sum(admin.end_offsets([(topic, 0), (topic, 1)]).values()) >= 2100)
            finally:
                doomed.kill()
        finished = regions.command(*words)
        assert finished.returncode == 0, finished.stderr
        outcome = json.loads(finished.stdout)
        assert (outcome["sent_before"], outcome["sent"]) == (1400, 3600)
        decode, found = RecordCodec("add", [Field("n", int)], {}, "add").decode_own, defaultdict(list)
        for record in committed(regions.kafka, topic):
            found[record.key().decode()] += decode(record.value())
    assert_exact(found, {f"k{first}": range(first, 5000, 7) for first in range(7)})
