import sys
import tomllib

import pytest

from mantlet.cli import main
from mantlet.config import extras
from tests.support.configs import scripted, write_config
from tests.support.programs import ROOT

DATABASE = "postgresql://db.example.com/mantlet"
PLAIN = scripted("handshake")
VAULT = {"vault": "hashicorp", "vault_url": "https://vault.example.com", "vault_token": "made-up"}
NEEDS = [
    ("postgres", PLAIN, {"state": DATABASE}),
    ("postgres", {"builtin": "sql", "database": DATABASE}, {}),
    ("otel", PLAIN, {"telemetry": {"otlp_endpoint": "https://collector.example.com"}}),
    ("s3", PLAIN, {"audit": {"s3": {"bucket": "audit", "retain_days": 30}}}),
    ("vault", PLAIN, {"dlp": VAULT}),
    ("names", PLAIN | {"dlp": {"name": "tokenize"}}, {}),
    ("wasm", {"builtin": "code", "sandbox": "wasm"}, {}),
]


@pytest.mark.parametrize(("extra", "server", "settings"), NEEDS)
def test_check_fails_only_without_the_extra(tmp_path, monkeypatch, capsys, extra, server, settings):
    check = ["check", "-c", str(write_config(tmp_path, {"s": server}, **settings))]
    monkeypatch.setitem(extras.MODULES, extra, ("json",))
    assert main(check) == 0, capsys.readouterr().err
    monkeypatch.setitem(extras.MODULES, extra, ("json", "not_installed.anywhere"))
    assert main(check) == 2
    assert f"pip install 'mantlet[{extra}]'" in capsys.readouterr().err


def test_a_plain_config_needs_none(tmp_path, monkeypatch):
    for modules in extras.MODULES.values():
        monkeypatch.setitem(sys.modules, modules[0], None)
    assert main(["check", "-c", str(write_config(tmp_path, {"s": PLAIN}))]) == 0
    assert main(["check", "-c", str(write_config(tmp_path, {"s": PLAIN}, state=DATABASE))]) == 2


def test_every_extra_is_known():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert extras.MODULES.keys() == project["optional-dependencies"].keys()
