"""Clients' configs in TOML, damaged ones in JSON, and Mantlet's own."""

import datetime
import json
import re
import tomllib
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from mantlet.admin import clients
from mantlet.admin.clients import changes, reading
from mantlet.config import spans
from mantlet.config.loading import load
from mantlet.config.spans import line_of
from mantlet.model import SetupError
from tests.fuzz.generators import altered, mutated, seeds, some, toml_text
from tests.support.client_configs import own_home  # noqa: F401
from tests.support.programs import ROOT

LETTERS = [*"ab\"'\\/#,.=[]{} é\n\u2028\x85", '"""', "''", "//", "/*"]
SCALARS = [1, -2.5, 1e30, float("inf"), True, datetime.datetime(2020, 1, 2, 3), datetime.time(4)]
NOISE = [*"\"'\\/*#,.:=[]{}\n\r\t \xa0\f", "//", "/*", "*/", '"""', "[[a]]\n", "null"]


def data(rng, depth):
    kind = rng.randrange(4 if depth else 2)
    if kind < 2:
        return some(rng, LETTERS, 4) if kind else rng.choice(SCALARS)
    items = [data(rng, depth - 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else {some(rng, LETTERS, 2): it for it in items}


def servers(rng):
    def server():
        if rng.random() < 0.6:
            needed = {"command": rng.choice(["x", "uv run 'a b'", "é\\#"])}
            optional = {"args": [some(rng, LETTERS, 4) for _ in range(rng.randrange(3))]}
            optional |= {"env": {it: some(rng, LETTERS, 3) for it in "AB"[: rng.randrange(3)]}}
        else:
            needed = {"url": "http://localhost/mcp"}
            optional = {"http_headers": dict.fromkeys(["A", "X-b"][: rng.randrange(3)], "a#")}
            optional |= {"bearer_token_env_var": "A", "env_http_headers": {"C": "D"}}
        optional |= {"extra": data(rng, 2)}
        members = [*needed.items(), *(it for it in optional.items() if rng.random() < 0.5)]
        return dict(rng.sample(members, len(members)))

    return {"s" + some(rng, LETTERS, 2): server() for _ in range(rng.randint(1, 3))}


def assert_spans_agree(text, kind, expected):
    for node in spans.scan(text, kind, (), 4, lines=kind == "toml"):
        if node.kind != "header":
            written = text[node.value : node.end]
            found = (
                spans.decoded(written, kind) if kind == "toml" else reading.decode(written, kind)
            )
            assert repr(found) == repr(reduce(getitem, node.path, expected)), text


def test_both_scanners_find_each_toml_key_where_tomllib_does():
    for rng in seeds(600):
        table = {"a": data(rng, 3), some(rng, LETTERS, 2): data(rng, 3)}
        text = toml_text(rng, table)
        assert tomllib.loads(text) == table
        if rng.random() < 0.5:
            text = mutated(rng, text, NOISE[:-2])
        try:
            table = tomllib.loads(text)
        except tomllib.TOMLDecodeError:
            continue
        if re.search(r"^\s*\[\[", text, re.MULTILINE):  # a path does not count such tables
            continue
        assert_spans_agree(text, "toml", table)
        for node in spans.scan(text, "toml", (), 1, lines=True):
            first = text.count("\n", 0, node.start) + 1
            assert line_of(text, node.path) <= first, text
            assert node.kind != "line" or line_of(text, node.path) == first, text


def plain_jsonc(text):
    """Token by token, without comments and without commas that follow the last value."""
    tokens = re.findall(r'(?s)"(?:\\.|[^"\\])*"|//[^\r\n]*|/\*.*?\*/|[\w.+-]+|[^ \t\r\n]', text)
    tokens = ["[", *(it for it in tokens if not it.startswith(("//", "/*"))), ""]
    kept = [
        it
        for before, it, after in zip(tokens, tokens[1:], tokens[2:], strict=False)
        if it != "," or before in ("[", "{") or after not in ("]", "}")
    ]
    return json.loads(" ".join(kept) or "{}")


def test_damaged_json_with_comments_is_read_as_a_plain_reader_reads_it():
    for rng in seeds(1000):
        text = json.dumps({"a": data(rng, 3)}, default=str, indent=rng.choice([None, 1]))
        text = mutated(rng, text, [*NOISE, "/**/", "//\n", ","])
        try:
            expected = plain_jsonc(text)
        except ValueError:
            expected = None
        try:
            found = reading.decode(text, "json")
        except reading.Malformed as error:
            assert expected is None or "given twice" in str(error), text  # noqa: PT017
        else:
            assert repr(found) == repr(expected), text
            if expected:
                assert_spans_agree(text, "json", expected)


def assert_wrapped_and_undone(text):
    file = Path("config.toml")
    file.write_bytes(text.encode())
    changes.apply(change := changes.protect(clients.read(file), "/opt/mantlet"))
    assert {it.status for it in change.outcomes} == {"protected"}, text
    assert change.text.count("¶") == text.count("¶"), text
    before, after = tomllib.loads(text), tomllib.loads(change.text)
    for name, old in before.pop("mcp_servers").items():
        new = after["mcp_servers"][name]
        assert new.get("extra") == old.get("extra"), text
        assert new.get("env", {}).items() >= old.get("env", {}).items(), text
    assert before.items() <= after.items(), text
    changes.apply(changes.undo(clients.read(file)))
    assert file.read_bytes() == text.encode(), text


@pytest.mark.slow
def test_toml_in_any_spelling_is_wrapped_and_comes_back_the_same():
    for rng in seeds(25):
        table = {"before": data(rng, 1), "mcp_servers": servers(rng), "after": {"a": data(rng, 1)}}
        text = toml_text(rng, table).removesuffix(rng.choice(["", "\n"]))
        assert_wrapped_and_undone(text.replace("\n", rng.choice(["\n", "\r\n"])))


def test_an_entry_may_be_dotted_keys_between_braces():
    assert_wrapped_and_undone('mcp_servers = {a.command = "x", b.command = "y", a.args = ["z"]}')


def test_a_member_is_removed_without_the_dotted_keys_before_it():
    assert_wrapped_and_undone('mcp_servers.a = {command = "x", env.A = "b", args = []}')


SETTINGS = [
    "${",
    "${NONE}",
    "${NONE:-}",
    "~",
    "~none/a",
    "..",
    ".",
    "a/" * 3000,
    "a" * 300,
    "(",
    "[",
]
SETTINGS += ["http://[", "https://a:0", "https://a:b", "https://a..b", "postgresql://[", "a{99999}"]
SETTINGS += ["https://℀", "sqlite:///a", "s3://", "'", "a b", "1/0s", "²", "0", "9" * 5000, 10**30]
SETTINGS += ["policy.cedar", "sql", "path", "url", "shell", "record", 3, 0.001, True, ["("], ["*"]]


def from_schema(rng, schema):
    """Settings of the right shape, with values that mostly are not what is meant."""
    schema = rng.choice(schema["anyOf"]) if "anyOf" in schema else schema
    if "enum" in schema or "const" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    kind = schema.get("type")
    if kind == "array":
        return [from_schema(rng, schema.get("items", {})) for _ in range(rng.randrange(3))]
    if kind == "object":
        if not (known := schema.get("properties")):
            name = rng.choice(["a", "a", "email", "*", "", "A b", "é"])
            return {name: from_schema(rng, schema.get("additionalProperties") or {})}
        names = [*schema.get("required", ()), *rng.choices(list(known), k=2)]
        return {name: from_schema(rng, known[name]) for name in names}
    wanted = {"integer": int, "number": float, "boolean": bool}.get(kind, str)
    return rng.choice([it for it in SETTINGS if type(it) is wanted])


def merged(one, other):
    if not (isinstance(one, dict) and isinstance(other, dict)):
        return other
    return one | {key: merged(one.get(key), it) for key, it in other.items()}


@pytest.mark.slow
def test_a_damaged_config_loads_or_gives_a_setup_error_that_is_fit_to_print(monkeypatch):
    manual = "".join(it.read_text() for it in sorted((ROOT / "docs").rglob("*.md")))
    examples = re.findall(r"(?s)```toml\n(.*?)```", manual)
    for name in re.findall(r"\$\{(\w+)", manual):
        monkeypatch.setenv(name, "https://example.com/a")
    schema = json.loads((ROOT / "mantlet.schema.json").read_text())["properties"]
    least = {"policy": "policy.cedar", "servers": {"a": {"command": ["x"]}}}
    file, loaded = Path("mantlet.toml"), 0
    Path("policy.cedar").touch()
    for rng in seeds(400):
        if rng.random() < 0.6:
            name = rng.choice([*schema, *["servers"] * 10])
            table = merged(least, {name: from_schema(rng, schema[name])})
        else:
            table = altered(rng, least | tomllib.loads(rng.choice(examples)), SETTINGS)
        text = toml_text(rng, table) if isinstance(table, dict) else str(table)
        if rng.random() < 0.15:
            text = mutated(rng, text, NOISE)
        file.write_bytes(text.encode(errors="replace"))
        try:
            loaded += bool(load(file).settings.servers)
        except SetupError as error:
            assert re.match(r"mantlet\.toml:\d+: ", str(error)), text  # noqa: PT017
            assert str(error).isprintable(), text  # noqa: PT017
    assert loaded > 20
