"""The commands, on the user's own config, whose server tables have no command."""

import json
import os
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from mantlet.cli import main
from mantlet.config.hooks import user_config
from tests.support.clients import StdioClient, rule_of
from tests.support.configs import scripted

pytestmark = pytest.mark.slow


def test_each_command_finds_what_an_entry_has_left(tmp_path, state_folder, monkeypatch, capsys):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    file = Path(user_config())
    file.parent.mkdir(parents=True)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = Ed25519PrivateKey.generate().private_bytes(*form, serialization.NoEncryption())
    (file.parent / "audit.pem").write_bytes(key)
    (file.parent / "audit.pem").chmod(0o600)
    file.write_text(f"""
state = '{tmp_path / "kept"}'
audit.key_file = "audit.pem"
[servers."*"]
tools.echo.args.path = {{ guard = "path", access = "read" }}
[servers.notes]
roots = ['{tmp_path}']
""")
    entry = ["--name", "notes", "--user-config", "--", *scripted("handshake")["command"]]
    with StdioClient(entry) as client:
        client.open()
        assert not client.call("echo", path="notes.txt").get("isError")
        assert rule_of(client.call("echo", path=str(file))) == "path.protected"
    assert os.listdir(state_folder) == []

    def printed(*words):
        assert main(list(map(str, words))) == 0
        return capsys.readouterr().out

    for option in ([], ["-c", file]):
        assert "path.protected" in printed("audit", "log", *option)
        assert "Signed: up to" in printed("audit", "verify", *option)
        assert "path.protected" in printed("explain", *option)
        assert "notes/echo" in printed("pins", "list", *option)
        assert "test-client" in printed("callers", "list", *option)
    call = ["--tool", "notes/echo", "--args", json.dumps({"path": "/elsewhere"})]
    assert "path.outside_root" in printed("explain", "-c", file, *call)
    assert "echo(path): path guard" in printed("check", "-c", file)
    draft = json.loads(printed("learn", "-c", file, "--json"))["config"]
    assert "is valid" in printed("check", "-c", draft)
