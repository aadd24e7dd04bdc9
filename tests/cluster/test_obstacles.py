"""A region that cannot commit stands aside, and comes back by itself."""

import pytest

from streamshard.errors import ConfigurationError
from streamshard.kafka.protocol import MustAbort
from tests.support.counting import Load
from tests.support.regions import assert_exact


def set_clock_ahead(stage, actor):
    actor.connection.skew_ms = 2 * 3_600_000


def raising(error):
    def obstruct(stage, actor):
        def hook(connection, operation, phase):
            if connection is actor.connection and operation in ("transactor.commit", "transactor.flush"):
                raise error

        stage.kafka.on_call = hook

    return obstruct


def assert_served(stage, load, limit_s):
    load.send()
    stage.until(lambda: sum(map(len, stage.outputs().values())) >= load.sent.total(), limit_s)
    assert_exact(stage.outputs(), load.expected)


@pytest.mark.parametrize(
    ("obstruct", "cause", "limit_s"),
    [
        (set_clock_ahead, "clock", 1),
        (raising(ConfigurationError("This account lacks the ACL.")), "ACL", 1),
        (raising(MustAbort("It keeps aborting.")), "keeps aborting", 10),
    ],
    ids=["clock", "permission", "aborts"],
)
def test_region_that_cannot_commit_gives_up_its_shards_until_it_can(stage, caplog, obstruct, cause, limit_s):
    stage.share(a := stage.start("a", transaction_timeout=3), b := stage.start("b"))
    load = Load(stage.client, map(stage.key_on, range(4)))
    assert_served(stage, load, 1)
    obstruct(stage, a)
    assert_served(stage, load, limit_s)
    rebalances = b.count("rebalances")
    stage.advance(20, step_s=0.5)
    report = a.region.report()
    assert (a.shards, len(b.shards), b.count("rebalances")) == (set(), 4, rebalances)
    assert (report.is_ready, report.is_refused) == (False, cause != "keeps aborting")
    assert cause in report.problem
    assert cause in caplog.text
    a.connection.skew_ms, stage.kafka.on_call = 0, None
    stage.share(a, b)
    assert a.region.report().problem == ""
    assert_served(stage, load, 1)


def test_permission_that_was_never_there_is_a_wrong_configuration(stage):
    raising(ConfigurationError("This account lacks the ACL."))(stage, stage.start("a"))
    with pytest.raises(ConfigurationError, match="ACL"):
        stage.advance(5)
