"""Who may approve a call for which the policy names teams: a member who is not its caller."""

from collections.abc import Sequence
from urllib.parse import unquote

from mantlet.controls.approvals.about import ApprovalFacts
from mantlet.model import Caller


def objection(approver: Caller | None, caller_id: str, call: ApprovalFacts) -> str:
    """Why this person cannot approve the call, or nothing if they can.

    `approver` is `None` unless the identity provider has vouched for them.
    """
    if not (missing := call.missing_teams):
        return ""
    needs = f"it needs {from_teams(missing)}"
    if approver is None:
        return f"{needs}, who signs in to the team's console. Nothing else proves a team."
    if _is_same_person(approver, caller_id, call):
        return f"{needs}, and it is your own call."
    return f"{needs}, and you are not one." if approver.teams.isdisjoint(missing) else ""


def from_teams(teams: Sequence[str]) -> str:
    """Says who must approve."""
    names = " and ".join(f'"{team}"' for team in teams)
    return f"an approver from {'the team' if len(teams) == 1 else 'each of the teams'} {names}"


def _is_same_person(approver: Caller, caller_id: str, call: ApprovalFacts) -> bool:
    """Errs towards yes. One person may call with a token, with an API key or as an OS user."""
    _, sub = account = _account(approver.id)
    if account == _account(caller_id) or call.actor == sub:  # `act` has a `sub`, and no subject
        return True
    subject, own = call.caller["subject"].casefold(), approver.subject.casefold()
    # A key's holder, and a subject of a further issuer, read `SOURCE:NAME`.
    names = {subject, subject.partition(":")[2], call.actor.casefold()}
    if caller_id.startswith("oauth:"):
        return own in names
    return bool((names - {""}) & {own, own.partition("@")[0]})


def _account(caller_id: str) -> tuple[str, str]:
    """The issuer and the token's `sub`, which stay when the subject is renamed."""
    return caller_id.partition("#")[0], unquote(caller_id.rpartition("#")[2])
