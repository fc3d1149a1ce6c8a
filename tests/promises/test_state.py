"""What the release stored opens whole with today's code, and keeps its effect."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.promises import office
from tests.promises.office import ADDRESS, CONFIG, held
from tests.promises.versions import lacking
from tests.support.clients import rule_of
from tests.support.configs import SCRIPTED, journal

pytestmark = pytest.mark.slow


def contents(version):
    """All that the commands show of a state, but for what counts down."""
    shown = {
        line: version.json(f"{line} {CONFIG}")
        for line in ("approvals list --json", "callers list --json", "pins list --json")
    }
    for entry in (entry for entries in shown.values() for entry in entries):
        for key in [key for key in entry if "seconds" in key]:
            del entry[key]
    return shown | {"log": version.run(f"audit export {CONFIG}").splitlines()}


@pytest.mark.timeout(300)
@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_state_opens_whole_and_keeps_its_effect(release, today, store, request):
    state = request.getfixturevalue(store).create_database() if store == "postgres" else "state"
    request.getfixturevalue("home")  # only now, since PostgreSQL is started with the usual PATH
    left = office.work(release, state=state)
    approved, denied, pending = left.payments
    for line in (
        f"approvals approve {approved} --yes",
        f"approvals deny {denied}",
        f"approvals approve {left.mail} --yes --for 30m",
        "pins accept office/diary --yes",
        "callers suspend other",
    ):
        release.run(f"{line} {CONFIG}")
    key = release.run(f"audit key {CONFIG}").strip()
    Path("kept.jsonl").write_text(release.run(f"audit checkpoint {CONFIG}"))
    before = contents(release)
    assert all(before.values())
    assert lacking(before, contents(today)) == []

    with today.client(CONFIG) as client:
        assert not client.call("office__pay", n=0).get("isError")
        assert held(client.call("office__pay", n=0), "policy.needs_approval") != approved
        assert rule_of(client.call("office__pay", n=1)) == "policy.approval_denied"
        assert held(client.call("office__pay", n=2), "policy.needs_approval") == pending
        assert not client.call("office__send", to="#ops", text="more").get("isError")
        held(client.call("office__send", to="#all"), "flow.needs_approval")
        assert rule_of(client.call("office__notes")) == "pin.changed"
        assert not client.call("office__diary").get("isError")
        restoring = held(client.call("office__echo", to=left.token), "dlp.needs_approval")
        for approval in (pending, restoring):
            today.run(f"approvals approve {approval} --yes {CONFIG}")
        client.call("office__pay", n=2)
        client.call("office__echo", to=left.token)
    with today.client(CONFIG, name="other") as client:
        assert rule_of(client.call("office__diary")) == "anomaly.suspended"
    delivered = [call["params"].get("arguments") or {} for call in journal(Path("journal"))]
    assert delivered == [
        {},
        {"n": 0},
        {"to": "#ops", "text": "more"},
        {},
        {"n": 2},
        {"to": ADDRESS},
    ]

    # Old and new records are one log, signed by the one key.
    verdict = today.json(f"audit verify --json --key {key} --checkpoint kept.jsonl {CONFIG}")
    assert (verdict["intact"], verdict["signatures_checked"]) == (True, True)
    assert set(before["log"]) < set(today.run(f"audit export {CONFIG}").splitlines())
    Path("old.jsonl").write_text("".join(f"{line}\n" for line in before["log"]))
    today.run(f"audit verify --file old.jsonl --key {key} --checkpoint kept.jsonl")


def test_a_pins_file_takes_the_place_of_first_use(release, today, home):
    office.configure()
    office.offer()
    with release.client(CONFIG) as client:
        client.listed()
    Path("pins.json").write_text(release.run(f"pins export {CONFIG}"))
    office.configure(state="a-colleagues-state", pins="pins.json")
    office.offer(notes="Does another job.", extra="Is new.")
    with today.client(CONFIG) as client:
        assert rule_of(client.call("office__notes")) == "pin.changed"
        assert rule_of(client.call("office__extra")) == "pin.new"
        assert not client.call("office__diary").get("isError")


def test_entries_that_init_wrote_still_start_and_are_undone_exactly(release, today, home):
    office.offer()
    program = json.dumps(sys.executable)
    whole = json.dumps(f"{sys.executable} {SCRIPTED} handshake")
    arguments = json.dumps([str(SCRIPTED), "handshake", "--tools-file", "tools.json"])
    # Only init's record can bring back this spacing, and a command that is one string.
    originals = {
        Path("client.json"): (
            '\ufeff{ // mine\r\n\t"mcpServers": {\r\n'
            f'\t\t"office": {{"args" :  {arguments},   "command":{program}}},\r\n'
            f'\t\t"whole": {{ "command": {whole} }},\r\n'
            '\t\t"api": {"url":"https://api.example.com/mcp","headers":{"Authorization":"${KEY}"}}\r\n'
            "}}"
        ).encode(),
        Path("client.toml"): (
            f"[mcp_servers.office]  # mine\nargs    = {arguments}\ncommand = '{sys.executable}'\n"
        ).encode(),
    }
    for path, data in originals.items():
        path.write_bytes(data)
        release.run(f"init --yes --client-config {path}")
        assert path.read_bytes() != data

    entries = json.loads(Path("client.json").read_text("utf-8-sig").replace("// mine", ""))
    assert [entry["args"][0] for entry in entries["mcpServers"].values()] == ["run"] * 3
    written = shlex.join(entries["mcpServers"]["office"]["args"][1:])
    with release.client(written) as client:
        client.listed()
    office.offer(notes="Does another job.")
    with today.client(written) as client:
        assert client.call("echo", a=1)["structuredContent"] == {"a": 1}
        assert rule_of(client.call("notes")) == "pin.changed"

    for path, data in originals.items():
        today.run(f"init --undo --yes --client-config {path}")
        assert path.read_bytes() == data
