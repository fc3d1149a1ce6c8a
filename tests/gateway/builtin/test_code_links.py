"""The bounds on the files that the `code` server keeps, and the race for a project file."""

import pytest
from msgspec.structs import replace

from mantlet.gateway.builtin.code import inputs, links, outputs
from mantlet.gateway.builtin.code.provenance import Provenance
from mantlet.guards import PathJail
from mantlet.model import Caller, Refused
from mantlet.protocol.jsonrpc import RpcError
from mantlet.sandbox.contract import Image, Limits, Run
from tests.support.calls import new_admission


async def is_kept(kept, caller, link):
    call = new_admission(Caller(caller, caller), "code", "resources/read", link["uri"], {})
    try:
        return bool(await kept.read(call))
    except RpcError:
        return False


@pytest.mark.parametrize(("size", "values", "most"), [(300_000, 0, 9), (0, 300_000, 9), (0, 0, 3)])
async def test_whoever_holds_the_most_loses_their_oldest_link(monkeypatch, size, values, most):
    monkeypatch.setattr(links, "MOST_LINKS", most)
    kept = links.Links("code", megabytes=1, seconds=600)
    callers = ["ana", "bob", "bob", "bob", "bob"]
    made = [
        (one, kept.add(one, {"a": bytes(size)}, Provenance(size=values))[0][0]) for one in callers
    ]
    assert [await is_kept(kept, *pair) for pair in made] == [True, False, False, True, True]
    kept.close()
    assert not await is_kept(kept, *made[0])


async def test_the_files_of_one_source_share_the_room_for_its_private_values():
    kept, source = links.Links("code", megabytes=1, seconds=600), Provenance(size=900_000)
    made = [kept.add("ana", {"a": b"a"}, source)[0][0] for _ in range(3)]
    assert [await is_kept(kept, "ana", link) for link in made] == [True] * 3
    assert kept.add("ana", {"a": bytes(200_000)}, source) == ([], ["a"])


async def test_pictures_that_overfill_a_result_are_linked():
    run = Run(images=[Image(bytes(outputs.PICTURE_BYTES), "image/png")] * 3)
    kept = links.Links("code", megabytes=8, seconds=600)
    made = await outputs.sort_outputs(run, "ana", Provenance(), "after_restore", kept)
    assert (len(made.images), [link["name"] for link in made.links]) == (2, ["figure 3.png"])


def test_a_project_file_must_be_the_one_that_was_judged(tmp_path):
    for name in ("open", "forbidden"):
        (tmp_path / name).write_text(name)
    (link := tmp_path / "link").symlink_to("open")
    jail, params = PathJail(tmp_path), {"arguments": {"project_files": ["link"]}}
    call = new_admission(Caller("ana", "ana"), "code", "tools/call", "run_python", params)
    call = replace(call, decision=replace(call.decision, resources=tuple(jail.check("link"))))
    assert inputs.files_of(call, jail, Limits()) == {"link": b"open"}
    link.unlink()
    link.symlink_to("forbidden")
    with pytest.raises(Refused) as refused:
        inputs.files_of(call, jail, Limits())
    assert refused.value.rule == "path.changed"
