"""Why an HTTP request ends early."""

from collections.abc import Mapping

from mantlet.gateway.http.log import log
from mantlet.model import Refused
from mantlet.protocol import strict
from mantlet.protocol.jsonrpc import RpcError


class HttpError(Exception):
    """A status, with a JSON-RPC error for the body."""

    def __init__(self, status: int, error: RpcError, headers: Mapping[str, str] | None = None):
        self.status = status
        self.error = error
        self.headers = headers or {}
        self.refused: Refused | None = None
        """Its cause, if that is a rule."""

    @classmethod
    def refusing(
        cls,
        status: int,
        refused: Refused,
        code: int | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> "HttpError":
        failure = cls(status, RpcError.refusing(refused, code), headers)
        failure.refused = refused
        return failure


def state_unavailable(cause: Exception) -> HttpError:
    """The cause is for the operator alone."""
    log.warning("cannot use the sessions in the state: %s", cause)
    refused = Refused("policy.state_unavailable", "the gateway cannot use its state. Try again.")
    return HttpError.refusing(503, refused, headers={"retry-after": "1"})


class TooLarge(HttpError):
    """The body is over the limit."""

    def __init__(self, limit: int, edges: bytes = b"") -> None:
        refused = strict.too_large(limit)
        super().__init__(413, RpcError.refusing(refused))
        self.refused = refused
        self.edges = edges
        """Both ends of what was read, where an id may be found."""


class ClientLeft(Exception):
    """There is nobody to answer."""
