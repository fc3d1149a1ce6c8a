"""Ways to reach a server. A link moves messages and knows nothing of what they mean."""

import logging
from collections.abc import Callable
from typing import Protocol

from mantlet.identity.credential_source import NoCredential, SignInNeeded
from mantlet.model import Admission, Caller, Refused
from mantlet.protocol import jsonrpc
from mantlet.protocol.framing import Oversized
from mantlet.protocol.jsonrpc import Id, Message, Response, RpcError

log = logging.getLogger("mantlet")


class ServerFailure(Exception):
    """A server did not answer. The message reaches the model, so it names no command or URL."""

    def __init__(self, server: str, cause: str) -> None:
        super().__init__(f"The server {server!r} {cause}.")
        self.cause = cause


class Crashed(ServerFailure):
    """A server ended after it had been called, so its last output may hold what a call read."""

    def __init__(self, server: str, ending: str, last_output: str) -> None:
        super().__init__(server, f"{ending}; Mantlet will start it again")
        self.last_output = last_output
        """No part of the message: it must be released as a result is."""


class Declined(ServerFailure):
    """An HTTP server turned a request away without a JSON-RPC answer."""


class SessionEnded(ServerFailure):
    """An HTTP server has forgotten our session, and so did not act on the request."""


class NotSignedIn(ServerFailure):
    """An HTTP server wants a credential that a person can supply."""

    def __init__(self, server: str, needed: SignInNeeded) -> None:
        super().__init__(server, f"cannot be called, because {needed}")
        self.server, self.needed = server, needed


class Receiver(Protocol):
    """What a link reports to."""

    @property
    def caller(self) -> Caller | None:
        """The latest caller on this connection, for traffic that belongs to no call."""

    def received(self, message: Message, related: Id | None = None) -> None:
        """`related` is our request on whose stream the message came, where the link knows."""

    def failed(self, request: Id | None, error: Exception) -> None:
        """No answer will come to this request, or with `None` to any that is waiting."""

    def lost(self, cause: str) -> None:
        """The link is of no further use."""


class ServerLink(Protocol):
    """One transport to a server: a process, HTTP, or a call within this process."""

    def send(self, message: Message, call: Admission | None = None) -> None: ...

    def cancel(self, request: Id, notice: Message | None) -> None:
        """Stop a request in this transport's way; `notice` is the notification that says so.

        `initialize` has none, since it must not be cancelled.
        """

    def opened(self, revision: str) -> None:
        """The two sides have agreed on a revision."""

    async def close(self) -> None: ...


LinkFactory = Callable[[Receiver], ServerLink]


def uncallable(server: str, missing: NoCredential) -> ServerFailure:
    """The failure of a request for which there is no credential."""
    if isinstance(missing, SignInNeeded):
        return NotSignedIn(server, missing)
    return ServerFailure(server, f"cannot be called, because {missing}")


def unreadable(refused: Refused) -> Refused:
    """The refusal of a call whose answer could not be read."""
    return Refused(refused.rule, f"the server's answer was withheld, because {refused}")


def report_unreadable(
    server: str, receiver: Receiver, send: Callable[[Message], None], data: bytes, refused: Refused
) -> bool:
    """Leave nobody waiting for a message that was refused. Returns whether it was one at all."""
    request = jsonrpc.salvage_id(data)
    if jsonrpc.looks_like_response(data) and (request is not None or isinstance(data, Oversized)):
        receiver.failed(request, unreadable(refused))
    elif b'"jsonrpc"' in data:
        log.warning("%s: a message was dropped, because %s", server, refused)
        if request is not None and b'"method"' in data:
            send(Response(request, error=RpcError.refusing(refused).error))
    else:
        return False
    return True
