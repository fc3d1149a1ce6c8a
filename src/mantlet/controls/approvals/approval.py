"""One held call, as it stood when it was read."""

import time
from typing import Literal

from msgspec import Struct

from mantlet.controls.approvals.details import Details
from mantlet.controls.approvals.format import describe

Status = Literal["pending", "approved", "denied"]


class Approval(Struct, frozen=True):
    id: str
    status: Status
    expires: float
    """In Unix seconds."""
    details: Details | None
    """`None` once the call is decided and they are erased."""

    @property
    def seconds_left(self) -> float:
        return max(0.0, self.expires - time.time())

    def describe(self, *, whole: bool = False) -> str:
        """What a person decides on. Unless `whole`, it is cut to fit a form, and then says so."""
        if self.details is None:
            return f"The call {self.id} has been {self.status}."
        return describe(self.id, self.details, whole=whole)
