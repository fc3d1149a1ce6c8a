"""Writes the tally as Cedar: one rule for each caller, action, type and tool, with its evidence."""

from collections.abc import Iterator
from itertools import count, groupby

from mantlet.admin import quoting
from mantlet.admin.learn.present import PresentPolicy, Terms
from mantlet.admin.learn.uses import Evidence, Use, Who
from mantlet.controls.policy import entities
from mantlet.system.text import counted, printable

_PER_RULE = 200
_HEADINGS = {
    "plain": "What the work used.",
    "approved": "Used only in calls that needed a person's approval, so they still need it.",
    "proposed": "NOT IN FORCE: these ran, but report mode objected or the present policy denies "
    "them. To allow one, remove its comment marks, and mind the forbids and the config's lists.",
}
_FORBIDS = "The present policy's forbids, unchanged."


def policy(uses: dict[Use, Evidence], present: PresentPolicy, preface: list[str]) -> str:
    parts = ["//\n".join(quoting.comment("//", paragraph) for paragraph in preface)]
    if present.forbids:
        parts += [_heading(_FORBIDS), *(f"{forbid}\n" for forbid in present.forbids)]
    ids = (name for n in count(1) if (name := f"learnt-{n}") not in present.ids)
    needed = sorted((use for use in uses if not _is_implied(use, uses)), key=_order)
    for basis, heading in _HEADINGS.items():
        rules = [
            _rule(next(ids), group, uses)
            for group in _groups([use for use in needed if use.basis == basis])
        ]
        if basis == "proposed":
            rules = ["".join(f"// {line}\n" for line in rule.splitlines()) for rule in rules]
        parts += [_heading(heading), *rules] if rules else []
    return "\n".join(parts)


def _heading(text: str) -> str:
    return quoting.comment("// ##", text)


def _order(use: Use) -> tuple[object, ...]:
    return use.who, use.action, use.type, use.tools, use.terms, use.without, use.id or ""


def _groups(uses: list[Use]) -> Iterator[list[Use]]:
    for _, members in groupby(uses, lambda use: use._replace(id=None)):
        group = list(members)
        yield from (group[at : at + _PER_RULE] for at in range(0, len(group), _PER_RULE))


def _is_implied(use: Use, uses: dict[Use, Evidence]) -> bool:
    """Whether a plain permit for the same caller allows as much on fewer terms."""
    places = [(use.type, use.id)]
    if use.id and use.type in ("File", "Folder") and use.basis != "plain":
        places += [("Folder", folder) for folder in (use.id, *entities.above(use.id))]
    wider = (
        use._replace(basis="plain", terms=terms, type=kind, id=name, without=without)
        for terms in (use.terms, Terms())
        for without in (use.without, ())
        for kind, name in places
    )
    return any(other != use and other in uses for other in wider)


def _rule(name: str, group: list[Use], uses: dict[Use, Evidence]) -> str:
    use = group[0]
    principal, *tests = _principal(use.who)
    kind = "File" if use.type == "Folder" else use.type
    lines = [
        *_audience(use.who, {user for member in group for user in uses[member].users}),
        f'@id("{name}")',
        f"permit ({principal}, action == Action::{quoting.cedar(use.action)}, resource is {kind})",
    ]
    if use.id is None:
        lines.insert(0, f"// Any {kind}: {_evidence(uses[use])}")
    else:
        # `in` on a list of tables would match their columns too, but the scope rules them out.
        lines.append("when { resource in [")
        for member in group:
            comma = "," * (member is not group[-1])
            entity = f"{member.type}::{quoting.cedar(member.id or '')}"
            lines.append(f"  {entity}{comma} // {_evidence(uses[member])}")
        lines.append("] }")
    if use.without:
        folders = ",\n".join(f"  Folder::{quoting.cedar(folder)}" for folder in use.without)
        lines.append(f"unless {{ resource in [\n{folders}\n] }}")
    if use.tools:  # no call has the tool "", which a policy test of one resource has
        tools = ", ".join(map(quoting.cedar, (*use.tools, "")))
        lines.append(f"when {{ [{tools}].contains(context.tool) }}")
    lines += [f"when {{ {test} }}" for test in tests]
    if use.basis == "approved":
        lines.append("when { context.approved }")
    known = ("", principal, *tests, f"resource is {kind}")
    asked = [f"when {{ {term} }}" for term in use.terms[:2] if term not in known]
    if asked := [*asked, *filter(None, [use.terms.conditions])]:
        lines += ["// As the present policy asks:", *asked]
    return "\n".join(lines) + ";\n"


def _principal(who: Who) -> list[str]:
    teams = [f"principal in Team::{quoting.cedar(team)}" for team in who.teams]
    return teams or [f"principal == User::{quoting.cedar(who.user)}"]


def _audience(who: Who, users: set[str]) -> list[str]:
    if not who.teams:
        return []
    text = f"For EVERYONE in {' and '.join(who.teams)}. Seen from: {', '.join(sorted(users))}."
    return quoting.comment("//", text).splitlines()


def _evidence(seen: Evidence) -> str:
    times = " to ".join(dict.fromkeys(f"{time[:16]}Z" for time in (seen.first, seen.last)))
    return printable(f"{counted(seen.calls, 'call')}, {times}")
