import click
import pytest

from benchmarks.harness.plan import plan
from benchmarks.harness.workload import Target, Workload

BOTH = {"ours": None, "theirs": None}
WORKLOADS = {
    "far": Workload("far", "", "", BOTH, [Target("ours", ">=", 1, against=("ours@baseline",))], brokers=3),
    "near": Workload("near", "", "", BOTH),
}


def planned(*picks, only=None, repeats="3", has_baseline=False):
    return [(each.name, runs) for each, runs in plan(WORKLOADS, picks, only, repeats, has_baseline)]


def test_narrowest_count_wins_and_three_brokers_go_last():
    assert planned(repeats="2,near=5,theirs=1,far:theirs=0") == [
        ("near", {"ours": 5, "theirs": 1}),
        ("far", {"ours": 2}),
    ]


def test_baseline_runs_where_a_target_or_the_user_names_it():
    assert planned(repeats="1,theirs=0", has_baseline=True) == [
        ("near", {"ours": 1}),
        ("far", {"ours": 1, "ours@baseline": 1}),
    ]
    assert planned("near:theirs@baseline", has_baseline=True) == [("near", {"theirs@baseline": 3})]


@pytest.mark.parametrize(
    ("pick", "cause"),
    [("nigh", "No workload"), ("near:mine", "No contender of near"), ("near:ours@baseline", "--baseline")],
)
def test_wrong_pick_is_refused(pick, cause):
    with pytest.raises(click.UsageError, match=cause):
        planned(pick)
