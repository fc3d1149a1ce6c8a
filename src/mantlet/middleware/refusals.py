"""A `Refused` that a handler raises. Frameworks would flatten it into text, or hide its reason."""

import contextlib
import traceback
from collections.abc import Iterator

from mantlet.mcp_calls import release_interim
from mantlet.middleware.current import Serving, now_serving
from mantlet.model import Refused

_FRAMEWORKS = ("mcp", "fastmcp")


@contextlib.contextmanager
def noting_refusal() -> Iterator[None]:
    """Goes around a handler, inside the point where its framework turns errors into answers."""
    try:
        yield
    except Exception as error:
        if (current := now_serving()) is not None:
            current.raised = refusal_behind(error) or current.raised
        raise


def refusal_behind(error: BaseException | None) -> Refused | None:
    """Only a framework's wrapping is undone: an error that the author chose in its place stays."""
    while error is not None and not isinstance(error, Refused):
        if isinstance(error, ExceptionGroup):  # from a task group
            found = [refusal_behind(member) for member in error.exceptions]
            return found[0] if all(found) else None
        error = error.__cause__ if _is_from_framework(error) else None
    return error


async def raise_refusal(current: Serving) -> None:
    """For a handler that has failed: raise the refusal that made it fail, if there was one."""
    raised = current.raised
    if raised is not None and raised is not current.refused:
        # The reason is the handler's own text, so it is checked like the rest of what it says.
        said = await release_interim(current.engine, current.call, {"message": str(raised)})
        # Never a `Held`, since there is no approval that a person could give.
        raise Refused(raised.rule, said["message"], raised.detail) from None
    if current.refused is not None:
        raise current.refused from None


def _is_from_framework(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    module: str = frames[-1].f_globals.get("__name__", "") if frames else ""
    return module.partition(".")[0] in _FRAMEWORKS
