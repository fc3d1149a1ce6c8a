import json
import re
import textwrap
import tomllib
from pathlib import Path

import jsonschema
import pytest

from mantlet.cli import main
from mantlet.config import json_schema, load
from mantlet.config.servers import KINDS
from mantlet.model import SetupError
from tests.docs.manual import blocks

ROOT = Path(__file__).parents[2]
PUBLISHED = (ROOT / "mantlet.schema.json").read_text()
VALIDATOR = jsonschema.Draft7Validator(json.loads(PUBLISHED))
SERVER = '[servers.a]\ncommand = ["x"]\nroots = ["."]\n'


def configs():
    for block in blocks("toml"):
        if "tests" not in tomllib.loads(block.text):  # policy tests are another format
            yield block.page, block.text
    yield from (("examples", it.read_text()) for it in ROOT.glob("examples/**/mantlet.toml"))
    manifest = (ROOT / "deploy/kubernetes/configmap.yaml").read_text()
    yield "deploy", textwrap.dedent(re.search(r"mantlet.toml: \|\n((    .*\n|\n)+)", manifest)[1])


def keys_in(schema, path=""):
    for name, key in schema.get("properties", {}).items():
        yield f"{path}{name}", key
        yield from keys_in(key, f"{path}{name}.")
    for inner in (*schema.get("anyOf", ()), schema.get("additionalProperties")):
        if inner:
            yield from keys_in(inner, path)


def test_the_published_file_is_current(capsys):
    assert main(["check", "--schema"]) == 0
    is_current = capsys.readouterr().out == PUBLISHED
    assert is_current, "Run: mantlet check --schema > mantlet.schema.json"
    VALIDATOR.check_schema(VALIDATOR.schema)


def test_every_key_is_described_in_sentences():
    keys = list(keys_in(json.loads(json_schema.text())))
    assert {"state", "servers.tools.args.guard", "audit.s3.bucket"} <= dict(keys).keys()
    lacking = [name for name, key in keys if not re.fullmatch(r"[A-Z].+\.", key["description"])]
    assert not lacking, "Write a docstring beneath each of these fields."


@pytest.mark.parametrize("text", [pytest.param(text, id=name) for name, text in configs()])
def test_every_config_that_we_show_is_valid(text):
    tables = tomllib.loads(text)
    if "tools" in tables:  # some pages show only a part of a server's table
        tables = {"servers": {"a": tables}}
    for server in tables.get("servers", {}).values():
        if server.keys().isdisjoint(KINDS):
            server["command"] = ["x"]
    VALIDATOR.validate(tables)


@pytest.mark.parametrize(
    ("is_good", "text"),
    [
        (True, "#:schema ./mantlet.schema.json\n" + SERVER),
        (True, SERVER + "timeout_seconds = 1\nstart_seconds = 0.5"),
        (True, SERVER + 'tools.t.args.p = { guard = "path", access = "read" }'),
        (True, SERVER + 'tools."*".args.p = { restore = ["email"] }'),
        (True, SERVER + 'tools.t.labels = ["private"]\n[limits]\ncalls_per_minute = 1'),
        (False, 'polcy = "p"\n' + SERVER),
        (False, SERVER + 'root = ["."]'),
        (False, SERVER + 'pin = "no"'),
        (False, SERVER + 'mode = "warn"'),
        (False, SERVER + "env.A = 1"),
        (False, SERVER + 'url = "http://127.0.0.1/"'),
        (False, SERVER + 'tools.t.labels = ["secret"]'),
        (False, SERVER + "tools.t.args.p = {}"),
        (False, SERVER + 'tools.t.args.p = { access = "read" }'),
        (False, SERVER + 'tools.t.args.p = { guard = "paths" }'),
        (False, SERVER + 'tools.t.args.p = { guard = "sql" }'),
        (False, SERVER + 'tools.t.args.p = { guard = "path", dialect = "sqlite" }'),
        (False, SERVER + "[limits]\ncalls_per_minute = 0"),
        (False, SERVER + "[limits]\ncalls_per_minute = 1.5"),
        (False, SERVER + "[audit]\nretain_days = 40000"),
        (False, SERVER + '[audit.s3]\nprefix = "a"'),
        (False, '[servers.a]\ncommand = "x"'),
        (False, "[servers.a]\npin = true"),
    ],
)
def test_the_schema_and_the_loader_agree(is_good, text, tmp_path):
    assert VALIDATOR.is_valid(tomllib.loads(text)) == is_good
    (file := tmp_path / "m.toml").write_text(text)
    if is_good:
        assert load(file).settings.servers
    else:
        with pytest.raises(SetupError):
            load(file)
