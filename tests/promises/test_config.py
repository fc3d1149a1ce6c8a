"""A config written for the release still loads, and what it leaves out means the same."""

import secrets
import shutil
import sqlite3
import tomllib
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow
FOLDER = Path(__file__).with_name("configs")
CONFIGS = ["everything.toml", "vault.toml"]


@pytest.fixture(scope="module")
def schema(release):
    return release.json("check --schema")


def keys_of(schema, path=""):
    """Each key with its schema. `*` is a name of the user's, and a guard's keys carry its name."""
    for choice in schema.get("anyOf", ()):
        yield from keys_of(choice, path)
    properties = schema.get("properties", {})
    path += "".join(f"({guard})" for guard in properties.get("guard", {}).get("enum", ()))
    inner = {"*": schema.get("additionalProperties"), "[]": schema.get("items"), **properties}
    for key, value in inner.items():
        if isinstance(value, dict):
            yield f"{path}/{key}", value | {"is required": key in schema.get("required", ())}
            yield from keys_of(value, f"{path}/{key}")


def keys_in(value, known, path=""):
    if isinstance(value, dict):
        path += f"({value['guard']})" if "guard" in value else ""
        for key, inner in value.items():
            here = f"{path}/{key}" if f"{path}/{key}" in known else f"{path}/*"
            yield here
            yield from keys_in(inner, known, here)


def test_the_configs_have_every_key_of_the_release(schema, released):
    known = {key for key, _ in keys_of(schema) if not key.endswith("[]")}
    configs = [tomllib.loads((FOLDER / name).read_text()) for name in CONFIGS]
    assert {key for config in configs for key in keys_in(config, known)} == known
    tests = tomllib.loads((FOLDER / "policy-tests.toml").read_text())["tests"]
    assert {key for test in tests.values() for key in test} == set(released["policy test keys"])


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_passes_check(today, home, monkeypatch, name):
    shutil.copytree(FOLDER, home, dirs_exist_ok=True)
    monkeypatch.setenv("MADE_UP", secrets.token_hex(8))
    for folder in ("project", "environment/bin"):
        Path(folder).mkdir(parents=True)
    Path("environment/bin/python").touch(0o755)
    Path("notes.py").write_text("def attributes(id):\n    return {}\n")
    Path("pins.json").write_text('{"version": 1, "servers": {}}')
    Path("vault.key").write_text(secrets.token_hex(32))
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = Ed25519PrivateKey.generate().private_bytes(*pem, serialization.NoEncryption())
    Path("audit.pem").write_bytes(key)
    sqlite3.connect("documents.db").close()
    Issuer(home)
    today.run(f"check -c {name}")


def test_every_key_keeps_its_default_and_takes_what_it_took(schema, today):
    old, new = dict(keys_of(schema)), dict(keys_of(today.json("check --schema")))
    assert old.keys() - new.keys() == set()
    for key, was in old.items():
        now = new[key]
        assert "default" not in was or now.get("default") == was["default"], key
        assert "enum" not in now or set(was["enum"]) <= set(now["enum"]), key
        assert now.get("maximum", float("inf")) >= was.get("maximum", float("inf")), key
        assert now["is required"] <= was["is required"], key
    added = {key for key in new.keys() - old.keys() if new[key]["is required"]}
    assert [key for key in added if key.rpartition("/")[0] in old] == []
