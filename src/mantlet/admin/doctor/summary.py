"""Puts the findings in the order of their weight, and says each kind once."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mantlet.admin.doctor.findings import Diagnosis, Subject

_WORST_FIRST = (
    *("state.", "config.invalid", "hook.config", "server.no_mantlet", "hook.no_mantlet"),
    *("sandbox.broken", "sql.", "server.bypass", "mode.", "hook.disabled", "hook.untrusted"),
    *("hook.partial", "hook.timeout", "hook.missing", "server.outdated", "unguarded.", "secret."),
    *("tools.unlabelled", "package.", "tier.", "server.", "pins.", "hook.", ""),
)
"""How a check's id starts. What stops work comes first, and then what is not guarded at all."""


class Group(NamedTuple):
    """The findings of one check."""

    first: Diagnosis
    places: list[str]
    """The servers, or the files, that have it."""
    is_alike: bool
    """Whether all say what the first says."""


def groups(subjects: Sequence[Subject]) -> list[Group]:
    """What needs action, and then the notes that the servers' own lines do not already give."""
    found: dict[tuple[str, str], list[tuple[Subject, Diagnosis]]] = defaultdict(list)
    for subject in subjects:
        for finding in filter(_is_news, subject.findings):
            found[finding.level, finding.check].append((subject, finding))
    return [
        Group(
            found[key][0][1],
            list(dict.fromkeys(filter(None, (at.server or at.file for at, _ in found[key])))),
            len({(finding.message, finding.lines) for _, finding in found[key]}) == 1,
        )
        for key in sorted(found, key=lambda key: (key[0] != "fix", _rank(key[1])))
    ]


def servers(subjects: Sequence[Subject]) -> list[tuple[str, str]]:
    """Each server's name, and what it has and lacks. Those that lack most come first."""
    rows: dict[tuple[str, str], tuple[int, int]] = {}
    for subject in subjects:
        if (coverage := subject.coverage) is not None:
            weight = -len(coverage.lacks), -len(coverage.guessed)
            rows[subject.server or "", str(coverage) or "has checked and audited calls"] = weight
        elif any(finding.check == "server.bypass" for finding in subject.findings):
            rows[subject.server or "", "is not behind Mantlet"] = -len(_WORST_FIRST), 0
    return sorted(rows, key=rows.__getitem__)


def _is_news(finding: Diagnosis) -> bool:
    if finding.check.startswith("tier."):  # the others are used only where a config asks for them
        return finding.check == "tier.namespace" and finding.level != "ok"
    return finding.level != "ok" and finding.check != "sandbox.none"


def _rank(check: str) -> int:
    return next(rank for rank, start in enumerate(_WORST_FIRST) if check.startswith(start))
