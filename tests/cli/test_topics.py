"""`topics create` and `check`, and what `reset` deletes."""

from contextlib import closing
from functools import partial

import pytest

from streamshard.kafka import TopicSpec, connect
from tests.support import savings as apps
from tests.support.invoking import invoke


@pytest.fixture
def savings(tmp_path):
    return apps.install(tmp_path)


@pytest.fixture
def run(savings):
    return partial(invoke, brokers=f"memory://{savings.name}")


@pytest.fixture
def admin(savings):
    with closing(connect(f"memory://{savings.name}")) as kafka:
        yield kafka.admin


def test_create_makes_what_a_dry_run_lists_once(savings, run, admin):
    needed = {row["topic"] for row in run("topics", "create", savings.spec, "--dry-run", "--json").rows}
    assert f"{savings.name}.Account.changelog" in needed
    assert run("topics", "check", savings.spec).code == 1
    assert admin.list_topics() == set()
    for status in ("created", "exists"):
        rows = run("topics", "create", savings.spec, "--json", "--set", "create_topics=false").rows
        assert {row["topic"]: row["status"] for row in rows} == dict.fromkeys(needed, status)
    assert admin.list_topics() == needed
    assert run("topics", "check", savings.spec)[:2] == (0, "")


def test_check_names_each_setting_that_would_lose_data(savings, run, admin):
    run("topics", "create", savings.spec)
    admin.set_config(f"{savings.name}.Account.changelog", {"cleanup.policy": "delete"})
    admin.add_partitions(f"{savings.name}.Account", 3)
    ran = run("topics", "check", savings.spec)
    partitions, policy = ran.out.splitlines()
    assert ran.code == 1
    assert "Account has 3 partitions" in partitions
    assert "Set cleanup.policy=compact" in policy


def test_commands_that_only_read_create_nothing(savings, run, admin):
    for words in (["state", "list", savings.spec, "Account"], ["dead-letters", "list", savings.spec]):
        assert run(*words).code == 2
    assert run("reset", savings.spec, "--yes").code == 0
    assert admin.list_topics() == set()


@pytest.mark.parametrize("given", ["spec", "name"])
def test_reset_needs_yes_and_deletes_only_the_apps_own_topics(savings, run, admin, given):
    others = {f"{savings.name}.reports", f"{savings.name}2.Account"}
    admin.create([TopicSpec(name, 1) for name in others])
    run("topics", "create", savings.spec)
    before = admin.list_topics()
    unconfirmed = run("reset", getattr(savings, given))
    assert (unconfirmed.code, admin.list_topics()) == (2, before)
    assert f"{savings.name}.Account.changelog" in unconfirmed.err
    assert run("reset", getattr(savings, given), "--yes").code == 0
    assert admin.list_topics() == {*others, f"{savings.name}-ledger", f"{savings.name}-resets"}
