"""One entry of the log: its reasons, what became of it, and what a person can change."""

import os
import shlex

import msgspec
from aiohttp import web

from mantlet import rules
from mantlet.admin.allow.proposal import propose
from mantlet.admin.console.config_file import problem_in
from mantlet.admin.console.gate import SESSION
from mantlet.admin.console.hold_history import history_of
from mantlet.admin.console.rendering import page
from mantlet.admin.console.state import STATE
from mantlet.admin.console.tools import withholding
from mantlet.admin.explain.past import explain_entry
from mantlet.audit import format, paging
from mantlet.config.console import hold_page, tool_page
from mantlet.config.hooks import is_user_config
from mantlet.model import Json, SetupError, object_at
from mantlet.protocol import strict


async def entry(request: web.Request) -> web.Response:
    state, person = request.app[STATE], request[SESSION].person
    opened, place = await state.opened(), place_named(request.query.get("at", ""))
    record = await paging.record_at(opened.store, *place) if opened else None
    if opened is None or record is None or not (shown := person.view.visible(record)):
        raise web.HTTPNotFound(reason="The log has no such record. It may have been pruned.")
    if record.get("event") != "decision":
        return await page(request, "event", record=shown, lines=_lines, wording=format)

    call = await paging.call_at(opened.store, *place, record)
    # With a config, the explanation says where the policy's rules stand.
    config = state.config if person.is_admin and not problem_in(state.config) else None
    told = explain_entry(person.view.visible(call) or {}, config)
    proposal, obstacle, judged_by = None, None, _own_config(call) or state.config
    if told.rule and person.is_admin:
        try:
            proposal = await propose(opened.store, call, judged_by)
        except SetupError as error:
            obstacle = str(error)
    withheld = await state.withheld() if (told.rule or "").startswith("pin.") else []
    return await page(
        request,
        "entry",
        record=shown,
        told=told,
        hold=await history_of(opened, record),
        cause=known.cause if (known := rules.table().get(told.rule or "")) else None,
        proposal=proposal,
        obstacle=obstacle,
        config_option=_option_for(judged_by) if judged_by and state.config else "",
        changes=withholding(withheld, told.server, told.name),
        hold_page=hold_page,
        tool_page=tool_page,
        lines=_lines,
    )


def place_named(text: str) -> tuple[str, int]:
    """The chain and the number in `SEQ.CHAIN`, as links write a place in the log."""
    seq, _, chain = text.partition(".")
    if not (seq.isascii() and seq.isdecimal() and len(seq) < 19):
        raise web.HTTPNotFound
    return chain, int(seq)


def _own_config(call: Json) -> str | None:
    """The config that judged the call, unless it is on another host."""
    origin = object_at(call, "origin") or object_at(object_at(call, "result"), "origin")
    file = origin.get("config")
    return file if type(file) is str and (os.path.isfile(file) or is_user_config(file)) else None


def _option_for(config: str) -> str:
    """The command may be run in another folder than the console was."""
    return f" -c {shlex.quote(os.path.abspath(os.path.expanduser(config)))}"


def _lines(value: object) -> list[str]:
    return msgspec.json.format(strict.dumps(value)).decode().split("\n")
