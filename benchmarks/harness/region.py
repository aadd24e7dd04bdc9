"""Runs a streamshard app through the public command line, on default settings."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import checkout
from benchmarks.harness.lab import Lab
from benchmarks.harness.process import Process

NAME_VARIABLE = "BENCH_APP"


def app_name() -> str:
    """What an app under measurement calls itself, so that runs on one broker stay apart."""
    return os.environ.get(NAME_VARIABLE, "bench")


@dataclass(frozen=True)
class Deployment:
    """One app, given as `module:attribute`, under a name of its own."""

    lab: Lab
    app: str
    name: str
    env: dict[str, str]

    @classmethod
    def create(cls, lab: Lab, app: str, env: dict[str, str] | None = None, name: str = "") -> Deployment:
        name = name or lab.name("app")
        deployment = cls(lab, app, name, {**(env or {}), NAME_VARIABLE: name})
        deployment.create_topics()
        return deployment

    def create_topics(self) -> None:
        with self.command("topics", "create") as process:
            process.finish(timeout_s=300)

    def run(self, *options: str, state_dir: Path | None = None) -> Process:
        """Starts a region, on an empty state directory unless it is given one."""
        directory = state_dir or self.lab.path("state")
        return self.command("run", options=("--state-dir", str(directory), *options))

    def command(self, *words: str, options: tuple[str, ...] = ()) -> Process:
        command = [
            str(checkout.current().python),
            "-m",
            "streamshard",
            *words,
            self.app,
            "--brokers",
            self.lab.brokers,
        ]
        return self.lab.start("streamshard", [*command, *options], self.env)

    def forget(self, *, keep: tuple[str, ...] = ()) -> None:
        """Deletes the group and the app's topics, but for those that `keep` names, such as "Account"."""
        self.lab.delete_group(self.name)
        kept = {f"{self.name}.{suffix}" for suffix in keep}
        topics = [*self.lab.topics(f"{self.name}."), *self.lab.topics(f"{self.name}-")]
        self.lab.delete_topics(topic for topic in topics if topic not in kept)
