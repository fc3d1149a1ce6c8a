"""Tells a signed-in caller whom to ask. Such a person has no terminal on the gateway's machine."""

import re

from mantlet.controls.approvals.stage import Pending
from mantlet.model import Caller, Held, Refused
from mantlet.scan.quoting import without_last_output

_SENTENCE = re.compile(r"(?:`[^`]*`|[^.]|\.(?! ))+\.? ?")
_FOR_THE_OPERATOR = re.compile(r"`mantlet |--root DIR")


class Contact:
    """Rewords for remote callers what is written for a person at a terminal."""

    def __init__(self, contact: str | None) -> None:
        verb = "open" if re.fullmatch(r"https?://\S+", contact or "") else "ask"
        whom = contact or "the operator of this gateway"
        self._advice = f"The user can {verb} {whom} for help."
        self.postscript = f" {self._advice}" if contact else ""
        """Ends every refusal, if the config names a contact."""

    def advice(self, caller: Caller) -> str:
        """A sentence to stand in place of an operator's command. Empty for a local caller."""
        return "" if caller.token is None else self._advice

    def text(self, caller: Caller, text: str) -> str:
        """`text` as this caller is to read it."""
        if caller.token is None or self._advice in text:
            return text
        kept = _without_commands(without_last_output(text))
        if kept == text and not self.postscript:
            return text
        return f"{kept.rstrip('. ')}. {self._advice}".removeprefix(". ")

    def refusal(self, caller: Caller, refused: Refused) -> Refused:
        """`refused` as this caller is to read it."""
        if caller.token is None:
            return refused
        message = refused.message
        if isinstance(refused, Pending):
            how = f"{refused.how} {self._advice}".lstrip()
            message = (
                f"{refused.reasons} It waits for approval under the id {refused.approval.id}. "
                f"{how} Once it is approved, repeat exactly the same call."
            )
        kind = Held if isinstance(refused, Held) else Refused
        return kind(refused.rule, self.text(caller, message), refused.detail)


def _without_commands(text: str) -> str:
    if not _FOR_THE_OPERATOR.search(text):
        return text
    sentences = _SENTENCE.findall(text)
    return "".join(sentence for sentence in sentences if not _FOR_THE_OPERATOR.search(sentence))
