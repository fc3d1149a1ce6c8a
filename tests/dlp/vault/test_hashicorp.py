"""The vault on a real HashiCorp Vault: what stays there, and what happens when it fails."""

# ruff: noqa: F811 - fixtures are imported

import contextlib
import http.server
import secrets
import threading

import hvac
import pytest

from mantlet.config.dlp import DlpSettings
from mantlet.dlp.tokens import Value
from mantlet.dlp.vault.hashicorp import SHARDS
from mantlet.dlp.vault.kv import Kv, check_url
from mantlet.model import Refused, SetupError
from tests.support.processes import free_port
from tests.support.vault import TTL, clock, hashicorp_vault, mounted, opened  # noqa: F401

MAIL = Value("email", "sales@example.com")
ABSENT = 404, b'{"errors": []}'
POLICY = {
    "data": ["create", "read", "update"],
    "metadata": ["read", "list", "delete"],
    "destroy": ["update"],
}


@pytest.fixture
def settings(hashicorp_vault):
    return mounted(hashicorp_vault)


def client(settings):
    return hvac.Client(settings["vault_url"], settings["vault_token"])


def with_least_rights(settings, **options):
    """The same settings, with a token that has only what the manual lists."""
    mount, root = settings["vault_mount"], client(settings)
    paths = {f"{mount}/{it}/mantlet/*": {"capabilities": may} for it, may in POLICY.items()}
    root.sys.create_or_update_policy(mount, {"path": paths})
    token = root.auth.token.create(policies=[mount], **options)["auth"]["client_token"]
    return settings | {"vault_token": token}


@contextlib.contextmanager
def stand_in(*answers):
    """A `Kv` on a server with these answers, for what a single real node never says."""
    left = list(answers)

    class Node(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = left.pop(0)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Location", "/moved")
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), Node) as node:
        threading.Thread(target=node.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{node.server_port}"
        try:
            with contextlib.closing(Kv(DlpSettings(vault_url=url, vault_token="any"))) as kv:
                yield kv
        finally:
            node.shutdown()


def every_version(settings, folder="mantlet/callers/"):
    """By path, all that can still be read there."""
    kv = client(settings).secrets.kv.v2
    at, found = {"mount_point": settings["vault_mount"]}, {}
    try:
        names = kv.list_secrets(folder, **at)["data"]["keys"]
    except hvac.exceptions.InvalidPath:
        return {}
    for path in (folder + name for name in names):
        if path.endswith("/"):
            found |= every_version(settings, path)
            continue
        found[path] = [
            kv.read_secret_version(path, int(n), raise_on_deleted_version=True, **at)["data"]
            for n, version in kv.read_secret_metadata(path, **at)["data"]["versions"].items()
            if not version["destroyed"]
        ]
    return found


@pytest.mark.slow
async def test_expired_values_are_destroyed_in_every_version(settings, state_folder, clock):
    twin = Value("email", MAIL.text.upper())  # one fingerprint, so one secret
    async with opened(state_folder, **with_least_rights(settings, no_default_policy=True)) as (
        vault,
        _,
    ):
        await vault.tokenize("a", "db", b"", [MAIL, twin])
        clock.advance(TTL - 1)
        await vault.tokenize("a", "db", b"", [twin])
        assert MAIL.text in str(every_version(settings))
        clock.advance(1)
        await vault.erase_expired()
        left = str(every_version(settings))
        assert (MAIL.text in left, twin.text in left) == (False, True)
        clock.advance(TTL)
        await vault.erase_expired()
        assert every_version(settings) == {}
        assert await vault.tokenize("a", "db", b"", [MAIL])


@pytest.mark.slow
async def test_a_batch_takes_few_requests(settings, state_folder, monkeypatch):
    requests, real = [], hvac.adapters.RawAdapter.request
    monkeypatch.setattr(
        hvac.adapters.RawAdapter, "request", lambda *a, **k: requests.append(1) or real(*a, **k)
    )
    async with opened(state_folder, **settings) as (vault, _):
        await vault.tokenize("a", "db", b"", [Value("ssn", str(n)) for n in range(2000)])
    assert SHARDS <= len(requests) < 5 * SHARDS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "words"),
    [("vault_token", "vault_token"), ("vault_mount", "vault_mount"), ("vault_url", "reached")],
)
async def test_a_failure_is_a_refusal_with_its_remedy(settings, state_folder, caplog, key, words):
    settings[key] = f"http://127.0.0.1:{free_port()}" if key == "vault_url" else "wrong"
    async with opened(state_folder, **settings) as (vault, _):
        with pytest.raises(Refused, match=words) as refused:
            await vault.tokenize("a", "db", b"", [MAIL])
    assert refused.value.rule == "dlp.vault_unavailable"
    assert MAIL.text not in repr(refused.value) + caplog.text


@pytest.mark.slow
async def test_a_missing_mount_is_not_taken_for_an_empty_one(settings, state_folder):
    async with opened(state_folder, **settings) as (vault, _):
        assert await vault.resolve("a", ["token"]) == {}
        client(settings).sys.disable_secrets_engine(settings["vault_mount"])
        for work in (lambda: vault.resolve("a", ["token"]), vault.erase_expired):
            with pytest.raises(Refused, match="vault_mount"):
                await work()


@pytest.mark.slow
async def test_no_value_is_written_to_a_kv_v1_engine(settings, state_folder, tmp_path):
    root, key = client(settings), tmp_path / "key"
    key.write_text(secrets.token_hex(32))
    settings["vault_mount"] = mount = f"team/{settings['vault_mount']}"
    root.sys.enable_secrets_engine("kv", path=mount)
    async with opened(state_folder, **settings, key_file=str(key)) as (vault, _):
        with pytest.raises(Refused, match="no KV v2 engine"):
            await vault.tokenize("a", "db", b"", [MAIL])
    assert root.list(f"{mount}/data/mantlet")["data"]["keys"] == ["probe"]


@pytest.mark.slow
@pytest.mark.parametrize("removal", ["delete_secret_versions", "destroy_secret_versions"])
async def test_secrets_that_an_operator_has_removed(settings, state_folder, removal):
    remove = getattr(client(settings).secrets.kv.v2, removal)
    async with opened(state_folder, **settings) as (vault, _):
        await vault.tokenize("a", "db", b"", [MAIL])
        for path in (*every_version(settings), "mantlet/key"):
            remove(path, [1], mount_point=settings["vault_mount"])
        token = (await vault.tokenize("a", "db", b"", [MAIL]))[MAIL]
        assert (await vault.resolve("a", [token]))[token].value == MAIL
    async with opened(state_folder, **settings) as (vault, _):
        with pytest.raises(Refused, match="mantlet/key has been deleted"):
            await vault.resolve("a", [token])


@pytest.mark.slow
@pytest.mark.parametrize("renewable", [True, False])
async def test_the_token_is_renewed_if_it_can_be(settings, state_folder, renewable):
    limited = with_least_rights(settings, ttl="1h", renewable=renewable)
    async with opened(state_folder, **limited) as (vault, _):
        await vault.erase_expired()
    assert ("last_renewal" in client(limited).auth.token.lookup_self()["data"]) is renewable


@pytest.mark.parametrize(
    ("status", "words"),
    [(307, "redirected"), (404, "vault_mount"), (429, "quota"), (501, "initialized")],
)
def test_other_answers_are_refusals(status, words):
    with stand_in((status, b"a page"), ABSENT) as kv, pytest.raises(Refused, match=words):
        kv.read("key")


def test_a_node_that_lags_is_asked_again_but_not_for_ever(monkeypatch):
    monkeypatch.setattr("urllib3.Retry.sleep", lambda *_: None)
    lagging = 412, b'{"errors": ["required index state not present"]}'
    with stand_in(lagging, ABSENT, *[lagging] * 4, ABSENT) as kv:
        assert kv.read("key") == (0, None)
        with pytest.raises(Refused, match="failed"):
            kv.read("key")


def test_only_loopback_may_go_without_tls():
    for url in ("https://vault.example:8200", "http://localhost:8200", "http://[::1]"):
        check_url(url)
    for url in (
        *("http://vault.example", "http://127.0.0.1.example", "http://a.example\\@localhost"),
        *("https://user@vault.example", "vault.example", "https://", "https://a:b", "ftp://[::1]"),
    ):
        with pytest.raises(SetupError, match="https://"):
            check_url(url)
