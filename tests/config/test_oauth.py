"""A server's `oauth` table. Nothing here opens a socket."""

import pytest

from mantlet.config.errors import ConfigError
from mantlet.config.oauth import OAuthSettings, resolve

USUAL = {
    "grant": "token_exchange",
    "token_url": "https://login.example/token",
    "client_id": "mantlet",
    "client_secret": "word",
}


def resolved(**changes):
    return resolve(OAuthSettings(**USUAL | changes), ("oauth",))


@pytest.mark.parametrize(
    "url",
    ["https://login.example/t?a=b", "http://localhost:1/t", "http://127.0.0.1/t", "http://[::1]/t"],
)
def test_https_and_loopback_are_accepted(url):
    assert resolved(token_url=url).token_url == url


def test_variables_expand(monkeypatch):
    monkeypatch.setenv("WORD", "from the environment")
    assert resolved(client_secret="${WORD}").client_secret == "from the environment"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("token_url", "http://login.example/token"),
        ("token_url", "http://localhost.example/token"),
        ("token_url", "http://login.example\\@localhost/"),
        ("token_url", "https://user:hidden@login.example/"),
        ("token_url", "https://login.example:hidden/"),
        ("token_url", "login.example"),
        ("client_id", ""),
        ("client_secret", "hidden\n"),
        ("scopes", ("a b",)),
        ("resource", "docs"),
        ("resource", "https://docs.example/#part"),
        ("resource", ""),
    ],
)
def test_a_mistake_names_its_key_and_not_its_value(key, value):
    with pytest.raises(ConfigError) as mistake:
        resolved(**{key: value})
    assert mistake.value.key[:2] == ("oauth", key)
    assert "hidden" not in mistake.value.problem
