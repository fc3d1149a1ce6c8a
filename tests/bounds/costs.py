"""Input within every limit that could cost far more than its size. Each must end under the caps."""

from mantlet.config.settings import ServerSettings
from mantlet.controls.flow.destinations import Addressing, TrustedDestinations
from mantlet.mcp_calls import new_request
from mantlet.model import Caller
from tests.bounds.data import form_of
from tests.bounds.rows import row


def costly(what):
    return row("Costs", what, 0, "It passes")


def is_trusted(arguments):
    call = new_request(
        Caller("user", "user"), "one", "tools/call", "send", {"arguments": arguments}
    )
    [destination] = Addressing(ServerSettings(), "send", {"properties": {"to": {}}}).of(call)
    return destination in TrustedDestinations(["*.example.com"])


@costly("A host of a million labels")
def labels(_):
    return is_trusted({"to": "https://" + "a." * 1_000_000 + "example.com"})


@costly("Millions of values in a held call")
def values(_):
    return form_of({"a": [0] * 7_000_000})


@costly("Thousands of recipient fields, and of keys")
def fields(_):
    schema = {"properties": {f"a{n}": {"properties": {"to": {}}} for n in range(2000)}}
    arguments = dict.fromkeys(map(str, range(5000)), 1) | {"a1999": {"to": "a@b.test"}}
    call = new_request(
        Caller("user", "user"), "one", "tools/call", "send", {"arguments": arguments}
    )
    return Addressing(ServerSettings(), "send", schema).of(call) == ["one/send", "a@b.test"]
