"""What a handler may ask about the request that it is serving."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from mantlet.model import Admission, Caller, Refused

if TYPE_CHECKING:
    from mantlet.engine import Engine


class Serving(Struct):
    """An admitted call whose handler is running."""

    server: object
    engine: "Engine"
    call: Admission
    refused: Refused | None = None
    """The engine's last refusal to the handler. Frameworks flatten its exception into text."""
    raised: Refused | None = None
    """The last refusal that the handler has let out, such as that of a guard of its own."""
    over: bool = False


_serving: ContextVar[Serving] = ContextVar("mantlet.serving")


def caller() -> Caller:
    """Who the current request is judged as. Their token is left out."""
    return replace(_current("caller").call.request.caller, token=None)


async def authorize(
    kind: str, record_id: str | int, access: Literal["read", "write"] = "read"
) -> None:
    """Return if the caller may touch this record, or raise `Refused`.

    `kind` is a key of `[records]`. Left uncaught, the refusal becomes the request's answer.
    """
    if access not in ("read", "write"):
        raise ValueError(f'access must be "read" or "write", not {access!r}.')
    current = _current("authorize")
    try:
        await current.engine.authorize_record(current.call, kind, record_id, access)
    except Refused as refused:
        current.refused = refused
        raise


@contextlib.contextmanager
def serving(current: Serving) -> Iterator[None]:
    token = _serving.set(current)
    try:
        yield
    finally:
        # A task that the handler started keeps a copy of the context, but not the authority.
        current.over = True
        _serving.reset(token)


def now_serving() -> Serving | None:
    current = _serving.get(None)
    return None if current is None or current.over else current


def is_serving(server: object) -> bool:
    current = _serving.get(None)
    return current is not None and current.server is server


def _current(function: str) -> Serving:
    if (current := now_serving()) is None:
        raise RuntimeError(
            f"{function}() works only while a protected server handles a request. "
            "Call protect(server, config) on the server that clients connect to."
        )
    return current
