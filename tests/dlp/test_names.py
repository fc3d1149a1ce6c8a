"""Presidio is large, so it lives in an environment of its own and is tested in a subprocess."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from mantlet.dlp import names
from mantlet.model import SetupError

PYTHON = Path(__file__).parents[2] / ".tools" / "python" / "presidio" / "bin" / "python"
SENTENCE = "Yesterday Maria Garcia flew from Paris to Canada."
EXPECTED = [["name", "Maria Garcia"], ["place", "Paris"], ["place", "Canada"]]

PRELUDE = f"""
import json, sys

network = []
def refuse_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        network.append(event)
        raise OSError("no network")
sys.addaudithook(refuse_network)

from mantlet.dlp import names
SENTENCE = {SENTENCE!r}
def found(text, kinds=("name", "place")):
    return [(kind, text[start:end]) for kind, start, end in names.find_names(text, kinds)]
"""
SCENES = """
from concurrent.futures import ThreadPoolExecutor
names.load()
filler = "the report is ready. " * (names._CHUNK // 20)
with ThreadPoolExecutor(4) as pool:
    threads = list(pool.map(found, [SENTENCE] * 16))
found("We met Zorblatt Quuxington there.")
seen = dict(
    both=found(SENTENCE),
    places=found(SENTENCE, ["place"]),
    ordinary=found("the build passed, and 3 files were changed."),
    odd=found("\\U0001f600 \\ud800 " + "(" * 5000 + " " + SENTENCE),
    cut=[found(filler[: names._CHUNK - n - 2] + ". " + SENTENCE) for n in (12, 18, 100)],
    threads=threads,
    remembered="Quuxington" in names._presidio()[0].get_nlp("en").vocab.strings,
)
"""


def in_presidio(script):
    if not PYTHON.exists():
        pytest.skip("Presidio is not installed; `python3 scripts/test.py` installs it")
    whole = f"{PRELUDE}{script}\nprint(json.dumps(dict(seen, network=network)))"
    done = subprocess.run([PYTHON, "-c", whole], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return dict(json.loads(done.stdout), stderr=done.stderr)


@pytest.fixture(scope="module")
def seen():
    return in_presidio(SCENES)


@pytest.mark.slow
class TestWithPresidio:
    def test_only_the_kinds_asked_for_are_found(self, seen):
        assert seen["both"] == EXPECTED
        assert seen["places"] == EXPECTED[1:]
        assert seen["ordinary"] == []

    def test_odd_characters_shift_no_position(self, seen):
        assert seen["odd"][-3:] == EXPECTED

    def test_a_name_at_the_end_of_a_chunk_is_found_whole_and_once(self, seen):
        assert seen["cut"] == [EXPECTED] * 3

    def test_threads_agree(self, seen):
        assert seen["threads"] == [EXPECTED] * 16

    def test_nothing_is_fetched_logged_or_remembered(self, seen):
        assert (seen["network"], seen["stderr"], seen["remembered"]) == ([], "", False)

    def test_a_missing_model_is_named_and_not_downloaded(self):
        seen = in_presidio(
            "names._MODELS = ('en_core_web_absent',)\n"
            "try: names.load()\n"
            "except names.SetupError as error: seen = dict(error=str(error))"
        )
        assert "en_core_web_absent" in seen["error"]
        assert "spacy download" in seen["error"]
        assert seen["network"] == []


def test_without_the_extra_the_error_names_the_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(SetupError, match=r"mantlet\[names\].*spacy download"):
        names.load()
    with pytest.raises(SetupError):
        names.find_names(SENTENCE, {"name"})
    assert names.find_names(SENTENCE, {"email"}) == []
