"""Which code may start, given the code that ran before."""

from dataclasses import dataclass, make_dataclass

import pytest

from scripts.schemas import expected_files
from streamshard import App, Client, ConfigurationError, Entity, field
from streamshard.catalog import open_app
from streamshard.catalog.releases import admit, awaits_newer_code
from streamshard.codec import Schema
from streamshard.settings import Settings
from streamshard.testing.kafka import MemoryCluster
from tests.support.releases import extended, first, in_euros, release, renamed


class Estate:
    def __init__(self):
        self.cluster = MemoryCluster()
        self.kafka = self.cluster.connect()

    def start(self, app, role=""):
        self.catalog = open_app(self.kafka, self.cluster.clock, app, Settings())
        admit(self.catalog, app, role)
        return app

    def refusal(self, app):
        def releases():
            records = self.cluster.committed(("bank.schemas", 0))
            return [record.key() for record in records if not record.key().startswith(b"placement")]

        before = releases()
        with pytest.raises(ConfigurationError) as caught:
            self.start(app)
        assert releases() == before
        return str(caught.value)


@pytest.fixture
def estate():
    return Estate()


def having(options=None, **fields):
    """An app whose one entity has these fields, each given as its type and its default."""
    app = App("bank", shards=2)
    body = {name: default for name, (_, default) in fields.items()}
    body["__annotations__"] = {name: hint for name, (hint, _) in fields.items()}
    app.entity(type("Account", (Entity,), body), **(options or {}))
    return app


INT, STR = (int, 0), (str, "")
MIGRATED = {"version": 2, "migrate": lambda old, version: {}}


def test_a_field_that_is_gone_must_be_declared_for_as_long_as_it_may_be_stored(estate):
    estate.start(having(a=INT, b=INT))
    assert "Account.b is stored, but the code no longer has it" in estate.refusal(having(a=INT))
    assert 'was="b"' in estate.refusal(having(a=INT, c=INT))
    estate.start(having({"dropped": "b"}, a=INT))
    assert 'dropped=["b"]' in estate.refusal(having(a=INT, c=STR))


def test_a_changed_type_needs_a_version_and_a_migration(estate):
    estate.start(having(a=INT))
    assert "is stored as int, but is now str" in estate.refusal(having(a=STR))
    assert "migrate" in estate.refusal(having({"version": 2}, a=STR))
    estate.start(having(MIGRATED, a=STR))
    assert "stored at version 2" in estate.refusal(having(a=INT, b=INT))


def test_a_former_name_cannot_be_given_to_a_new_field(estate):
    estate.start(having(a=INT))
    estate.start(having(b=(int, field(default=0, was="a"))))
    assert "Account.a is the former name of b" in estate.refusal(having(a=INT, b=INT))
    estate.start(having(a=(int, field(default=0, was="b"))))


def test_a_renamed_class_would_start_empty_so_it_is_refused(estate):
    estate.start(release(first)[0])

    def wallet(name, dropped=()):
        app = App("bank", shards=2, dropped=dropped)
        first(app, name=name)
        return app

    assert 'name="Account"' in estate.refusal(wallet("Wallet"))
    estate.start(wallet("Wallet", dropped="Account"))


def test_an_operation_that_is_gone_must_be_declared(estate):
    estate.start(release(first)[0])
    assert '@op(was="deposit")' in estate.refusal(release(renamed, op_was=None)[0])
    app = estate.start(release(renamed, op_was=None, dropped="deposit")[0])
    assert not awaits_newer_code(estate.catalog, app, "Account", "deposit")


@pytest.mark.parametrize("declare", [extended, renamed, in_euros])
def test_old_code_starts_again_and_says_what_will_wait(estate, declare, caplog):
    for each in (first, declare, first, declare):
        estate.start(release(each)[0])
    assert caplog.text.count("This is old code for Account") == 1


def test_dropping_a_field_is_final_for_code_on_either_side(estate):
    estate.start(having(a=INT))
    estate.start(having(a=INT, b=INT))
    estate.start(having({"dropped": "b"}, a=INT))
    estate.start(having(a=INT))
    for app in (having(a=INT, b=INT), having(a=INT, b=INT, c=INT)):
        assert "Account.b was declared dropped, which is final" in estate.refusal(app)
    estate.start(having(MIGRATED, a=INT, b=INT))


def test_dropping_a_nested_field_is_final(estate):
    @dataclass
    class Line:
        sku: str = ""

    noted = make_dataclass("Line", [("sku", str, ""), ("note", str, "")])
    estate.start(having(lines=(list[noted], [])))
    estate.start(having({"dropped": "lines.note"}, lines=(list[Line], [])))
    assert "lines.note was declared dropped" in estate.refusal(having(lines=(list[noted], [])))


@pytest.mark.parametrize("is_client_first", [False, True])
def test_a_client_with_new_code_stops_no_region_and_its_messages_are_awaited(estate, is_client_first):
    old, (new, account) = release(first)[0], release(extended)
    if not is_client_first:
        estate.start(old)
    with Client(new, config=Settings(), kafka=estate.cluster.connect()) as client:
        client.send(account.annotate("a", "hello"))
        client.send(account.deposit("a", 1, "hello"))
    estate.start(old)
    assert awaits_newer_code(estate.catalog, old, "Account", "annotate")
    assert awaits_newer_code(estate.catalog, old, "Account", "deposit", "memo")
    assert not awaits_newer_code(estate.catalog, old, "Account", "anotate")
    assert not awaits_newer_code(estate.catalog, old, "Account", "deposit", "mem")
    estate.start(release(renamed)[0])


def test_a_region_speaks_only_for_the_types_of_its_role(estate):
    def with_role(**fields):
        app = having({"role": "heavy"}, **fields)
        app.entity(type("Light", (Entity,), {}))
        return app

    estate.start(with_role(a=INT, never_deployed=INT))
    estate.start(with_role(a=INT), "heavy")
    estate.start(with_role(b=INT))
    with pytest.raises(ConfigurationError, match=r"Account\.a is stored"):
        estate.start(with_role(b=INT), "heavy")


def test_a_region_publishes_the_schema_of_every_record_of_the_engine():
    running = Estate()
    running.start(release(first)[0])
    published = set(running.catalog.schemas.values())
    assert [name for name, text in expected_files().items() if Schema.parse(text) not in published] == []
