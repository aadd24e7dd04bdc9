"""What can be checked of docker/ without an engine: the linters, and that it agrees with the product."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import kubernetes_validate
import pytest
import yaml

from streamshard.cli.common.apps import load_app
from streamshard.cli.hosting.run import run
from streamshard.config import load_settings
from streamshard.devbroker.jars import KAFKA_VERSION
from streamshard.http.health import STALLED_S
from streamshard.http.port import parse_address
from streamshard.region.process.supervisor import STOP_TIMEOUT_S

ROOT = Path(__file__).parents[2]
DOCKER = ROOT / "docker"


def lint(tool, *arguments):
    ended = subprocess.run([Path(sys.executable).with_name(tool), *arguments], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr


def instructions(name):
    text = (DOCKER / "Dockerfile").read_text().replace("\\\n", " ")
    return re.findall(rf"^{name} (.*)$", text, re.MULTILINE)


def settings_of(arguments, variables):
    """What the image's entry point would make of them."""
    assert json.loads(instructions("ENTRYPOINT")[0]) == ["streamshard"]
    assert arguments[0] == "run"
    assert load_app(run.make_context("run", arguments[1:]).params["app"]).entities
    image = dict(pair.split("=") for pair in shlex.split(instructions("ENV")[0]))
    return load_settings(environ={"STREAMSHARD_CONFIG": "", **image, **variables})


def test_dockerfile_passes_hadolint_and_drops_root():
    lint("hadolint", DOCKER / "Dockerfile")
    assert instructions("USER") == ["10001:10001"]


def test_image_is_built_from_everything_that_the_wheel_needs():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wheel = declared["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", declared["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    copied = {name for line in instructions("COPY") if "--from" not in line for name in line.split()[:-1]}
    admitted = set(re.findall(r"^!(.*)$", (DOCKER / "Dockerfile.dockerignore").read_text(), re.MULTILINE))
    assert copied == admitted == needed


def test_compose_file_runs_kafka_and_three_regions():
    lint("check-jsonschema", "--builtin-schema", "vendor.compose-spec", DOCKER / "compose.yaml")
    services = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
    kafka = services.pop("kafka")
    assert kafka["image"] == f"apache/kafka:{KAFKA_VERSION}"
    assert len({region["volumes"][0] for region in services.values()}) == len(services) == 3
    for region in services.values():
        settings = settings_of(region["command"], region["environment"])
        assert f"INSIDE://{settings.brokers}," in kafka["environment"]["KAFKA_ADVERTISED_LISTENERS"]
        assert region["volumes"][0].endswith(f":{settings.state_dir}")
        assert re.fullmatch(rf"127\.0\.0\.1:\d+:{parse_address(settings.http)[1]}", region["ports"][0])
        assert settings.http_token


def test_kubernetes_manifests_fit_the_schemas_and_the_settings():
    documents = list(yaml.safe_load_all((DOCKER / "kubernetes.yaml").read_text()))
    for document in documents:
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    pod = documents[0]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    settings = settings_of(container["args"], {e["name"]: e.get("value", "secret") for e in container["env"]})
    liveness = container["livenessProbe"]
    assert settings.http_token
    assert container["ports"][0]["containerPort"] == parse_address(settings.http)[1]
    assert {"name": "state", "mountPath": settings.state_dir} in container["volumeMounts"]
    assert STALLED_S + liveness["periodSeconds"] * liveness["failureThreshold"] > settings.hang_timeout
    assert pod["terminationGracePeriodSeconds"] > STOP_TIMEOUT_S
    container["livenessProb"] = container.pop("livenessProbe")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(documents[0], kubernetes_validate.latest_version(), strict=True)
