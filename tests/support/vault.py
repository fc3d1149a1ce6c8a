"""A real HashiCorp Vault in development mode, on loopback. It keeps everything in memory."""

import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.processes import START_SECONDS, free_port
from tests.support.programs import require

# The server runs for as long as this shell's stdin is open, which ends however the tests end.
_KEEPER = '"$@" & read -r word; kill -KILL $!; wait'


@pytest.fixture(scope="session")
def hashicorp_vault():
    """One server for the whole run, with a KV v2 engine at `secret`."""
    with VaultServer() as server:
        yield server


class VaultServer:
    """`with VaultServer() as server:`, then use `server.url` and `server.token`."""

    def __enter__(self):
        program, address = require("vault"), f"127.0.0.1:{free_port()}"
        self.url, self.token = f"http://{address}", secrets.token_hex(16)
        self._home = Path(tempfile.mkdtemp(prefix="mantlet-vault-"))
        options = ["-dev", "-dev-no-store-token", f"-dev-listen-address={address}"]
        log = self._home / "log"
        with log.open("wb") as output:
            self._keeper = subprocess.Popen(
                ["/bin/sh", "-c", _KEEPER, "keeper", program, "server", *options],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env={"PATH": os.defpath, "HOME": self._home, "VAULT_DEV_ROOT_TOKEN_ID": self.token},
                start_new_session=True,  # a signal to the tests' group must spare the keeper
            )
        deadline = time.monotonic() + START_SECONDS
        while "Root Token:" not in (text := log.read_text(errors="replace")):
            if time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(f"Vault did not start:\n{text}")
            time.sleep(0.02)
        return self

    def __exit__(self, *_):
        self._keeper.communicate(timeout=START_SECONDS)
        shutil.rmtree(self._home)
