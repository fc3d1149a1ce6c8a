"""A hook's event in terms that all clients share, and what an adapter has to supply."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from msgspec import Struct

from mantlet.model import Json, Refused
from mantlet.protocol import strict

Moment = Literal["before", "after", "failed", "prompt", "start"]


class Event(Struct, frozen=True, kw_only=True):
    """A tool is about to run or has run, the user has sent a prompt, or a conversation starts."""

    moment: Moment
    conversation: str
    cwd: str
    roots: tuple[str, ...] = ()
    """The folders of the project, once they are known."""
    tool: str = ""
    arguments: Json = {}
    call_id: str = ""
    """The client's own id for the call, if it gives one."""
    output: Any = None
    """What the model is about to read: the tool's result, or the prompt."""
    can_ask: bool = False
    """The client would put a question to a person, and run nothing without their yes."""
    can_mask: bool = True
    """The client would let us replace `output`."""
    is_opened: bool = False
    """The user has just started or resumed the conversation, in `cwd`."""
    is_fork: bool = False
    """The conversation that starts has a new id, but the content of an earlier one."""


class Adapter(ABC):
    """One client's dialect. No answer allows a call, since that skips the client's own checks."""

    caller_name: ClassVar[str]
    """What the client calls itself over MCP, so that hooks and gateways share one caller."""
    events: ClassVar[Mapping[str, Moment]]
    """The events to install the hook for."""
    mcp_prefix: ClassVar[str]
    """What the name of an MCP server's tool starts with."""
    silence: ClassVar[bytes] = b""
    """The answer that leaves a call to the client's own permissions."""

    @abstractmethod
    def read(self, moment: Moment, sent: Json) -> Event:
        """The event in our terms, or `Refused`."""

    @abstractmethod
    def deny(self, reason: str) -> Json:
        """Stop a tool that is about to run."""

    def ask(self, reason: str, arguments: Json | None) -> Json:
        """Have the client ask its user. If they agree, it runs the tool with any `arguments`."""
        return self.deny(reason)

    def rewrite(self, arguments: Json) -> Json | None:
        """Have the tool run with other arguments. `None` if only an "allow" could do that."""
        return None

    def mask(self, output: Any, notice: str) -> Json | None:
        """Show the model this in place of the event's output."""
        return None

    def withhold(self, output: Any, reason: str) -> Json | None:
        """Show the model nothing of the event's output."""
        return self.mask("", reason)


def parse(data: bytes) -> Json:
    """An event's JSON, which must name the event."""
    try:
        sent = strict.loads(data)
    except Refused:
        try:  # a client that cuts a long output short can leave half a character
            loose = json.loads(data.decode(errors="replace"))
        except (ValueError, RecursionError):
            raise _malformed("it is not JSON") from None
        sent = strict.loads(json.dumps(loose, ensure_ascii=False).encode(errors="replace"))
    if type(sent) is not dict:
        raise _malformed("it is not a JSON object")
    _text(sent, "hook_event_name")
    return sent


def common_event(moment: Moment, sent: Json, **own: Any) -> Event:
    """Read the members that most clients spell alike. `own` has the rest."""
    if not os.path.isabs(cwd := _text(sent, "cwd")):
        raise _malformed("its cwd is not an absolute path")
    about: Json = {"moment": moment, "conversation": _text(sent, "session_id"), "cwd": cwd}
    if moment == "start":
        source = sent.get("source")
        return Event(**about, is_opened=source in ("startup", "resume"), is_fork=source == "fork")
    if moment == "prompt":  # that of a subagent is the model's writing, and not the user's
        return Event(**about, output="" if sent.get("agent_id") else sent.get("prompt"))
    arguments = sent.get("tool_input")
    if type(arguments) is not dict:  # some tools take free text
        arguments = {} if arguments is None else {"input": arguments}
    call_id = str(sent.get("tool_use_id") or "")
    return Event(
        **about, tool=_text(sent, "tool_name"), arguments=arguments, call_id=call_id, **own
    )


def as_text(output: Any) -> str:
    """For a client that takes nothing but text in place of a result."""
    return output if type(output) is str else strict.dumps(output).decode()


def _text(sent: Json, key: str) -> str:
    if type(value := sent.get(key)) is not str or not value:
        raise _malformed(f"it has no {key}")
    return value


def _malformed(why: str) -> Refused:
    return Refused(
        "agent.malformed_event",
        f"the client's event cannot be read: {why}. Ask the user to run `mantlet doctor`.",
    )
