"""Any error in a check denies."""

import logging

from mantlet.model import Refused
from mantlet.store import StoreError

log = logging.getLogger("mantlet")


def as_refusal(error: Exception) -> Refused:
    """What the caller is told of an error. The cause of a fault goes to the operator alone."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, StoreError):
        log.error("the state store failed: %s", error)
        return Refused(
            "policy.state_unavailable",
            "Mantlet cannot reach its state. Try again, or tell the operator.",
        )
    log.error("a check failed", exc_info=error)
    return Refused(
        "policy.check_failed",
        "a check failed unexpectedly. The operator can find the cause in Mantlet's log.",
        type(error).__name__,
    )
