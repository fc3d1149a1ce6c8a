"""Tokens from a real OpenID provider, carried by the official client."""

import base64
import hashlib
import secrets
import time

import httpx2
import pytest
from joserfc import jwt
from joserfc.jwk import ECKey
from mcp import Client
from mcp.client.oauth import ClientCredentialsAuth
from mcp.client.streamable_http import streamable_http_client

from tests.support.configs import audit_records, scripted, write_config
from tests.support.processes import announced, free_port, listening
from tests.support.programs import MANTLET, ROOT, TOOLS, node_env, require

pytestmark = pytest.mark.slow

WORKLOAD, SECRET = "sales-workload", secrets.token_urlsafe()
POLICY = """
permit (principal in Team::"sales", action == Action::"call", resource == Tool::"one/echo");
permit (principal, action == Action::"call", resource == Tool::"one/inspect")
when { principal.scopes.contains("tools:inspect") };
"""
both_generations = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture(scope="module")
def issuer():
    programs = TOOLS / "npm" / "programs"
    if not (programs / "node_modules" / "oidc-provider").exists():
        pytest.skip("`oidc-provider` is not installed; `python3 scripts/test.py` installs it")
    command = [require("node"), ROOT / "tests" / "node" / "provider.mjs", "{port}", programs]
    with listening(command, env={**node_env(), "CLIENT_SECRET": SECRET}, path="") as provider:
        yield provider.url


@pytest.fixture(scope="module")
def served(issuer, tmp_path_factory):
    """The gateway is told the issuer alone, and discovers its keys."""
    port = free_port()
    auth = {"issuer": issuer, "audience": f"http://127.0.0.1:{port}/mcp"}
    folder, servers = tmp_path_factory.mktemp("oidc"), {"one": scripted("handshake")}
    config = write_config(folder, servers, policy=POLICY, auth=auth, state="state")
    with announced([*MANTLET, "serve", "-c", config, "--port", str(port)]) as gateway:
        gateway.config = config
        yield gateway
        assert "Traceback" not in gateway.stderr


def grant(issuer, resource, key=None):
    endpoint = httpx2.get(f"{issuer}/.well-known/openid-configuration").json()["token_endpoint"]
    form = {"grant_type": "client_credentials", "resource": resource}
    headers = {"DPoP": proof(key, "POST", endpoint)} if key else {}
    answer = httpx2.post(endpoint, data=form, headers=headers, auth=(WORKLOAD, SECRET)).json()
    assert answer["token_type"] == ("DPoP" if key else "Bearer")
    return answer["access_token"]


def proof(key, method, url, token=None):
    header = {"typ": "dpop+jwt", "alg": "ES256", "jwk": key.as_dict(private=False)}
    claims = {"jti": secrets.token_urlsafe(), "htm": method, "htu": url, "iat": int(time.time())}
    if token:
        digest = hashlib.sha256(token.encode()).digest()
        claims["ath"] = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
    return jwt.encode(header, claims, key)


@both_generations
@pytest.mark.parametrize("scopes", [[], ["tools:inspect"]])
async def test_a_workload_is_judged_by_the_claims_of_its_token(issuer, served, mode, scopes):
    auth = ClientCredentialsAuth(
        served.url, issuer=issuer, client_id=WORKLOAD, client_secret=SECRET, scopes=scopes
    )
    async with (
        httpx2.AsyncClient(auth=auth) as http,
        Client(streamable_http_client(served.url, http_client=http), mode=mode) as client,
    ):
        assert (await client.call_tool("echo", {"a": 1})).structured_content == {"a": 1}
        assert bool((await client.call_tool("inspect")).is_error) == (not scopes)
    assert audit_records(served.config)[-1]["caller"]["subject"] == WORKLOAD


def test_a_challenge_leads_to_the_provider(issuer, served):
    challenge = httpx2.post(served.url).headers["www-authenticate"]
    address = challenge.partition('resource_metadata="')[2].partition('"')[0]
    assert address.startswith(served.url.removesuffix("mcp"))
    metadata = httpx2.get(address).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (served.url, [issuer])


def test_a_token_for_another_resource_is_refused(issuer, served):
    for resource, status in [(served.url, 405), ("https://other.example/mcp", 401)]:
        headers = {"Authorization": f"Bearer {grant(issuer, resource)}"}
        assert httpx2.get(served.url, headers=headers).status_code == status


@both_generations
async def test_a_bound_token_works_only_with_a_fresh_proof_of_its_key(issuer, served, mode):
    key = ECKey.generate_key("P-256")
    token, used = grant(issuer, served.url, key), []

    def prove(request):
        request.headers["Authorization"] = f"DPoP {token}"
        request.headers["DPoP"] = proof(key, request.method, served.url, token)
        used.append(request.headers["DPoP"])
        return request

    async with (
        httpx2.AsyncClient(auth=prove) as http,
        Client(streamable_http_client(served.url, http_client=http), mode=mode) as client,
    ):
        assert (await client.call_tool("echo", {"a": 1})).structured_content == {"a": 1}
    foreign = proof(ECKey.generate_key("P-256"), "POST", served.url, token)
    async with httpx2.AsyncClient() as http:
        for headers in (
            {"Authorization": f"DPoP {token}", "DPoP": used[0]},
            {"Authorization": f"DPoP {token}", "DPoP": foreign},
            {"Authorization": f"Bearer {token}"},
        ):
            assert (await http.post(served.url, json={}, headers=headers)).status_code == 401
