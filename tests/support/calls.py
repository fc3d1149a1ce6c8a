"""The engine's values, for tests of one part. Each takes an MCP method, as a front door would."""

from msgspec.structs import replace

from mantlet.controls.policy.stage import subject_of
from mantlet.engine.admissions import admission_of
from mantlet.mcp_calls import new_request
from mantlet.model import Decision


def new_decision(*about, **found):
    request = new_request(*about)
    return Decision(request, request, **found)


def new_admission(*about, **found):
    return admission_of(replace(new_decision(*about, **found), outcome="allow"))


def authorize(policy, call, **options):
    """The rules that permit a decision's subject and its resources."""
    touched = filter(None, [subject_of(call.request), *call.resources])
    return policy.authorize(call, touched, **options)
