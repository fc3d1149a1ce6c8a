"""A process is told at start if it signs with another key than the others on its state."""

import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.configs import scripted, write_config
from tests.support.programs import MANTLET

pytestmark = pytest.mark.slow


def test_another_key_is_told_at_start_and_may_still_be_used(tmp_path):
    pem = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = Ed25519PrivateKey.generate().private_bytes(*pem, serialization.NoEncryption())
    (tmp_path / "new.pem").write_bytes(key)

    def is_told(*command, **audit):
        config = write_config(tmp_path, {"echo": scripted("handshake")}, audit=audit)
        argv = [*MANTLET, *command, "-c", config]
        done = subprocess.run(argv, input="", capture_output=True, text=True, check=True)
        return "another key" in done.stderr

    assert not is_told("run")
    assert is_told("run", key_file="new.pem")  # although nothing is signed yet
    assert not is_told("audit", "checkpoint", key_file="new.pem")
    assert not is_told("run", key_file="new.pem")
    assert is_told("audit", "checkpoint")
    assert is_told("run")  # it was the last to start, but a recent checkpoint has the other key
