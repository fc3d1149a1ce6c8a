"""Token vaults for tests, and a real HashiCorp Vault in development mode, on loopback."""

import contextlib
import os
import secrets
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from mantlet.config.dlp import DlpSettings
from mantlet.dlp.vault import contract, open_vault
from mantlet.store import open_store
from mantlet.store.key import StateKey
from tests.support.processes import START_SECONDS, free_port
from tests.support.programs import require

TTL = 600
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


def mounted(server):
    """The `[dlp]` settings for a new, empty engine on `server`."""
    import hvac

    mount = secrets.token_hex(8)
    hvac.Client(server.url, server.token).sys.enable_secrets_engine("kv-v2", path=mount)
    kv = hvac.Client(server.url, server.token).secrets.kv.v2
    deadline = time.monotonic() + START_SECONDS
    while True:
        try:
            kv.read_configuration(mount)
            break
        except hvac.exceptions.InvalidRequest:  # a new engine needs a moment
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    place = {"vault_url": server.url, "vault_token": server.token, "vault_mount": mount}
    return {"vault": "hashicorp", **place}


@contextlib.asynccontextmanager
async def opened(folder, **settings):
    """A vault, and the store under it."""
    with contextlib.closing(open_store(str(folder))) as store:
        vault = await open_vault(
            DlpSettings(ttl_seconds=TTL, **settings), store, StateKey(store, str(folder))
        )
        try:
            yield vault, store
        finally:
            await vault.close()


class Clock:
    def __init__(self):
        self.now = contract.now()

    def advance(self, seconds):
        self.now += round(seconds * 1000)


@pytest.fixture
def clock(monkeypatch):
    """Stops the vaults' time, which then moves only by `advance`."""
    stopped = Clock()
    monkeypatch.setattr(contract, "now", lambda: stopped.now)
    return stopped
