"""The release's tokens stay the same inside an export, and the release goes on beside it."""

import re

import pytest

from tests.support.clients import text_of
from tests.support.configs import write_config

TOKEN = re.compile(r"<REDACTED_EMAIL_[a-z2-7]{26}>")


@pytest.mark.slow
def test_an_export_holds_the_tokens_that_the_release_gave(release, today, home):
    (home / "project").mkdir()
    for name, count in (("few", 100), ("many", 300)):
        (home / "project" / name).write_text(" ".join(f"a{n}@corp.example" for n in range(count)))
    files = {"builtin": "files", "roots": ["project"], "dlp": {"email": "tokenize"}}
    run = f"-c {write_config(home, {'files': files})}"

    def tokens_in(client, name):
        return TOKEN.findall(text_of(client.call("read_project_file", path=name)))

    with release.client(run) as old:
        given = tokens_in(old, "few")
        with today.client(run) as new:
            export = tokens_in(new, "many")
        assert (len(set(export)), export[:100]) == (300, given)
        assert tokens_in(old, "few") == given
