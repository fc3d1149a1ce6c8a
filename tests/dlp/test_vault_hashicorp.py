"""The vault on a real HashiCorp Vault: what stays there, and what happens when it fails."""

# ruff: noqa: F811 - fixtures are imported

import http.server
import threading

import hvac
import pytest

from mantlet.dlp.tokens import Value
from mantlet.dlp.vault.hashicorp import SHARDS
from mantlet.dlp.vault.kv import check_url
from mantlet.model import Refused, SetupError
from tests.support.processes import free_port
from tests.support.vault import TTL, clock, hashicorp_vault, mounted, opened  # noqa: F401

MAIL = Value("email", "sales@example.com")


@pytest.fixture
def settings(hashicorp_vault):
    return mounted(hashicorp_vault)


def every_version(settings, folder="mantlet/callers/"):
    """By path, all that can still be read there."""
    kv = hvac.Client(settings["vault_url"], settings["vault_token"]).secrets.kv.v2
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
    async with opened(state_folder, **settings) as (vault, _):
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
async def test_a_redirect_is_not_followed(settings, state_folder):
    real = settings["vault_url"]

    class Standby(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", real + self.path)
            self.end_headers()

        do_LIST = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Standby) as standby:
        threading.Thread(target=standby.serve_forever, args=(0.01,), daemon=True).start()
        settings["vault_url"] = f"http://127.0.0.1:{standby.server_port}"
        async with opened(state_folder, **settings) as (vault, _):
            with pytest.raises(Refused, match="redirected"):
                await vault.tokenize("a", "db", b"", [MAIL])
        standby.shutdown()


def test_only_loopback_may_go_without_tls():
    for url in ("https://vault.example:8200", "http://localhost:8200", "http://[::1]"):
        check_url(url)
    for url in (
        *("http://vault.example", "http://127.0.0.1.example", "http://a.example\\@localhost"),
        *("https://user@vault.example", "vault.example", "https://", "https://a:b", "ftp://[::1]"),
    ):
        with pytest.raises(SetupError, match="https://"):
            check_url(url)
