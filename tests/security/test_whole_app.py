"""A whole app over TLS with SCRAM. Each account has exactly the ACLs that the manual lists for it."""

import re
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from streamshard import Client
from streamshard.kafka import connect
from tests.support import savings as apps
from tests.support.invoking import invoke
from tests.support.regions import PATIENCE_S, Regions, outputs
from tests.support.waiting import wait_for

MANUAL = (Path(__file__).parents[2] / "docs/security.md").read_text()
REGION, OPERATOR, CREATOR = "A region", "An operator", "Creating and deleting the app"
BY_NAME, WITH_CODE = "A client with the app's name", "A client with the app's code"
_RESOURCES = {"Topic": "topic", "Group": "group", "TransactionalId": "transactional_id"}


def listed(heading):
    section = MANUAL.partition(f"### {heading}\n")[2].partition("\n#")[0]
    rows = re.findall(r"^\| (\w+) \| `(.+?)` \| (.+?) \|", section, re.MULTILINE)
    assert rows, heading
    return [(kind, name, each) for kind, name, operations in rows for each in operations.split(", ")]


def variables(account):
    return {f"STREAMSHARD_KAFKA_{n.upper().replace('.', '_')}": v for n, v in account.properties.items()}


def run_as(account, *words):
    ran = invoke(*words, brokers=account.address, env=variables(account))
    assert account.properties["sasl.password"] not in ran.out + ran.err
    return ran


@pytest.fixture
def savings(tmp_path):
    return apps.install(tmp_path)


@pytest.fixture
def account_for(secure_broker, savings):
    def make(*headings, without=None):
        account = secure_broker.account()
        for kind, name, operation in (acl for h in headings for acl in listed(h) if acl != without):
            ours = name.replace("bank", savings.name).replace("ledger", savings.app.topics[0])
            secure_broker.allow(account, _RESOURCES[kind], ours.rstrip("*"), operation, prefixed="*" in name)
        return account

    return make


def test_whole_app_runs_with_the_least_acls_and_shows_no_secret(savings, account_for, tmp_path):
    creator, operator, region = account_for(OPERATOR, CREATOR), account_for(OPERATOR), account_for(REGION)
    named, coded = account_for(BY_NAME), account_for(BY_NAME, WITH_CODE)
    secret = region.properties["sasl.password"]
    (tmp_path / "rows.csv").write_text("account,amount\nalice,100\nbob,7\n")

    assert run_as(creator, "topics", "create", savings.spec).code == 0
    assert run_as(region, "topics", "check", savings.spec).code == 0
    load = ["Account", "deposit", "--file", tmp_path / "rows.csv", "--key", "account"]
    assert run_as(operator, "produce", savings.spec, *load).code == 0
    assert run_as(named, "produce", savings.name, "Account", "share", "bob", '{"ways": 0}').code == 0

    env = variables(region) | {"STREAMSHARD_KAFKA_DEBUG": "security,conf"}
    settings = {"log_level": "debug", "create_topics": False, "snapshot_every": 2}
    with Regions(savings.spec, region.address, tmp_path, env=env, settings=settings) as regions:
        process = regions.start("--workers", "2")
        withdraw = ["Account", "withdraw", "alice", '{"amount": 30}', "--timeout", "120"]
        assert run_as(named, "call", savings.name, *withdraw) == (0, "70\n", "")
        with Client(savings.app, coded.address, config={"kafka": coded.properties}) as client:
            assert client.call(savings.Account.deposit("bob", 1), timeout=120) == 8
            assert client.read(savings.Account, "alice").balance == 70
        assert len(run_as(named, "state", "list", savings.name, "Account", "--json").rows) == 2
        assert len(run_as(operator, "dead-letters", "redrive", savings.name, "--json").rows) == 1
        wait_for(lambda: run_as(operator, "status", savings.name).out.count("running") >= 2)

        for each in [psutil.Process(process.pid), *process.workers()]:
            assert secret not in " ".join(each.cmdline())
        assert len(process.workers()) == 2
        assert secret not in run_as(operator, "status", savings.name, "--json").out
        assert secret not in run_as(operator, "events", savings.name, "--json").out
        assert process.stop() == 3
        assert "SCRAM" in process.log
        assert secret not in process.log
        assert "lacks the ACL" not in process.log

    assert run_as(named, "state", "get", savings.name, "Account", "bob").code == 0
    assert run_as(creator, "reset", savings.spec, "--yes").code == 0


def test_output_is_written_and_each_acl_that_a_region_lacks_is_named(
    savings, account_for, secure_broker, tmp_path
):
    root = secure_broker.root
    for operation in ("deposit", "withdraw"):
        assert run_as(root, "produce", savings.spec, "Account", operation, "alice", '{"amount": 1}').code == 0
    needed = [acl for acl in listed(REGION) if acl[2] != "Delete"]
    with Regions(savings.spec, root.address, tmp_path) as regions:
        for kind, name, operation in needed:
            account = account_for(REGION, without=(kind, name, operation))
            process = regions.start(state="same", env=variables(account))
            if (name, operation) == ("ledger", "DescribeConfigs"):
                process.wait_for_log("waits for a retry")
                assert process.stop() == 0
            else:
                assert process.wait() == 2, (kind, name, operation)
            assert re.search(rf"lacks the ACL \w+ on {kind} {savings.name}", process.log)
            assert "Traceback" not in process.log
        process = regions.start(state="same", env=variables(account_for(REGION)))
        with closing(connect(root.address, root.properties)) as kafka:
            wait_for(lambda: outputs(kafka, savings.app.topics[0]), PATIENCE_S, "the output")
            assert process.stop() == 0
            assert outputs(kafka, savings.app.topics[0]) == {"alice": [{"amount": 1}]}


def test_each_acl_that_a_client_lacks_is_named(savings, account_for, secure_broker):
    assert run_as(secure_broker.root, "topics", "create", savings.spec).code == 0
    call = ["call", savings.name, "Account", "close", "alice"]
    read = ["state", "get", savings.name, "Account", "alice"]
    for acl in listed(BY_NAME):
        kind, name, _ = acl
        is_for_reads = kind == "Group" or name.endswith("changelog")
        ran = run_as(account_for(BY_NAME, without=acl), *(read if is_for_reads else call))
        assert ran.code == 2, ran.err
        assert f"on {kind} {name.replace('bank', savings.name)}. " in ran.err


def test_wrong_password_is_one_line_that_does_not_show_it(secure_broker):
    account = secure_broker.root._replace(
        properties=secure_broker.root.properties | {"sasl.password": "not-the-password"}
    )
    ran = run_as(account, "status", "bank")
    assert ran.code == 2
    (line,) = ran.err.splitlines()
    assert "refused the login" in line


def test_check_names_each_acl_that_a_region_lacks(savings, account_for, secure_broker):
    assert run_as(secure_broker.root, "topics", "create", savings.spec).code == 0
    ran = run_as(account_for(WITH_CODE), "topics", "check", savings.spec)
    assert ran.code == 1
    for kind, name, operation in listed(REGION):
        if (name, operation) != ("bank.*", "DescribeConfigs"):
            ours = name.replace("bank", savings.name).replace("ledger", savings.app.topics[0]).rstrip("*")
            assert re.search(rf"lacks the ACL {operation} on {kind} (\S+, )*{re.escape(ours)}", ran.out), name


def test_topics_of_an_account_that_may_not_delete_keep_a_retention(savings, account_for, secure_broker):
    account = account_for(OPERATOR, CREATOR, without=("Topic", "bank.*", "Delete"))
    assert run_as(account, "topics", "create", savings.spec).code == 0
    names = [f"{savings.name}.Account", f"{savings.name}.dead-letters"]
    with closing(connect(account.address, account.properties)) as kafka:
        days = [int(kafka.admin.configs(names)[name]["retention.ms"]) // 86_400_000 for name in names]
        assert days == [7, 90]
        assert run_as(secure_broker.root, "topics", "create", savings.spec).code == 0
        assert [config["retention.ms"] for config in kafka.admin.configs(names).values()] == ["-1", "-1"]
