"""What is stored in the clear beside a held call."""

import msgspec
from msgspec import Struct, field

from mantlet.controls.approvals.denials import Denial
from mantlet.model import Json
from mantlet.store import StoreError
from mantlet.system.clock import Clock


class ApprovalFacts(Struct, omit_defaults=True):
    """The column `about`. Earlier versions wrote neither `calls` nor `clock`."""

    caller: dict[str, str]
    server: str
    method: str
    rules: list[str]
    tool: str | None = None
    calls: list[str] = []
    clock: Clock = field(default_factory=Clock)

    @staticmethod
    def parse(text: str) -> "ApprovalFacts":
        """Read the column, or raise `StoreError`."""
        try:
            return msgspec.json.decode(text, type=ApprovalFacts)
        except msgspec.DecodeError:
            raise StoreError("a row of the table approvals is damaged. Delete it.") from None

    def text(self) -> str:
        """What to store in the column."""
        return msgspec.json.encode(self).decode()

    def for_the_log(self) -> Json:
        """The fields of the audit record of a decision."""
        fields: Json = msgspec.to_builtins(self)
        return {key: value for key, value in fields.items() if key not in ("calls", "clock")}

    def corrected(self, expires: int, status: str) -> int:
        """Read the clock, and give the row's `expires` by what it now says."""
        if jump := self.clock.read():
            expires += round(1000 * (jump.restrictions if status == "denied" else jump.permissions))
        return expires


def denial(text: str, digest: str, expires: int) -> Denial:
    """From the columns `about`, `digest` and `expires` of a denied call."""
    about = ApprovalFacts.parse(text)
    return Denial(about.corrected(expires, "denied") / 1000, about.calls, digest, about.rules)
