"""Where settings come from, the files that we ship, and the manual's list."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from streamshard.config import load_settings, resolve, to_environ
from streamshard.config.fields import SETTINGS
from streamshard.errors import ConfigurationError
from streamshard.settings import Settings

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/configuration.md").read_text()


def test_flags_beat_variables_which_beat_the_file(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_text(
        'brokers = "file:1"\nrole = "file"\nmax_tasks = 5\n'
        '[kafka]\nclient.id = "file"\n"client.rack" = "file"\nlinger.ms = 3\n'
    )
    environ = {
        "STREAMSHARD_CONFIG": str(file),
        "STREAMSHARD_BROKERS": "variable:1",
        "STREAMSHARD_ROLE": "variable",
        "STREAMSHARD_KAFKA_CLIENT_ID": "variable",
        "STREAMSHARD_KAFKA_CLIENT_RACK": "variable",
    }
    resolved = resolve(None, {"brokers": "flag:1", "role": None}, {"client.id": "flag"}, environ)
    assert {name: (value, origin) for name, value, origin in resolved.rows() if origin != "default"} == {
        "brokers": ("flag:1", "flag"),
        "role": ("variable", "STREAMSHARD_ROLE"),
        "max_tasks": (5, str(file)),
        "kafka.client.id": ("flag", "-X"),
        "kafka.client.rack": ("variable", "STREAMSHARD_KAFKA_CLIENT_RACK"),
        "kafka.linger.ms": ("3", str(file)),
    }


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("session_timeout", "500ms", 0.5),
        ("hang_timeout", "2h", 7_200),
        ("keep_files", 0, 0),
        ("store_bytes", "1.5GB", 3 << 29),
        ("max_active", "1_000_000", 1_000_000),
        ("create-topics", "Off", False),
        ("replication", "none", None),
        ("log_level", "DEBUG", "debug"),
        ("http_hosts", "a.example, b.example", ("a.example", "b.example")),
    ],
)
def test_values_as_people_write_them(name, given, expected):
    assert getattr(load_settings(flags={name: given}, environ={}), name.replace("-", "_")) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"sesion_timeout = 5", r"no setting sesion_timeout \(from .*\)\. Did you mean session_timeout\?"),
        (b'"linger.ms" = 5', "goes in the kafka table"),
        (b'session_timeout = "soon"', "session_timeout .* must be seconds, or a duration"),
        (b"session_timeout = nan", "session_timeout .* must be seconds"),
        (b"max_tasks = 0", "max_tasks .* must be more than 0"),
        (b"max_tasks = true", "max_tasks .* must be a whole number"),
        (b'kafka = "x"', "must be a table"),
        (b"[kafka]\nacks = 1", r"acks cannot be set.*\(from .*settings\.toml\)"),
        (b'[kafka]\n"sasl.jaas.config" = "x"', "no Kafka property sasl.jaas.config"),
        (b"brokers = ", "not valid TOML"),
        (b"\xff\xfe", "not UTF-8"),
    ],
)
def test_mistake_in_a_file_is_named(tmp_path, content, message):
    (tmp_path / "settings.toml").write_bytes(content)
    with pytest.raises(ConfigurationError, match=message):
        load_settings(tmp_path / "settings.toml", environ={})


def test_misspelt_variable_is_refused_but_those_of_kubernetes_are_not():
    with pytest.raises(ConfigurationError, match="Did you mean STREAMSHARD_BROKERS"):
        load_settings(environ={"STREAMSHARD_BROKER": "kafka:9092"})
    injected = ["SERVICE_HOST", "PORT", "PORT_8080_TCP_ADDR", "KAFKA_SERVICE_PORT", "KAFKA_PORT_9092_TCP"]
    assert load_settings(environ={f"STREAMSHARD_{name}": "x" for name in injected}) == Settings()


def test_settings_survive_the_trip_through_variables():
    settings = replace(
        Settings(),
        kafka={"sasl.password": "p=a ss", "ssl.ca.location": "/ca.pem"},
        schema_registry={"basic.auth.user.info": "a:b"},
        replication=3,
        session_timeout=0.25,
        http_token="a b",
        http_hosts=("a", "b"),
    )
    assert load_settings(environ=to_environ(settings)) == settings


def test_secrets_are_hidden_in_rows_and_in_repr():
    flags = {
        "http_token": "s3cret",
        "kafka": {"sasl.password": "s3cret", "ssl.key.password": "s3cret", "ssl.key.pem": "s3cret"},
        "schema_registry": {"url": "https://me:s3cret@registry.example", "basic.auth.user.info": "me:s3cret"},
    }
    resolved = resolve(flags=flags, environ={})
    shown = f"{list(resolved.rows())} {resolved!r}"
    assert "s3cret" not in shown
    assert "registry.example" in shown


@pytest.mark.parametrize(("name", "replication"), [("laptop", 1), ("production", 3)])
def test_shipped_file_loads_also_with_its_commented_lines(tmp_path, name, replication):
    shipped = ROOT / f"config/{name}.toml"
    settings = load_settings(shipped, environ={})
    assert settings.replication == replication
    uncommented = re.sub(r"^# (?=\S+ = |\[)", "", shipped.read_text(), flags=re.MULTILINE)
    (tmp_path / "all.toml").write_text(uncommented)
    assert load_settings(tmp_path / "all.toml", environ={}) != settings


def test_manual_lists_every_setting_with_its_default():
    listed = dict(re.findall(r"^\| `([a-z_]+)` \| (?:`([^`]*)` )?\|", MANUAL, re.MULTILINE))
    assert listed.keys() == SETTINGS.keys(), "Bring docs/configuration.md up to date."
    assert load_settings(flags={n: text for n, text in listed.items() if text}, environ={}) == Settings()
    assert [name for name, text in listed.items() if not text and getattr(Settings(), name)] == []


def test_properties_that_the_manual_calls_refused_are():
    rows = MANUAL.partition("| Refused |")[2].splitlines()[2:]
    names = [name for row in rows for name in re.findall(r"`(.+?)`", row.split("|")[1])]
    assert "isolation.level" in names
    for name in names:
        with pytest.raises(ConfigurationError, match=f"{name} cannot be set"):
            load_settings(properties={name: "1"}, environ={})
