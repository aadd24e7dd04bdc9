"""The simulator passes on the real code, repeats itself exactly, and fails on planted bugs."""

import os
import re
import subprocess
import sys
from collections import Counter

import pytest
from click.testing import CliRunner

from simulator.__main__ import main
from simulator.nemesis import Nemesis
from simulator.operations import OPERATIONS
from simulator.planted import BUGS
from simulator.run import simulate
from simulator.workload import Workload
from tests.support.regions import ROOT

SEEDS_IN_A_TEST = 20
MOST_SEEDS_FOR_A_BUG = 300


def assert_passes(outcome):
    __tracebackhide__ = True
    assert not outcome.violations, "\n".join(
        [*outcome.trace[-150:], f"seed {outcome.seed}", *outcome.violations]
    )


@pytest.mark.parametrize("first", range(0, 100, SEEDS_IN_A_TEST))
def test_every_guarantee_holds_for_the_fixed_seeds(first):
    reached = Counter()
    for seed in range(first, first + SEEDS_IN_A_TEST):
        assert_passes(outcome := simulate(seed))
        reached += outcome.reached
    assert all(reached[f"counter {name}"] for name in ("aborts", "timers_fired", "workflows_completed"))


@pytest.mark.parametrize(("seed", "fault"), list(enumerate(Nemesis.FAULTS)))
def test_every_guarantee_holds_under_each_fault_alone(seed, fault):
    assert_passes(simulate(seed, [fault]))


@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_guarantee_holds_across_a_reshard_or_a_restore(operation):
    reached = Counter()
    for seed in range(5):
        assert_passes(outcome := simulate(seed, operation=operation))
        reached += outcome.reached
    assert reached[f"a {operation}"]
    assert reached["a killed command"]


@pytest.mark.parametrize("name", BUGS)
def test_planted_bug_is_caught(name):
    bug = BUGS[name]
    with bug.planted():
        outcomes = (simulate(seed, bug.faults, bug.kinds) for seed in range(MOST_SEEDS_FOR_A_BUG))
        caught = next((outcome for outcome in outcomes if outcome.violations), None)
    assert caught is not None
    # A patch that no longer fits the code would fail with an error of Python's, which proves nothing.
    assert not re.search(r"(Type|Attribute|Name)Error", "\n".join(caught.trace + caught.violations))
    assert_passes(simulate(caught.seed, bug.faults, bug.kinds))


def test_there_are_ten_planted_bugs_and_each_asks_for_known_faults_and_requests():
    assert len(BUGS) >= 10
    assert all(
        {*bug.faults} <= {*Nemesis.FAULTS} and {*bug.kinds} <= {*Workload.KINDS} for bug in BUGS.values()
    )


def test_seed_gives_the_same_trace_in_any_process():
    command = [sys.executable, "-m", "simulator", "--seed", "3", "--runs", "6", "--jobs", "2", "--trace"]
    env = {**os.environ, "PYTHONHASHSEED": "12345"}
    output = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, check=True).stdout
    ours = [simulate(seed).digest for seed in reversed(range(3, 9))]
    assert re.findall(r"has the digest (\w+)", output) == ours[::-1]
    assert len(set(ours)) == 6
    assert re.search(r"\n +6  counter commits\n", output)


def test_failure_prints_its_trace_its_seed_and_how_to_repeat_it():
    result = CliRunner().invoke(
        main, ["--seed", "7", "--runs", "1", "--plant", "store_written_before_the_commit"]
    )
    assert result.exit_code == 1
    assert "Taking shard" in result.output
    assert "Seed 7 failed:\n  stores_are_never_ahead: " in result.output
    assert "python -m simulator --seed 7 --runs 1 --plant store_written_before_the_commit" in result.output
