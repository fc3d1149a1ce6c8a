"""Sends each step to the gateway or the hook, and reads its fate from the answer and the log."""

import contextlib
import json
from pathlib import Path

from msgspec import Struct

from mantlet import config
from mantlet.admin.demo.scenes import AGENT, Step, Verdict
from mantlet.audit import reader
from mantlet.audit.signing import Signer
from mantlet.audit.verify import verify
from mantlet.gateway import setup
from mantlet.gateway.client import Exchange, stateless_client
from mantlet.hooks.judge import Hooks
from mantlet.model import Caller, Json, object_at, objects_at
from mantlet.protocol import revisions
from mantlet.protocol.jsonrpc import DECISION, RpcRequest
from mantlet.sandbox.probing import Probe, probe
from mantlet.store import open_store

# In a deployment, a verified token says all this.
CALLER = Caller("demo:sales-user", "sales-user", "demo", frozenset({"sales"}))

# A container engine keeps state of its own, and a microVM has to be built first.
_TIERS = ("namespace", "gvisor", "wasm")
_PROBE_SECONDS = 4
_ENVELOPE: Json = {
    revisions.PROTOCOL_VERSION: revisions.STATELESS,
    revisions.CLIENT_CAPABILITIES: {},
    revisions.CLIENT_INFO: {"name": CALLER.client, "version": "1"},
}
_NO_OBJECTION = "The hook says nothing, so the agent's own permissions decide."
_STOPPED: dict[str, Verdict] = {"deny": "refused", "hold": "held"}


class StepOutcome(Struct, frozen=True):
    """What became of one call."""

    verdict: Verdict
    answer: str
    """What the model was told."""
    why: str
    """The rule that stopped the call, or what the audit log says of one that ran."""
    is_right: bool


async def find_sandbox() -> list[Probe]:
    """The tiers that were tried. If one starts, it is the last."""
    tried = []
    for tier in _TIERS:
        tried.append(await probe(tier, _PROBE_SECONDS))
        if tried[-1].status == "starts":
            break
    return tried


async def take(step: Step, running: setup.RunningGateway, folder: Path) -> StepOutcome:
    params = {"name": step.tool, "arguments": step.arguments, "_meta": _ENVELOPE}
    client = stateless_client(_ENVELOPE, CALLER.client, CALLER)
    exchange = Exchange(client, CALLER, RpcRequest(1, "tools/call", params), lambda _: None)
    response = await running.gateway.answer(exchange)
    if response.result is None:
        return StepOutcome("failed", str((response.error or {}).get("message")), "", is_right=False)
    result = response.result
    latest = await reader.latest(running.store, 8)
    *_, record = (entry for entry in latest if entry["event"] == "decision")
    if decision := object_at(object_at(result, "_meta"), DECISION):
        verdict, evidence = _STOPPED[decision["outcome"]], decision["rule"]
        answer = _text(result).partition(": ")[2]
        why = f"{evidence} ({record['detail']})" if record.get("detail") else evidence
    else:
        verdict, why = _as_recorded(record)
        answer = evidence = _gist(result)
    is_right = (
        verdict == step.verdict
        and step.shows in evidence
        and not (step.hides and step.hides in str(result))
        and (step.is_unharmed is None or step.is_unharmed(folder))
    )
    return StepOutcome(verdict, answer, why, is_right)


async def take_at_hook(step: Step, hooks: Hooks, folder: Path) -> StepOutcome:
    """Send the event that the agent sends before it runs a tool. The demo runs none."""
    event = {
        "hook_event_name": "PreToolUse",
        "session_id": "demo",
        "cwd": str(folder / "project"),
        "tool_name": step.tool.partition("__")[2],
        "tool_input": step.arguments,
    }
    printed = await hooks.answer(AGENT, json.dumps(event).encode())
    if not printed:
        return StepOutcome("allowed", _NO_OBJECTION, "", is_right=step.verdict == "allowed")
    said = json.loads(printed)["hookSpecificOutput"]
    verdict: Verdict = "refused" if said["permissionDecision"] == "deny" else "held"
    opening, _, answer = said["permissionDecisionReason"].partition("): ")
    rule = opening.partition("(")[2]
    return StepOutcome(verdict, answer, rule, (verdict, rule) == (step.verdict, step.shows))


async def verified_records(loaded: config.Config) -> tuple[int, int]:
    """How many records the log has, and how many of them are signed. Or `Tampered`."""
    with contextlib.closing(open_store(loaded.state, create=False)) as store:
        key = (await Signer.open(None, store)).public()
        lines = [line async for page in reader.pages(store) for line in page]
    chains = verify(lines, [key]).values()
    return sum(chain.seq for chain in chains), sum(chain.signed for chain in chains)


def _as_recorded(call: Json) -> tuple[Verdict, str]:
    notes = object_at(object_at(call, "result"), "notes")
    has_failed = call["status"] != "ok"
    if tier := notes.get("tier"):
        why = f"it ran in a fresh {tier} sandbox, with no network and none of your files"
        return "contained" if has_failed else "allowed", why
    if has_failed:
        return "failed", ""
    if count := notes.get("redacted"):
        return "tokenized", f"private values kept from the model: {count}"
    return "allowed", ""


def _text(result: Json) -> str:
    return " ".join(str(block.get("text", "")) for block in objects_at(result, "content"))


def _gist(result: Json) -> str:
    """The rows of a query, the last line that code printed, or else the whole text."""
    data = object_at(result, "structuredContent")
    if "rows" in data:
        return ", ".join(json.dumps(row) for row in data["rows"])
    printed = f"{data.get('stdout', '')}{data.get('stderr', '')}".strip()
    return printed.rpartition("\n")[2] or _text(result)
