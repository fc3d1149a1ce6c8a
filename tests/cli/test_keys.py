"""`mantlet keys`, and `mantlet callers suspend --unseen`, beside running gateways."""

import asyncio
import json
import time

import pytest

from mantlet.cli import main
from mantlet.config import load
from mantlet.dlp import find
from mantlet.gateway.http import auth as http_auth
from mantlet.identity.bearer import Authenticator, Challenge
from mantlet.store import open_store
from tests.support.clients import HttpClient, rule_of
from tests.support.configs import audit_records, scripted, write_config
from tests.support.processes import serving
from tests.support.tokens import Issuer

EVERYONE = "permit (principal, action, resource);"


@pytest.fixture
def configure(tmp_path):
    def configure(policy=EVERYONE, state="state", **auth):
        servers, auth = {"one": scripted("handshake")}, {"api_keys": True} | auth
        return write_config(tmp_path, servers, policy=policy, state=state, auth=auth)

    return configure


@pytest.fixture
def run(capsys, tmp_path):
    def run(words, status=0):
        assert main([*words.split(" "), "-c", str(tmp_path / "mantlet.toml")]) == status
        out, err = capsys.readouterr()
        return err if status else out.strip()

    return run


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def id_of(key):
    return key.split("_")[1]


def refusal_of(url, headers):
    with HttpClient(url, headers=headers) as client:
        client.open()
        result = client.call("echo")
        return rule_of(result) if result.get("isError") else None


@pytest.fixture
async def gate(configure, run):
    """An authenticator with keys alone, and a key that it accepts."""
    config = load(configure())
    key = await asyncio.to_thread(run, "keys create job --scope read --expires 1h")
    store = open_store(config.state)
    yield Authenticator(config.settings.auth, store), key, store
    store.close()


async def challenge_for(auth, headers):
    with pytest.raises(Challenge) as caught:
        await auth.authenticate("POST", headers)
    return caught.value


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_key_works_on_every_replica_until_it_is_revoked(configure, run, request, database):
    state = "state"
    if database == "postgres":
        state = request.getfixturevalue("postgres").create_database()
    config = configure('permit (principal in Team::"jobs", action, resource);', state)
    old, new = (run("keys create nightly --team jobs") for _ in range(2))
    teamless = run("keys create ana")
    with serving(config) as first, serving(config) as second:
        assert [refusal_of(url, bearer(old)) for url in (first, second)] == [None, None]
        assert refusal_of(first, bearer(teamless))
        run(f"keys revoke {id_of(old)}")
        for url in (first, second):
            status, headers, _ = HttpClient(url, headers=bearer(old)).exchange("POST", "{}")
            assert (status, "revoked" in headers["WWW-Authenticate"]) == (401, True)
            assert refusal_of(url, bearer(new)) is None
    records = audit_records(config)
    changes = [(r["action"], r["key"]) for r in records if r["event"] == "key"]
    assert sorted(changes) == sorted(
        [*(("create", id_of(key)) for key in (old, new, teamless)), ("revoke", id_of(old))]
    )
    calls = [r["caller"] for r in records if r.get("outcome") == "allow" and r.get("tool")]
    assert {(c["subject"], c["client_id"]) for c in calls} == {
        ("key:nightly", id_of(key)) for key in (old, new)
    }


def test_a_key_is_shown_once_and_kept_nowhere(configure, run, tmp_path):
    configure()
    assert run("keys list --json") == "[]"
    key = run("keys create ana --team b --team a")
    [entry] = json.loads(run("keys list --json"))
    assert (entry["id"], entry["subject"], entry["teams"]) == (id_of(key), "key:ana", ["a", "b"])
    secret = key.rpartition("_")[2]
    assert secret not in run("keys list") + run("audit export")
    assert not any(secret.encode() in file.read_bytes() for file in tmp_path.glob("state/*.*"))
    assert [key] == [key[found.start : found.end] for found in find(key)]


def test_revoking_by_name_or_by_the_key_itself(configure, run):
    configure()
    keys = [run(f"keys create {name}") for name in ("ana", "ana", "bo", "cy")]
    assert run("keys revoke ana").count("Revoked") == 2
    assert "already" in run("keys revoke key:ana")
    run(f"keys revoke {keys[2]}")
    assert "no key has" in run("keys revoke nobody", status=2)
    listed = json.loads(run("keys list --json"))
    assert [entry["subject"] for entry in listed if entry["status"] == "active"] == ["key:cy"]


@pytest.mark.parametrize(
    ("words", "auth", "problem"),
    [
        ("ana", {"api_keys": False}, "api_keys = true"),
        *((name, {}, "not a name") for name in ("Ana", "a:b", "a" * 65, "0123456789ab")),
        ("ana --team \x1b", {}, "--team"),
        ('ana --scope "', {}, "--scope"),
        ("ana --team admins", {"dpop_teams": ["admins"]}, "DPoP"),
        *((f"ana --expires {time}", {}, "--expires") for time in ("0s", "731d")),
    ],
)
def test_a_key_that_cannot_work_is_not_made(configure, run, tmp_path, words, auth, problem):
    configure(**auth)
    assert problem in run(f"keys create {words}", status=2)
    assert not (tmp_path / "state").exists()


async def test_only_the_whole_key_passes_and_only_in_time(gate, monkeypatch):
    auth, key, _ = gate
    caller = await auth.authenticate("POST", bearer(key))
    assert (caller.id, caller.scopes, caller.token.text) == ("key:job", {"read"}, "")
    for wrong in (key[:-1], key + "0", id_of(key), "mantlet_\udcff"):
        assert (await challenge_for(auth, bearer(wrong))).rule == "auth.invalid_key"
    monkeypatch.setattr(time, "time", lambda: caller.token.expires)
    assert "expired" in (await challenge_for(auth, bearer(key))).message


async def test_with_keys_alone_nobody_is_sent_to_sign_in(gate):
    auth, _, _ = gate
    assert auth.metadata_paths == ()
    assert (await challenge_for(auth, {})).headers == {"WWW-Authenticate": 'Bearer realm="Mantlet"'}


async def test_a_key_needs_the_config_and_the_state(gate, configure, run, tmp_path):
    auth, key, store = gate
    issuer = Issuer(tmp_path).settings
    beside = Authenticator(load(configure(**issuer)).settings.auth, store)
    assert await beside.authenticate("POST", bearer(key))
    off = Authenticator(load(configure(**issuer, api_keys=False)).settings.auth, store)
    assert (await challenge_for(off, bearer(key))).status == 401
    admin = await asyncio.to_thread(lambda: configure() and run("keys create a --team admins"))
    bound = Authenticator(load(configure(dpop_teams=["admins"])).settings.auth, store)
    assert (await challenge_for(bound, bearer(admin))).rule == "auth.dpop_required"
    await store.write(lambda tx: tx.execute("UPDATE api_keys SET about = '{}'"))
    assert (await challenge_for(auth, bearer(key))).status == 503


async def test_revoking_ends_an_open_stream(gate, run, monkeypatch):
    auth, key, _ = gate
    monkeypatch.setattr(http_auth, "RECHECK_SECONDS", 0.01)
    ended = asyncio.Event()
    with http_auth.at_expiry(await auth.authenticate("POST", bearer(key)), ended.set):
        await asyncio.sleep(0.05)
        assert not ended.is_set()
        await asyncio.to_thread(run, "keys revoke job")
        await ended.wait()


@pytest.mark.slow
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_caller_is_suspended_before_a_first_call(configure, run, tmp_path, request, database):
    state = "state"
    if database == "postgres":
        state = request.getfixturevalue("postgres").create_database()
    (tmp_path / "partner").mkdir()
    ours = Issuer(tmp_path, subject_claim="email")
    partner = Issuer(tmp_path / "partner", issuer="https://partner.example.org")
    config = configure(state=state, issuers={"partner": partner.settings}, **ours.settings)
    key = run("keys create job")
    assert "--unseen" in run("callers suspend ana@example.com", status=2)
    stopped = {
        "ana@example.com": ours.headers("1", email="ana@example.com"),
        "partner:bo": partner.headers("bo"),
        "key:job": bearer(key),
    }
    for name in (*stopped, "cy@example.com"):
        run(f"callers suspend {name} --unseen")
    assert run("callers list").count("last seen  never") == 4
    run("callers restore cy@example.com")
    others = [
        ours.headers("2", email="bo"),
        ours.headers("3", email="cy@example.com"),
        partner.headers("ana@example.com"),
    ]
    with serving(config) as url:
        assert [refusal_of(url, headers) for headers in others] == [None] * 3
        for name, headers in stopped.items():
            assert [refusal_of(url, headers) for _ in range(2)] == ["anomaly.suspended"] * 2
            run(f"callers restore {name}")
            assert refusal_of(url, headers) is None
    assert "never" not in run("callers list")
