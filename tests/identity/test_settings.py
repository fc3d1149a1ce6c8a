import pytest

from mantlet.config.loading import load
from mantlet.model import SetupError
from tests.support.configs import write_config
from tests.support.tokens import AUDIENCE, ISSUER


def read(folder, **changes):
    auth = {"issuer": ISSUER, "audience": AUDIENCE} | changes
    config = write_config(folder, {"a": {"command": ["server"]}}, policy="", auth=auth)
    return load(config).settings.auth


def test_variables_and_paths_are_resolved(tmp_path, issuer, monkeypatch):
    monkeypatch.setenv("ISSUER", "any-name")
    auth = read(tmp_path, issuer="${ISSUER}", jwks_file="keys.json")
    assert (auth.issuer, auth.jwks_file) == ("any-name", str(issuer.file))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("issuer", "http://id.example.com"),
        ("issuer", "https://id.example.com?a"),
        ("audience", "api://docs"),
        ("resource", 'https://a.example.com/"'),
        ("resource", "https://a.example.com/#a"),
        ("jwks_file", "missing.json"),
        ("algorithms", ["HS256"]),
        ("algorithms", []),
        ("teams_claim", ""),
        ("leeway_seconds", 3600),
        ("required_scopes", ["a b"]),
        ("required_scopes", ["a", "offline_access"]),
    ],
)
def test_mistakes_name_their_key(tmp_path, key, value):
    with pytest.raises(SetupError, match=rf"auth\.{key}"):
        read(tmp_path, **{key: value})
