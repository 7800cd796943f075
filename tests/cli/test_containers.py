"""The image and the compose file agree with the command line. No test here needs Docker."""

import json
import re
import shlex
import tomllib

import click
import pytest
import sqlalchemy as sa
import yaml

from shapetune.cli.group import commands
from shapetune.server.settings import Settings
from tests.sets import ROOT

DOCKERFILE = re.sub(r"\\\n", " ", (ROOT / "Dockerfile").read_text())
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
OURS = {name: service for name, service in SERVICES.items() if "build" in service}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def instructions(name, text=DOCKERFILE):
    return re.findall(rf"^{name} (.*)", text, re.MULTILINE)


def stage(target):
    return DOCKERFILE.split(f" AS {target}\n")[1].partition("\nFROM")[0]


def parsed(words):
    """The command's name, and its options."""
    root = click.Context(commands, **commands.context_settings)
    name, command, rest = commands.resolve_command(root, words)
    return name, command.make_context(name, rest, root).params


def test_the_images_commands_exist():
    for command in instructions("HEALTHCHECK .*CMD"):
        program, *arguments = json.loads(command)
        assert program in PROJECT["project"]["scripts"]
        assert parsed(arguments)[0] == "health"
    (default,) = instructions("CMD")
    assert parsed(json.loads(default))[0] == "serve"


def test_the_image_is_given_what_the_wheel_needs_and_nothing_else():
    wheel = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {"pyproject.toml", PROJECT["project"]["readme"], *wheel["packages"], *wheel["force-include"]}
    copied = {source for line in instructions("COPY") for source in line.split()[:-1]}
    ignored = (ROOT / ".dockerignore").read_text()
    assert copied == {path.partition("/")[0] for path in needed} == set(re.findall(r"^!(.*)", ignored, re.MULTILINE))
    assert "*" in ignored.splitlines()


@pytest.mark.parametrize("name", OURS)
def test_a_service_has_valid_settings_and_is_not_root(name, monkeypatch):
    service = OURS[name]
    target = stage(service["build"]["target"])
    image = dict(word.split("=", 1) for line in instructions("ENV", stage("base")) for word in shlex.split(line))
    for variable, value in (image | service["environment"]).items():
        if variable.startswith("SHAPETUNE_"):
            assert variable.removeprefix("SHAPETUNE_").lower() in {*Settings.model_fields, "locks"}
            monkeypatch.setenv(variable, value)
    settings, (command, options) = Settings(), parsed(service["command"])
    assert (settings.token, sa.make_url(settings.database).password) == (None, None)
    assert instructions("USER", target) == ["10001:10001"]

    for major in ("12", "13"):
        extras = set(re.search(r"/src\[(.*)\]", target)[1].replace("$CUDA", major).split(","))
        assert extras <= PROJECT["project"]["optional-dependencies"].keys()
    assert ("cuda13" in extras) == (options["devices"] == "cuda") == ("profiles" in service)
    mounts = dict(volume.split(":") for volume in service["volumes"])
    assert mounts[name] == image["SHAPETUNE_DATA"]
    if command == "worker":
        assert mounts["locks"] == image["SHAPETUNE_LOCKS"]
    else:
        assert service["ports"][0].endswith(f":{settings.port}")


@pytest.mark.parametrize("name", SERVICES)
def test_a_service_has_no_privilege_and_no_default_password(name):
    service = SERVICES[name]
    assert (service["cap_drop"], service["security_opt"]) == (["ALL"], ["no-new-privileges:true"])
    assert not service.keys() & {"privileged", "cap_add", "pid", "network_mode"}
    (password,) = (value for variable, value in service["environment"].items() if "PASSWORD" in variable)
    assert password.startswith("${POSTGRES_PASSWORD:?")
