"""The keys for each person's own account, and for Entra's grant."""

import pytest

from mantlet import config
from mantlet.model import SetupError
from tests.support.configs import write_config

AUTH = {"issuer": "https://login.example", "audience": "https://gateway.example/team/mcp"}
TEAM = {**AUTH, "browser": {"client_id": "pages"}}
CLIENT = {"token_url": "https://login.example/token", "client_id": "a", "client_secret": "b"}
ENTRA = {**CLIENT, "grant": "on_behalf_of", "scopes": ["api://docs/.default"]}
SIGN_IN = {"grant": "authorization_code", "client_id": "a"}


def load(folder, server, auth):
    servers = {"docs": {"url": "https://docs.example/mcp", **server}}
    more = {"auth": auth} if auth else {}
    return config.load(write_config(folder, servers, policy="", **more))


@pytest.mark.parametrize(
    "server",
    [
        {"account": "oauth", "oauth": SIGN_IN},
        {"account": "api_key", "api_key_header": "X-Api-Key", "headers": {"X-Team": "a"}},
        {"oauth": ENTRA},
    ],
)
def test_these_are_accepted(tmp_path, server):
    assert load(tmp_path, server, TEAM).settings.auth.base_url == "https://gateway.example/team"


@pytest.mark.parametrize(
    ("server", "auth", "problem"),
    [
        ({"account": "oauth"}, None, "auth.browser"),
        ({"account": "oauth"}, AUTH, "auth.browser"),
        ({"account": "oauth"}, {**TEAM, "audience": "http://gateway.example/mcp"}, "in the clear"),
        ({"account": "oauth", "shared": True}, TEAM, "Remove shared"),
        ({"account": "oauth", "oauth": {**SIGN_IN, "share_sign_in": True}}, TEAM, "share_sign_in"),
        ({"account": "oauth", "oauth": ENTRA}, TEAM, "another credential"),
        ({"account": "api_key", "headers": {"Authorization": "x"}}, TEAM, "one credential"),
        ({"account": "api_key", "api_key_header": "Host"}, TEAM, "cannot carry"),
        ({"account": "api_key", "api_key_header": "A: b"}, TEAM, "cannot carry"),
        ({"api_key_header": "X-Api-Key"}, TEAM, "has no use"),
        ({"oauth": ENTRA}, None, "no caller's token"),
        ({"oauth": ENTRA, "shared": True}, AUTH, "Remove shared"),
        ({"oauth": {**ENTRA, "scopes": []}}, AUTH, "by a scope alone"),
    ],
)
def test_these_are_refused(tmp_path, server, auth, problem):
    with pytest.raises(SetupError, match=problem):
        load(tmp_path, server, auth)
