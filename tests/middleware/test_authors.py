"""What the author of a server needs: little config, and guards of their own inside handlers."""

import anyio
import pytest
from mcp import MCPError

from mantlet import Refused, SetupError
from mantlet.cli import main
from mantlet.guards import PathJail
from mantlet.middleware import protect
from mantlet.model import Held
from tests.middleware.test_requests import DECISION, call, connect, rule_of
from tests.support.configs import audit_records

pytestmark = pytest.mark.slow


async def test_no_config_is_needed(server):
    protect(server)
    assert (await call(server, "hidden")).content[0].text == "ran"
    assert rule_of(await call(server, "where", path=1)).startswith("schema.")
    assert {record.get("server") for record in audit_records()} >= {"notes"}


async def test_a_mapping_does_for_a_file(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "root").mkdir()
    with pytest.raises(SetupError, match=r"protect\(\): servers\.mine\.root: unknown key"):
        protect(server, {"servers": {"mine": {"root": "."}}})
    tools = {"where": {"args": {"path": {"guard": "path"}}}}
    protect(server, {"servers": {"mine": {"roots": (tmp_path / "root",), "tools": tools}}})
    assert not (await call(server, "where", path="a.md")).is_error
    assert rule_of(await call(server, "where", path="../a.md")) == "path.outside_root"


async def test_a_file_needs_no_table_for_the_server(server, tmp_path):
    (tmp_path / "p.cedar").write_text('permit (principal, action, resource == Tool::"notes/who");')
    (tmp_path / "own.toml").write_text('policy = "p.cedar"')
    protect(server, tmp_path / "own.toml")
    assert not (await call(server, "who")).is_error
    assert (await call(server, "hidden")).is_error


def test_commands_read_such_a_config_but_start_nothing(configure, capsys):
    config = str(configure())
    for words in (["check"], ["callers", "list"], ["approvals", "list"]):
        assert main([*words, "-c", config]) == 0
    assert main(["serve", "-c", config]) == 2
    assert "Add command" in capsys.readouterr().err


async def test_a_guards_refusal_reaches_the_model_and_the_log(protected, tmp_path):
    jail = PathJail(tmp_path / "root")

    @protected.tool()
    def save(path: str) -> str:
        with jail.open(path, "w") as file:
            return str(file.write("text"))

    assert (await call(protected, "save", path="a.md")).content[0].text == "4"
    result = await call(protected, "save", path="../a.md")
    assert rule_of(result) == "path.outside_root"
    assert jail.roots[0] in result.content[0].text
    last = [r for r in audit_records() if r.get("id") == result.meta[DECISION]["id"]][-1]
    assert (last["status"], last["rule"]) == ("refused", "path.outside_root")


async def test_every_kind_of_handler_can_refuse(protected):
    async def refuse() -> str:
        raise Held("shop.closed", "the shop is closed.", "for the operator")

    @protected.tool()
    async def grouped() -> str:
        async with anyio.create_task_group() as group:
            group.start_soon(refuse)

    protected.resource("shop://hours")(refuse)
    protected.prompt()(refuse)
    assert rule_of(await call(protected, "grouped")) == "shop.closed"
    async with connect(protected) as client:
        for ask in (client.read_resource("shop://hours"), client.get_prompt("refuse")):
            with pytest.raises(
                MCPError, match=r"^Mantlet refused this call: the shop is closed\.$"
            ):
                await ask


async def test_an_error_that_the_author_chose_stays(protected):
    @protected.tool()
    def quiet() -> str:
        raise ValueError("no") from Refused("shop.closed", "a reason to keep back.")

    result = await call(protected, "quiet")
    assert result.is_error
    assert "keep back" not in result.content[0].text


async def test_private_data_in_a_reason_is_replaced(server):
    @server.tool()
    def blocked() -> str:
        raise Refused("shop.blocked", "ana.lopez@gmail.com is blocked.")

    protect(server, {"servers": {"notes": {"dlp": {"email": "tokenize"}}}})
    result = await call(server, "blocked")
    assert rule_of(result) == "shop.blocked"
    assert "ana.lopez" not in result.content[0].text + str(audit_records())
