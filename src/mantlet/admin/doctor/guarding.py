"""Sums the findings up for each server and each agent: what guards it, and what does not."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

from mantlet.admin.doctor.findings import Diagnosis, Subject, some_of
from mantlet.system.text import counted

Standing = Literal[
    "unguarded", "broken", "unproven", "partly guarded", "off", "guarded", "protected"
]
"""The worst first. Only a server is `protected`: it lacks nothing, and nothing needs fixing."""
_WORST_FIRST: tuple[Standing, ...] = get_args(Standing)
_CANNOT_RUN = frozenset({"config.invalid", "server.no_mantlet", "hook.config", "hook.no_mantlet"})
_OWN_TOOLS = "checks of its own tools"


class Guarding(NamedTuple):
    """One server or agent."""

    name: str
    agent: str
    """The client whose config lists the server, if one does."""
    standing: Standing
    has: Sequence[str]
    guessed: Sequence[str]
    lacks: Sequence[str]
    files: Sequence[str]
    findings: Sequence[Diagnosis]


def of_servers(subjects: Sequence[Subject]) -> list[Guarding]:
    """An entry that only starts a config of Mantlet's is left out for that config's servers."""
    return _sorted(
        _of_server(subject)
        for subject in subjects
        if subject.server and "server.wrapped" not in _checks(subject.findings)
    )


def of_agents(subjects: Sequence[Subject]) -> list[Guarding]:
    by_agent = defaultdict(list)
    for subject in subjects:
        by_agent[subject.agent].append(subject)
    return _sorted(_of_agent(agent, its) for agent, its in by_agent.items() if agent)


def _of_server(subject: Subject) -> Guarding:
    checks, coverage = _checks(subject.findings), subject.coverage
    files, findings = [subject.file or ""], subject.findings
    name, agent = subject.server or "", subject.agent
    if checks & _CANNOT_RUN:
        return Guarding(name, agent, "broken", (), (), (), files, findings)
    if coverage is None:
        standing: Standing = "off" if _is_off(subject) else "unguarded"
        return Guarding(name, agent, standing, (), (), ("checks", "audit"), files, findings)
    is_whole = coverage.is_protected and not _needs_fixing(findings)
    standing = "protected" if is_whole else "partly guarded"
    has = ("audit", *coverage.has)
    return Guarding(name, agent, standing, has, coverage.guessed, coverage.lacks, files, findings)


def _of_agent(agent: str, subjects: list[Subject]) -> Guarding:
    findings = [found for one in subjects if one.server is None for found in one.findings]
    servers = [one for one in subjects if one.server and not _is_off(one)]
    bypassing = [one.server or "" for one in servers if not one.is_wrapped]
    working = _checks([found for found in findings if found.level == "ok"])
    parts = {
        _OWN_TOOLS: "hook.firing" in working,
        "a sandbox for its commands": {"hook.firing", "hook.exec"} <= working,
    }
    has = [part for part, is_there in parts.items() if is_there]
    lacks = [part for part in parts if part not in has]
    if not any(check.startswith("hook.") for check in _checks(findings)):
        lacks = [f"{_OWN_TOOLS}, if it has any"]
    elif "hook.silent" in _checks(findings):
        lacks[0] = "proof that its hook runs"
    if behind := len(servers) - len(bypassing):
        has.append(f"{counted(behind, 'server')} behind Mantlet")
    if bypassing:
        lacks.append(f"checks of calls to {some_of(bypassing)}")
    standing: Standing = "partly guarded" if lacks or _needs_fixing(findings) else "guarded"
    if _checks(findings) & _CANNOT_RUN:
        standing = "broken"
    elif not has:
        standing = "unproven" if "hook.silent" in _checks(findings) else "unguarded"
    files = list(dict.fromkeys(one.file for one in subjects if one.file))
    return Guarding(agent, "", standing, has, (), lacks, files, findings)


def _is_off(subject: Subject) -> bool:
    return any((one.check, one.level) == ("server.bypass", "note") for one in subject.findings)


def _needs_fixing(findings: Sequence[Diagnosis]) -> bool:
    return any(finding.level == "fix" for finding in findings)


def _checks(findings: Sequence[Diagnosis]) -> set[str]:
    return {finding.check for finding in findings}


def _sorted(rows: Iterator[Guarding]) -> list[Guarding]:
    return sorted(rows, key=lambda row: (_WORST_FIRST.index(row.standing), row.name))
