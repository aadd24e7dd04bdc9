"""However a load is interrupted, it can be finished with no row lost or repeated."""

import itertools
import json
from contextlib import closing

import pytest

from streamshard.errors import DataLoss, NeedsNewerCode, Unavailable
from streamshard.files import load, source
from streamshard.files.faults import FileChanged
from streamshard.files.journal import KEEP_RECEIPTS_MS
from streamshard.files.load import AlreadyLoaded, Load
from streamshard.files.options import ReadOptions
from streamshard.files.reading import Reading
from streamshard.kafka import MustAbort, TopicSpec
from streamshard.testing.clock import VirtualClock
from streamshard.testing.kafka import Crashed, MemoryCluster
from streamshard.wire.topics import Topics
from tests.support.files import target

NUMBERS = list(range(10))


class Bank:
    def __init__(self, path):
        self.path = path
        self.write([*NUMBERS[:4], "bad", *NUMBERS[4:]])
        self.clock = VirtualClock()
        self.cluster = MemoryCluster(self.clock)
        self.cluster.connect().admin.create(
            [TopicSpec("bank.Account", 1), TopicSpec("bank.schemas", 1, {"cleanup.policy": "compact"})]
        )

    def write(self, cells):
        self.path.write_text("account,n\n" + "".join(f"a,{cell}\n" for cell in cells))

    def load(self, again=False, committed=lambda sent: None, checked=lambda: None, limit=100, **options):
        """Returns where it started."""
        with source.open_path(str(self.path)) as file:
            reading = Reading(file, target({"n": int}, limit), ReadOptions("account", **options))
            total = reading.check().good_rows
            checked()
            with closing(Load(self.cluster.connect(), self.clock, Topics("bank"), reading, total)) as run:
                run.find_start(again)
                start = run.sent
                run.send(committed)
                return start

    def interrupt(self, **options):
        def stop(sent):
            raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            self.load(committed=stop, **options)

    def numbers(self):
        decode = target({"n": int}).arguments.decode
        return [decode(record.value())[0] for record in self.cluster.committed(("bank.Account", 0))]

    def journal(self):
        latest = {record.key(): record.value() for record in self.cluster.committed(("bank.schemas", 0))}
        return {key.decode(): json.loads(value) for key, value in latest.items() if value}

    def put(self, key, value):
        producer = self.cluster.connect().producer()
        producer.write(("bank.schemas", value, key, 0, None))
        producer.flush(1)


@pytest.fixture
def bank(tmp_path, monkeypatch):
    monkeypatch.setattr(load, "CHUNK_ROWS", 3)
    return Bank(tmp_path / "rows.csv")


@pytest.mark.parametrize("late_markers", [False, True])
def test_kill_at_any_call_then_the_same_command_sends_each_row_once(bank, late_markers):
    outcomes = set()
    for fatal in itertools.count():
        bank = Bank(bank.path)
        bank.cluster.late_markers = late_markers
        calls = itertools.count()
        bank.cluster.on_call = lambda process, *_, c=calls, f=fatal: next(c) == f and process.crash()
        try:
            bank.load()
            break
        except Crashed:
            pass
        try:
            outcomes.add(bank.load())
        except AlreadyLoaded:
            outcomes.add("finished")
        assert bank.numbers() == NUMBERS
    assert outcomes == {0, 3, 6, 9, "finished"}


def test_finished_load_is_repeated_only_when_asked(bank):
    bank.load()
    for options in [{}, {"decimal": "."}]:
        with pytest.raises(AlreadyLoaded, match=r"in full at 2023-11-14 22:13:20 UTC.*--again"):
            bank.load(**options)
    bank.interrupt(again=True)
    assert bank.load(again=True) == 3
    assert bank.numbers() == NUMBERS * 2


def test_aborted_transaction_is_sent_again(bank):
    commits = itertools.count()

    def fail_second_commit(_, call, phase):
        if (call, phase) == ("transactor.commit", "before") and next(commits) == 1:
            raise MustAbort("no")

    bank.cluster.on_call = fail_second_commit
    bank.load()
    assert (bank.numbers(), next(commits)) == (NUMBERS, 5)


def test_second_loader_fences_the_first(bank):
    with pytest.raises(Unavailable, match="another run of the same load took over"):
        bank.load(committed=lambda sent: bank.interrupt())
    assert bank.load() == 6
    assert bank.numbers() == NUMBERS


def test_unfinished_load_is_not_restarted_by_other_flags_or_an_edit(bank):
    bank.interrupt()
    with pytest.raises(AlreadyLoaded, match=r"3 of 10 rows.*other settings"):
        bank.load(nulls=("-",))
    with pytest.raises(DataLoss, match="found 10 good rows, and now there are 0"):
        bank.load(limit=1)
    bank.write([7])
    with pytest.raises(AlreadyLoaded, match="has changed since"):
        bank.load()
    assert bank.numbers() == [0, 1, 2]
    bank.load(again=True)
    bank.write([8])
    bank.load()
    assert bank.numbers() == [0, 1, 2, 7, 8]


@pytest.mark.parametrize("change", ["edit", "append", "replace"])
def test_file_that_changes_between_the_passes_sends_nothing(bank, change):
    def alter():
        text = bank.path.read_text()
        if change == "replace":
            bank.path.unlink()
        bank.path.write_text(text + "a,1\n" if change == "append" else text.replace("9", "8"))

    with pytest.raises(FileChanged):
        bank.load(checked=alter)
    assert bank.numbers() == []


def test_bytes_changed_in_mid_load_are_never_sent(bank):
    good = "account,n,pad\n" + "".join(f"a,{n},{'x' * 300_000}\n" for n in NUMBERS)
    bank.path.write_text(good)
    with pytest.raises(FileChanged, match="put the file back"):
        bank.load(committed=lambda sent: bank.path.write_text(good.replace("a,9", "a,8")))
    bank.path.write_text(good)
    assert bank.load() > 0
    assert bank.numbers() == NUMBERS


def test_only_recent_receipts_stay_in_the_topic(bank):
    bank.put(b"manifest", b'{"other": 1}')
    bank.load()
    bank.clock.jump(KEEP_RECEIPTS_MS + 1)
    bank.write([1])
    bank.load()
    assert [(key.split("/")[0], entry.get("total")) for key, entry in bank.journal().items()] == [
        ("manifest", None),
        ("loaded", 1),
    ]


def test_progress_in_version_1_is_continued(bank):
    bank.path.write_bytes(b"account,n\na,0\na,1\na,2\n")
    entry = {
        "version": 1,
        "target": "Account.add",
        "content": "6f27c0bd65c64ad26f3c567bb23487ba0a41f3f42d7cb283b4c0319e83703a68",
        "path": None,
        "settings": '{"key": "account", "arg": ["n=n"]}',
        "sent": 2,
        "total": 3,
        "at_ms": 0,
    }
    bank.put(b"load/d80a7adc5b33d9fa385d423bf5b439bf", json.dumps(entry).encode())
    assert bank.load() == 2
    assert bank.numbers() == [2]


def test_progress_of_a_newer_release_is_not_guessed_at(bank):
    bank.put(b"load/x", b'{"version": 2}')
    with pytest.raises(NeedsNewerCode):
        bank.load()
