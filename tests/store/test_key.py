"""Where the state's key is kept, and what happens without it. The keyring is a stand-in."""

import asyncio
import contextlib
import os
import secrets
import subprocess

import pytest

from mantlet import cli, config
from mantlet.config.dlp import DlpSettings
from mantlet.dlp.tokens import Value
from mantlet.dlp.vault import open_vault
from mantlet.engine.setup import open_engine
from mantlet.model import SetupError
from mantlet.store import StoreError, open_store, sealing
from mantlet.store.key import NoKey, StateKey, system_keyring
from tests.support.configs import write_config
from tests.support.programs import MANTLET

VARIABLE = "MANTLET_STATE_KEY"
VALUE = Value("email", "ann@example.com")
FILES = {"files": {"builtin": "files", "roots": ["."]}}
BACKEND = """
import pathlib, time, keyring.backend, keyring.errors
HERE = pathlib.Path(__file__).parent
class Folder(keyring.backend.KeyringBackend):
    priority = 1
    def get_password(self, service, entry):
        while (HERE / "locked").exists():
            time.sleep(1)
        if (HERE / "refusing").exists():
            raise keyring.errors.KeyringLocked
        return (HERE / entry).read_text() if (HERE / entry).exists() else None
    def set_password(self, service, entry, secret):
        (HERE / entry).write_text(secret)
"""


async def found(state, key_file=None):
    """The key and its place, as a new process would find them."""
    with contextlib.closing(open_store(str(state))) as store:
        key = StateKey(store, str(state), key_file)
        return await key.derive("test"), await key.place()


@contextlib.asynccontextmanager
async def vault_in(state):
    with contextlib.closing(open_store(str(state))) as store:
        vault = await open_vault(DlpSettings(), store, StateKey(store, str(state)))
        yield vault
        await vault.close()


async def hide(state):
    async with vault_in(state) as vault:
        return (await vault.tokenize("ann", "crm", b"query", [VALUE]))[VALUE]


async def restores(state, token):
    async with vault_in(state) as vault:
        return token in await vault.resolve("ann", [token])


@pytest.fixture
def keyring(tmp_path, monkeypatch):
    (tmp_path / "folder_keyring.py").write_text(BACKEND)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "folder_keyring.Folder")
    monkeypatch.setattr(system_keyring, "serves", lambda _: True)
    monkeypatch.setattr(system_keyring, "_PATIENCE_SECONDS", 30)
    return tmp_path


def test_a_seal_opens_only_with_its_key_and_in_its_place():
    key = secrets.token_bytes(32)
    sealed = sealing.seal(key, b"text", b"here")
    assert sealing.unseal(key, sealed, b"here") == b"text"
    for wrong in ((bytes(32), sealed, b"here"), (key, sealed, b"there"), (key, "é", b"here")):
        with pytest.raises(sealing.BrokenSeal):
            sealing.unseal(*wrong)


async def test_a_folder_has_a_private_file_that_the_database_does_not_hold(state_folder):
    results = await asyncio.gather(*(found(state_folder) for _ in range(4)))
    [(_, place)], file = set(results), state_folder / "state.key"
    assert (place, file.stat().st_mode & 0o777) == ("file", 0o600)
    assert not any(file.read_bytes() in db.read_bytes() for db in state_folder.glob("mantlet.*"))


async def test_a_lost_or_wrong_file_destroys_nothing(state_folder, tmp_path, caplog):
    token, before = await hide(state_folder), await found(state_folder)
    file = state_folder / "state.key"
    moved = file.rename(tmp_path / "moved.key")
    with pytest.raises(NoKey, match="Put the file back"):
        await found(state_folder)
    assert await hide(state_folder) != token
    assert "only this process can restore" in caplog.text
    assert not file.exists()
    file.write_text(secrets.token_hex(32))
    with pytest.raises(NoKey, match="is not the one"):
        await found(state_folder)
    assert await found(state_folder, str(moved)) == before
    moved.replace(file)
    assert await restores(state_folder, token)


async def test_a_vault_with_its_key_in_the_database_keeps_it(state_folder):
    with contextlib.closing(open_store(str(state_folder))) as store:
        await store.secret("vault")
    assert await restores(state_folder, await hide(state_folder))
    assert not (state_folder / "state.key").exists()


@pytest.mark.parametrize(
    ("other", "problem"),
    [("", "Give every process the same"), ("b" * 64, "is not the one"), ("short", "32 to 4096")],
)
async def test_only_the_given_key_starts_a_gateway(tmp_path, monkeypatch, other, problem):
    file = write_config(tmp_path, FILES)
    for key, refusal in (("a" * 64, None), (other, problem), ("a" * 64, None)):
        monkeypatch.setenv(VARIABLE, key)
        with pytest.raises(SetupError, match=refusal) if refusal else contextlib.nullcontext():
            async with open_engine(config.load(file)):
                pass


def test_the_key_file_is_protected(tmp_path):
    (tmp_path / "outer.key").write_text(secrets.token_hex(32))
    loaded = config.load(write_config(tmp_path, FILES, state_key_file="outer.key"))
    assert str(tmp_path / "outer.key") in loaded.protected


@pytest.mark.slow
async def test_replicas_agree_without_a_key_and_lose_nothing_to_one(postgres, monkeypatch, caplog):
    state = postgres.create_database()
    token = await hide(state)
    [(key, place)] = set(await asyncio.gather(found(state), found(state)))
    assert place == "database"
    assert "a dump of the database" in caplog.text
    monkeypatch.setenv(VARIABLE, secrets.token_hex(32))
    assert await found(state) == (key, "given")
    assert await restores(state, token)
    monkeypatch.delenv(VARIABLE)
    with pytest.raises(StoreError, match=VARIABLE):
        await found(state)


@pytest.mark.slow
async def test_the_keyring_holds_the_key_and_a_locked_one_is_given_up_on(
    state_folder, keyring, monkeypatch
):
    key, place = await found(state_folder)
    assert (place, (state_folder / "state.key").exists()) == ("keyring", False)
    (keyring / "locked").touch()
    with monkeypatch.context() as patch:
        patch.setattr(system_keyring, "_PATIENCE_SECONDS", 0.3)
        with pytest.raises(NoKey, match="Unlock the keyring"):
            await found(state_folder)
    (keyring / "locked").unlink()
    assert await found(state_folder) == (key, place)


@pytest.mark.slow
async def test_without_a_keyring_the_file_serves(state_folder, keyring, monkeypatch):
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    assert (await found(state_folder))[1] == "file"


async def test_a_start_does_not_ask_the_keyring(tmp_path, keyring, monkeypatch):
    monkeypatch.setattr(system_keyring, "_ask", lambda *_: pytest.fail("the keyring was asked"))
    async with open_engine(config.load(write_config(tmp_path, FILES))):
        pass


def test_a_made_up_home_has_no_keyring(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    assert not system_keyring.serves(str(tmp_path / "mantlet"))


@pytest.mark.slow
async def test_the_command_resets_only_a_key_that_does_not_open(state_folder, tmp_path):
    def key(*words):
        env = {**os.environ, "HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path)}
        done = subprocess.run(
            [*MANTLET, "encryption", *words], env=env, capture_output=True, text=True
        )
        return done.returncode, done.stdout + done.stderr

    before = await found(state_folder)
    assert key() == (0, "The key is in the file state.key in the state's folder, and it opens.\n")
    assert "it was kept" in key("--reset")[1]
    (state_folder / "state.key").unlink()
    assert key()[0] == 2
    assert key("--reset")[0] == 0
    assert await found(state_folder) != before


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["locked", "refusing", "null", "fail"])
def test_a_reset_waits_for_the_keyring_to_answer(
    state_folder, keyring, monkeypatch, capsys, trouble
):
    before = asyncio.run(found(state_folder))
    with monkeypatch.context() as patch:
        (keyring / trouble).touch()
        if trouble == "locked":
            patch.setattr(system_keyring, "_PATIENCE_SECONDS", 0.3)
        elif trouble != "refusing":
            patch.setenv("PYTHON_KEYRING_BACKEND", f"keyring.backends.{trouble}.Keyring")
        assert reset(keyring, patch) == 2
    assert "Unlock the keyring" in capsys.readouterr().err
    (keyring / trouble).unlink()
    assert asyncio.run(found(state_folder)) == before


@pytest.mark.slow
def test_a_key_that_the_keyring_has_lost_is_reset(state_folder, keyring, monkeypatch):
    before = asyncio.run(found(state_folder))
    [entry] = keyring.glob("[0-9a-f]" * 16)
    entry.unlink()
    assert reset(keyring, monkeypatch) == 0
    assert asyncio.run(found(state_folder)) != before


def test_a_key_file_that_cannot_be_read_is_not_reset(state_folder, tmp_path, monkeypatch, capsys):
    asyncio.run(found(state_folder))
    (state_folder / "state.key").unlink()
    (state_folder / "state.key").mkdir()  # root could read a file, whatever its mode
    assert reset(tmp_path, monkeypatch) == 2
    assert "nothing was reset" in capsys.readouterr().err


def reset(home, monkeypatch):
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home))
    return cli.main(["encryption", "--reset"])
