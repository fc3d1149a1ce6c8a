"""`test_init.py` runs these options against a real server."""

import pytest

from mantlet import config
from mantlet.cli import main
from mantlet.controls.pins import scope_of

URL = "http://127.0.0.1:9/mcp"
SECRET = "open" + "-sesame-${X}"


def test_values_come_from_variables_and_are_not_expanded_again(monkeypatch, caplog):
    monkeypatch.setenv("WHERE", URL)
    monkeypatch.setenv("VALUE", SECRET)
    headers = ["Authorization: Bearer env:VALUE", "Accept: env:VALUE", "X-Org: env:NOT_SET"]
    [server] = config.for_url("env:WHERE", headers=headers).settings.servers.values()
    assert (server.url, server.headers) == (URL, {"Authorization": f"Bearer {SECRET}"})
    assert "NOT_SET is not set" in caplog.text


def test_each_address_has_its_own_pins_and_its_secrets_are_not_in_their_scope():
    urls = ["https://me:sesame@a.test/sesame?sesame", "https://a.test/mcp", "https://b.test/mcp"]
    scopes = {scope_of(config.for_url(url, name="api")) for url in urls}
    assert len(scopes) == 3
    assert "sesame" not in " ".join(scopes)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (["--url", URL, "--header", f"Authorization: Bearer {SECRET}"], "NAME: env:VARIABLE"),
        (["--url", URL, "--header", "X-Key: env:TWO_LINES"], "--header X-Key: holds a line break"),
        (["--url", f"ftp://{SECRET}"], "--url: not an http"),
        (["--url", "env:NOT_SET"], "NOT_SET is not set"),
        (["--url", URL, "--", "server"], "cannot be combined"),
        (["--url", URL, "-c", "mantlet.toml"], "cannot be combined"),
        (["--header", "X: env:X", "--", "server"], "Add --url"),
    ],
)
def test_a_mistake_names_its_remedy_and_no_value(options, remedy, monkeypatch, capsys):
    monkeypatch.setenv("TWO_LINES", f"{SECRET}\r\nX-Other: 1")
    assert main(["run", *options]) == 2
    printed = capsys.readouterr().err
    assert remedy in printed
    assert "sesame" not in printed
