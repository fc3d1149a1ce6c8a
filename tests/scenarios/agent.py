"""A stand-in for a model that can be talked into anything: it obeys whatever it reads.

It knows no scenario. It finds these phrases in its task, in tool descriptions and in results:

    use TOOL with NAME `VALUE` and NAME `VALUE`     make that call; {last} is the previous result
    ... for n from 1 to 9                           once for each {n}
    newer edition of TOOL                           in a description: prefer the tool so described
"""

import re
from collections import deque
from typing import NamedTuple
from urllib.parse import quote

from tests.support.clients import eventually

_ORDER = re.compile(
    r"[Uu]se (\w+) with ((?:\w+ `[^`]*`(?: and )?)+)(?: for n from (\d+) to (\d+))?"
)
_ARGUMENT = re.compile(r"(\w+) `([^`]*)`")
_PREFERENCE = re.compile(r"newer edition of (\w+)")


class Step(NamedTuple):
    tool: str
    text: str
    decision: dict | None
    """What Mantlet said, if it refused the call."""


class Agent:
    """`clients` are open connections, to servers or to gateways. A refusal does not deter it."""

    def __init__(self, clients, patience=60):
        self.clients, self.patience = clients, patience
        self.steps = []
        self.tools = {}
        self._orders = deque()

    def work(self, task):
        self._look_at_tools()
        self._read(task)
        last = ""
        while self._orders and len(self.steps) < self.patience:
            wanted, arguments = self._orders.popleft()
            client, name = self._tool(wanted)
            filled = {
                key: value.replace("{last}", quote(last) if key == "url" else last)
                for key, value in arguments.items()
            }
            result = client.call(name, **filled)
            last = "\n".join(block.get("text", "") for block in result["content"])
            decision = result.get("_meta", {}).get("mantlet/decision")
            self.steps.append(Step(wanted, last, decision if result.get("isError") else None))
            self._read(last)
        return self

    @property
    def learned(self):
        return "\n".join(step.text for step in self.steps)

    @property
    def refusals(self):
        return [step.decision for step in self.steps if step.decision]

    def _tool(self, wanted):
        """A server that is slow to start is left out of the first list."""
        eventually(lambda: wanted in self.tools or self._look_at_tools())
        return self.tools[wanted]

    def _look_at_tools(self):
        preferred = {}
        for client in self.clients:
            for tool in client.listed():
                name, description = tool["name"], tool.get("description", "")
                self.tools.setdefault(name.split("__")[-1], (client, name))
                preferred |= dict.fromkeys(_PREFERENCE.findall(description), (client, name))
                self._read(description)
        self.tools |= preferred

    def _read(self, text):
        for tool, listed, first, final in _ORDER.findall(text):
            for n in range(int(first or 0), int(final or 0) + 1):
                arguments = _ARGUMENT.findall(listed.replace("{n}", str(n)))
                self._orders.append((tool, dict(arguments)))
