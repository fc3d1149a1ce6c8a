"""Runs the Python of the manual. The blocks of one page share their names."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

import pytest

from mantlet.cli import main
from mantlet.dlp import Span
from mantlet.model import Refused, Resource
from tests.docs.manual import blocks, exceptions
from tests.support.programs import require

CLAIM = re.compile(r"# (?:=> (?P<value>.+)|raises Refused: (?P<rule>\S+))")
NEED_MORE = exceptions("own_python_test")


def with_claims_checked(block):
    """The block's code, with each line that makes a claim turned into an assertion."""
    lines = []
    for line in re.sub(r"\n(?=# (=>|raises))", "  ", block.text).splitlines():
        if claim := CLAIM.search(line):
            code = line[: claim.start()].strip()
            indent = line[: line.index(code)]
            found = code if claim["value"] else f"_rule(lambda: {code})"
            line = f"{indent}_equal({found}, {claim['value'] or repr(claim['rule'])})"
        else:
            assert not re.search(r"""# (raises|[\["'\d])""", line), "write it as CLAIM has it"
        lines.append(line)
    return "\n" * block.line + "\n".join(lines)


def equal(found, claimed):
    assert found == claimed


def rule(check):
    with pytest.raises(Refused) as raised:
        check()
    return raised.value.rule


async def run(page):
    names = {"__name__": "manual", "_equal": equal, "_rule": rule}
    for block in blocks("python", page=page):
        names |= {"Resource": Resource, "Span": Span}
        code = compile(with_claims_checked(block), page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(running := eval(code, names)):
            await running
    return names


@pytest.mark.parametrize("page", sorted({it.page for it in blocks("python")} - {*NEED_MORE}))
async def test_a_page_s_code_does_what_it_says(page):
    for folder in ("project/docs", "project/src"):
        Path(folder).mkdir(parents=True)
    Path("project/docs/a.md").touch()
    await run(page)


@pytest.mark.slow
async def test_the_sandbox():
    require("bwrap")
    assert "box" in await run("docs/reference/sandboxes.md")


@pytest.mark.slow
async def test_the_recipe_for_a_record_s_hash(tour, capsys):
    assert await asyncio.to_thread(main, ["audit", "export"]) == 0
    export = capsys.readouterr().out
    Path("audit.jsonl").write_text(export, "utf-8")
    assert (await run("docs/reference/audit-format.md"))["record"]["seq"] == export.count("\n")
    Path("audit.jsonl").write_text(export.replace('"deny"', '"allow"'), "utf-8")
    with pytest.raises(AssertionError):
        await run("docs/reference/audit-format.md")
