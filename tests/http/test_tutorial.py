"""The tutorial, as a reader follows it, and with it `dev`. Only the ports differ."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.broker import require_java
from tests.support.browser import chromium, tab
from tests.support.regions import PATIENCE_S, ROOT, Regions
from tests.support.serving import ANY_PORT
from tests.support.waiting import wait_for

HTTP, KAFKA = "127.0.0.1:8080", "127.0.0.1:9092"
READS = ("streamshard state ", "python richest.py")
"""What these print follows a moment after its cause."""
STEP = re.compile(r"^```(\w+)\n(.*?)^```$|^Open <(http://.*?)>", re.MULTILINE | re.DOTALL)


class Reader:
    def __init__(self, regions):
        self.regions = regions
        self.dev = None
        self.addresses = {}
        self.commands = 0
        del regions.env["STREAMSHARD_BROKERS"]
        regions.env |= {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "no_proxy": "*",
        }

    def localised(self, text):
        return re.sub(f"{HTTP}|{KAFKA}", lambda found: self.addresses[found[0]], text)

    def start_dev(self):
        self.dev = self.regions.spawn("dev", "bank:app", "--port", 0, *ANY_PORT)
        wait_for(lambda: "has started" in self.dev.log or not self.dev.is_running, 2 * PATIENCE_S, "a region")
        self.dev.wait_for_log("  State  ")
        self.dev.workers()
        self.addresses = {
            HTTP: re.search(r"Dashboard +http://(\S+)/", self.dev.log)[1],
            KAFKA: re.search(r"Kafka  +(\S+)", self.dev.log)[1],
        }

    def save(self, name, text, *, until="Reloaded."):
        seen = len(self.dev.log) if self.dev else 0
        draft = self.regions.directory / "draft"
        draft.write_text(self.localised(text))
        draft.replace(self.regions.directory / name)
        if self.dev and not name.startswith("test_"):
            wait_for(lambda: until in self.dev.log[seen:], PATIENCE_S, repr(until))

    def read(self, name):
        return (self.regions.directory / name).read_text()

    def type_in(self, command, expected):
        self.commands += 1
        if command == "streamshard dev bank:app":
            self.start_dev()
            shown = re.sub(r"(?m)^\d{4}-.*\n", "", self.dev.log)
            assert shown.strip() == self.localised(expected).strip()
            return
        ended, deadline = self.run(command), time.monotonic() + PATIENCE_S
        while command.startswith(READS) and ended.stdout != expected and time.monotonic() < deadline:
            ended = self.run(command)
        assert ended.returncode == 0, ended.stdout + ended.stderr
        if expected:
            assert ended.stdout.strip() == expected.strip(), command

    def run(self, command):
        env = {**self.regions.env, "STREAMSHARD_BROKERS": self.addresses[KAFKA]}
        words = shlex.split(self.localised(command))
        return subprocess.run(
            words, cwd=self.regions.directory, env=env, capture_output=True, text=True, timeout=PATIENCE_S
        )


def see_the_waiting_transfer(reader, url):
    with chromium() as browser, tab(browser, reader.localised(f"http://{HTTP}")) as page:
        page.goto(reader.localised(url))
        expect(page.locator(".timeline .kind")).to_have_text(["transaction", "call", "wait"])
        page.locator(".timeline").get_by_role("link", name="alice").last.click()
        expect(page.get_by_text("Held by transfer t-2")).to_be_visible()
        expect(page.locator(".value")).to_contain_text('"balance": 520')


def break_the_code_and_mend_it(reader):
    good = reader.read("bank.py")
    reader.save("bank.py", good + "def oops(:\n", until="The last good code keeps running")
    assert re.search(rf"line {good.count(chr(10)) + 1}\b.*SyntaxError", reader.dev.log, re.DOTALL)
    reader.type_in(
        f"curl {HTTP}/v1/entities/Account/bob/withdraw --json '{{\"amount\": 5}}'", '{"result":400}'
    )
    reader.save("bank.py", good.replace("self.balance -= amount", "self.balance -= amount + 1"))
    reader.type_in(
        f"curl {HTTP}/v1/entities/Account/bob/withdraw --json '{{\"amount\": 5}}'", '{"result":394}'
    )


@pytest.mark.broker
def test_tutorial_does_what_it_says_and_dev_waits_out_a_syntax_error(tmp_path):
    require_java()
    text = (ROOT / "docs" / "tutorial.md").read_text()
    with Regions("bank:app", "", tmp_path) as regions:
        reader = Reader(regions)
        for language, block, url in STEP.findall(text):
            if url:
                see_the_waiting_transfer(reader, url)
                reader.dev.signal(signal.SIGINT)
                assert reader.dev.wait() == 0
                reader.start_dev()
            elif language == "console":
                for command, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
                    reader.type_in(command, output)
            elif language != "sh":
                name, is_continued = re.match(r"# (\w+\.py)(, continued)?", block).groups()
                reader.save(name, f"{reader.read(name)}\n\n{block}" if is_continued else block)
        assert reader.commands == text.count("\n$ ")
        assert len(reader.regions.processes) == 2
        break_the_code_and_mend_it(reader)
        saved = ["pay.py", "bank.py", "cards.py", "bank.py", "richest.py", "bank.py", "bank.py"]
        assert re.findall(r"(\S+) changed", reader.dev.log) == saved
        children = reader.dev.workers()
        assert reader.dev.stop() == 0
        assert len(children) >= 2
        assert not any(child.is_running() for child in children)
