"""Examines the servers that stand behind Mantlet: their modes, sandboxes and states."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from mantlet.admin.clients.protection import lacks_parser
from mantlet.admin.doctor.findings import Diagnosis, some_of
from mantlet.admin.doctor.guarded import GuardedServer, Listed, listed_by, lookalike
from mantlet.admin.doctor.tools import check_tools
from mantlet.admin.doctor.versions import ENGINES
from mantlet.config import profiles, sandbox, sql_parser, state_location
from mantlet.model import SetupError
from mantlet.sandbox.probing import Probe
from mantlet.store import StoreError, is_unmade, open_store
from mantlet.store.contract import NoState
from mantlet.store.key import GIVE_ONE, IN_DATABASE, StateKey

LARGE_STATE_BYTES = 100_000_000
"""About 75,000 small calls."""


async def check_server(server: GuardedServer) -> list[Diagnosis]:
    findings = list(_check_mode(server))
    if server.settings.builtin is None:  # ours keep their guards and labels
        listed = await listed_by(server)
        findings += [listed] if isinstance(listed, Diagnosis) else check_tools(server, listed)
        if _lacks_parser(server, None if isinstance(listed, Diagnosis) else listed):
            untrue = ("mode.enforce", "tools.guarded")
            return [_no_parser(server), *(found for found in findings if found.check not in untrue)]
    return findings


def _lacks_parser(server: GuardedServer, listed: Listed | None) -> bool:
    settings = profiles.apply(server.settings, listed.server_info_name if listed else None)
    if settings.profile is None and not (listed and listed.server_info_name is not None):
        if lacks_parser(settings.command):
            return True
        settings = profiles.apply(replace(settings, profile=listed and lookalike(listed.tools)))
    return sql_parser.is_missing_for(settings)


def _no_parser(server: GuardedServer) -> Diagnosis:
    is_enforced = (server.settings.mode or server.config.settings.mode) != "report"
    effect = "Every query is refused" if is_enforced else "No query is checked"
    way_out = 'To use it with no SQL guard, set profile = "none" in its table.'
    fix = f"{way_out if server.config.file else sql_parser.TO_UNWRAP} {sql_parser.TO_GUARD}"
    return Diagnosis("fix", "sql.unavailable", f"{effect}: {sql_parser.MISSING}.", fix)


def _check_mode(server: GuardedServer) -> Iterator[Diagnosis]:
    settings = server.settings
    if (settings.mode or server.config.settings.mode) == "report":
        message = (
            "It is in report mode: what the guards and the policy object to still goes through."
        )
        yield server.finding(Diagnosis("fix", "mode.report", message, "set:"), 'mode = "enforce"')
    else:
        policy = ", judged by a policy" if server.config.settings.policy else ""
        profile = (
            f", with the {settings.profile} profile"
            if settings.profile not in (None, "none")
            else ""
        )
        yield Diagnosis("ok", "mode.enforce", f"Calls are checked{policy} and audited{profile}.")
    # Only the client can tell where a root with a variable in it is.
    if gone := [root for root in settings.roots if "{" not in root and not os.path.isdir(root)]:
        message = f"Paths in these roots are refused, since they are not there: {some_of(gone)}."
        yield Diagnosis("note", "server.missing_root", message, "Attach or correct them.")
    if not settings.pin:
        message = "Its tools are not pinned, so it can change them unnoticed."
        yield server.finding(Diagnosis("note", "pins.off", message, "set:"), "pin = true")


async def probes_for(server: GuardedServer, probes: Mapping[str, Probe]) -> Mapping[str, Probe]:
    """A probe runs code. On macOS the landlock tier cannot do that, and still holds a server."""
    settings = server.settings
    is_in_doubt = settings.sandbox == "landlock" and probes["landlock"].status != "starts"
    if settings.command and is_in_doubt:
        from mantlet.sandbox.servers import confiners

        problem = await asyncio.to_thread(confiners.obstacle, "landlock")
        probe = Probe("landlock", "unavailable" if problem else "starts", problem or "")
        return {**probes, "landlock": probe}
    return probes


def check_sandbox(server: GuardedServer, probes: Mapping[str, Probe]) -> Iterator[Diagnosis]:
    settings = server.settings
    tiers = (
        sandbox.tiers_of(settings).values() if settings.builtin == "code" else [settings.sandbox]
    )
    for tier in dict.fromkeys(filter(None, tiers)):
        probe = probes[tier]
        # A probe has none of the server's options, such as a kernel's path.
        if probe.status == "unavailable" and not settings.sandbox_options:
            message = f"Its {tier} sandbox does not start here, so it cannot run."
            yield Diagnosis("fix", "sandbox.broken", message, _sentence(probe.detail))
        else:
            untried = "" if probe.status == "starts" else ", which was not seen to start"
            yield Diagnosis("ok", "sandbox.on", f"It is set to the {tier} sandbox{untried}.")
    is_contained = profiles.launch_of(settings.command).label in ENGINES
    if not (settings.url or settings.builtin or settings.sandbox or is_contained):
        yield _unconfined(server, probes["namespace"])


def _unconfined(server: GuardedServer, namespace: Probe) -> Diagnosis:
    check, message = "sandbox.none", "It has no sandbox, so it can reach all that you can."
    if namespace.status == "unavailable":
        return Diagnosis("note", check, message, _sentence(namespace.detail))
    known = profiles.of(server.settings)
    if known and known.sandbox_would_lack:
        return Diagnosis("note", check, message, f"It needs {known.sandbox_would_lack}.")
    fix = "add this, with the roots and egress hosts that it needs, and see that it still works:"
    return server.finding(Diagnosis("note", check, message, fix), 'sandbox = "namespace"')


def check_tier(probe: Probe) -> Diagnosis:
    check = f"tier.{probe.tier}"
    if probe.status == "starts":
        but = f", but {probe.detail}" if probe.detail else "."
        return Diagnosis("ok", check, f"{probe.tier} starts{but}")
    if probe.status == "unavailable":
        return Diagnosis("note", check, f"{probe.tier} does not start.", _sentence(probe.detail))
    message = f"{probe.tier} was not tried: {probe.detail}"
    return Diagnosis("note", check, message, "Try it with `mantlet doctor --all-tiers`.")


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


_WEAKER_KEYS: dict[str | None, tuple[str, str]] = {
    "database": (IN_DATABASE, GIVE_ONE),
    "file": (
        "The key that encrypts sign-ins and the vault is beside the database, in state.key, so a "
        "copy of the whole state folder reveals them.",
        "If others can read such copies, move that file elsewhere and name it as state_key_file.",
    ),
}


def _large_state(size: int, config_file: str | None) -> Diagnosis:
    words = ["mantlet", "audit", "prune", "--before", "30d", "--shrink"]
    return Diagnosis(
        "note",
        "state.large",
        f"The state takes {size / 1e6:,.0f} MB. Its audit log grows with every call until it is "
        "pruned.",
        "Set `retain_days` in [audit] to stop the growth. To get space back now, keep what you "
        "need with `mantlet audit export`, choose how much stays, and run this at a quiet time:",
        (shlex.join([*words, *(["-c", config_file] if config_file else [])]),),
    )


async def check_states(servers: Iterable[GuardedServer]) -> list[Diagnosis]:
    """A URL in a config that was only found is not opened."""
    default = state_location(None)
    servers = list(servers)
    files = {server.config.state: server.config.source for server in servers}
    used = {
        server.config.state: server.is_asked_for or "://" not in server.config.state
        for server in sorted(servers, key=lambda server: server.is_asked_for)
    }
    findings = []
    for state, may_open in (used or {default: True}).items():
        try:
            if (may_open or state == default) and not is_unmade(state):
                with contextlib.closing(open_store(state, create=False)) as store:
                    await store.examine()
                    if weakness := _WEAKER_KEYS.get(await StateKey(store, state).place()):
                        findings.append(Diagnosis("note", "state.key", *weakness))
                    if (size := await store.size()) > LARGE_STATE_BYTES:
                        findings.append(
                            _large_state(size, None if state == default else files[state])
                        )
        except (SetupError, StoreError, OSError) as error:
            if not (isinstance(error, NoState) and "://" in state):
                findings.append(
                    Diagnosis("fix", "state.damaged", "The state cannot be used.", str(error))
                )
    return findings
