"""What a link to a remote server asks of whatever holds that server's credentials."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, Protocol

from mantlet.model import Caller


class NoCredential(Exception):
    """There is no token to show the server. The message is fit for the model to read."""


class SignInNeeded(NoCredential):
    """A person can supply what is missing. The message says how, without a URL elicitation."""

    def __init__(
        self,
        message: str,
        *,
        changed: Callable[[], Awaitable[None]],
        url: Callable[[], Awaitable[str]] | None = None,
        signed_in_at: float | None = None,
    ) -> None:
        super().__init__(message)
        self.signed_in_at = signed_in_at
        """Tells apart the sign-ins that were not enough. `None` if there has been none."""
        self.changed = changed
        """Returns once another credential has been stored, by any process."""
        self.url = url
        """Gives the page at which to sign in, or raises `NoCredential`."""


class Rejection(NamedTuple):
    """A server's 401 or 403."""

    status: int
    challenge: str
    """Its WWW-Authenticate headers, joined by commas."""
    sent: Mapping[str, str]
    """What `headers` had given for the request."""
    is_repeat: bool
    """Whether this was the second try. There is no third."""


class CredentialSource(Protocol):
    """All connections to a server share one. Either method may raise `NoCredential`."""

    async def headers(self, caller: Caller | None) -> Mapping[str, str]:
        """The headers for a request of this caller, with names in lower case."""

    async def rejected(self, caller: Caller | None, rejection: Rejection) -> bool:
        """Whether `headers` now has something else, with which to send the request again."""
