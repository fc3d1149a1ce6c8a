"""A new guard is one class and one row."""

import json
import subprocess
import sys
import tomllib

import jsonschema
import pytest

from mantlet import Refused, SetupError
from mantlet.admin.doctor.guarded import GuardedServer, Listed
from mantlet.admin.doctor.tools import check_tools
from mantlet.admin.learn.narrowing import edits
from mantlet.cli import main
from mantlet.config import json_schema, load
from mantlet.engine.dry_run import dry_run
from mantlet.guards import registry
from mantlet.guards.contract import GuardSettings
from mantlet.mcp_calls import new_request
from mantlet.model import Caller, Resource
from tests.support.configs import write_config

TOOL = {"name": "dial", "inputSchema": {"properties": {"host": {}}}}


class PortArgument(GuardSettings, frozen=True, kw_only=True, tag="port"):
    """The port guard checks a host's port."""

    allow: tuple[int, ...]
    """The ports to accept."""

    def checker(self, scope):
        if not self.allow:
            raise ValueError("a port guard needs ports. Name some.")

        def check(value, beside):
            host, _, port = value.partition(":")
            if int(port) not in self.allow:
                raise Refused("port.closed", "use another port.")
            return value.lower(), [Resource("host", host.lower(), "connect")]

        return check


@pytest.fixture(autouse=True)
def registered():
    registry.GUARDS.append(PortArgument)
    yield
    registry.GUARDS.remove(PortArgument)


def config_with(folder, **keys):
    tools = {"dial": {"labels": [], "args": {"host": {"guard": "port", **keys}}}}
    return write_config(folder, {"one": {"command": ["x"], "tools": tools}})


async def test_the_engine_checks_each_value_with_it(tmp_path):
    config = load(config_with(tmp_path, allow=[443]))

    def dial(host):
        params = {"arguments": {"host": host}}
        call = new_request(Caller("c", "c"), "one", "tools/call", "dial", params, TOOL)
        return dry_run(config, call)

    allowed = await dial("A.test:443")
    assert (allowed.outcome, allowed.request.arguments) == ("allow", {"host": "a.test:443"})
    assert allowed.resources == (Resource("host", "a.test", "connect"),)
    assert (await dial(["a.test:443", "a.test:22"])).cause.rule == "port.closed"


@pytest.mark.parametrize(
    ("keys", "words"),
    [({}, "allow: missing"), ({"allow": []}, "needs ports"), ({"alow": [1]}, 'mean "allow"')],
)
def test_its_settings_are_checked_at_load(tmp_path, keys, words):
    with pytest.raises(SetupError, match=words):
        load(config_with(tmp_path, **keys))


def test_the_schema_knows_it(tmp_path):
    text = json_schema.text()
    assert "The ports to accept." in text
    validator = jsonschema.Draft7Validator(json.loads(text))
    for allow, is_valid in (([443], True), (["443"], False)):
        written = tomllib.loads(config_with(tmp_path, allow=allow).read_text())
        assert validator.is_valid(written) == is_valid


def test_check_doctor_and_learn_know_it(tmp_path, capsys):
    file = config_with(tmp_path, allow=[443])
    assert main(["check", "-c", str(file)]) == 0
    assert "dial(host): port guard, allow=443" in capsys.readouterr().out
    config = load(file)
    found = check_tools(GuardedServer(config, "one"), Listed([TOOL], ""))
    assert {finding.level for finding in found} == {"ok"}
    written = tomllib.loads(file.read_text())["servers"]["one"]
    assert list(edits("one", config.settings.servers["one"], written, set())) == []


def test_no_parser_is_loaded_with_the_registry():
    code = "import sys, mantlet.guards.fitting, mantlet.guards.registry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"ada_url", "pgparse", "sqlglot", "mantlet.guards.shell.parser"}.isdisjoint(loaded)
    assert not [name for name in loaded if name.endswith(".guard")]
