"""What a JSON key or a column's heading says about the values under it."""

import re
from collections.abc import Iterable, Mapping

from mantlet.dlp.plain import unmasked
from mantlet.dlp.secret_rules import is_secret_field

HINTS = {
    "phone": "phone|mobile|cell|tel|fax|msisdn|whatsapp|contact.?n",
    "card": "card|cc.?n|pan",
    "ssn": "ssn|social.?sec",
    "secret": "pass|pwd|secret|token|key|auth|credential|cookie|session|bearer|jwt|dsn",
}
"""No name is of a kind unless it holds one of these, so that a text without any is passed over."""

_NUMBER = r"(?: (?:numbers?|num|nr|no|e|\d+|home|work|mobile|primary|secondary))*$"
_NAMES = {
    "phone": r"(?:(?:tele|cell|mobile|home|work)?phone(?:s|numbers?|no)?|mobile|telefone?|tel|fax"
    r"|msisdn|whatsapp|cell|contact (?:number|no))",
    "card": r"(?:(?:credit|debit)?card(?:s|number)?|cc ?n(?:um|umber|o)?|pan)",
    "ssn": r"(?:ssns?|social ?security(?:number)?)",
}
_BY_NAME = {kind: re.compile(rf"\b{name}{_NUMBER}") for kind, name in _NAMES.items()}
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def key(name: str) -> str:
    """The same for `Employee ID`, `employeeId` and `employee_id`."""
    return "".join(filter(str.isalnum, _plain(name).lower())) or name


def words_of(name: str) -> str:
    """`order id` for `orderId` and `ORDER_ID`."""
    return " ".join(_WORDS.findall(name)).lower()


def hint(names: Iterable[str]) -> str:
    """A pattern that matches within any spelling of these names."""
    spelled = ((rf"\x{{{ord(letter):x}}}" for letter in key(name)) for name in names)
    return "|".join("[^a-z0-9]*".join(letters) for letters in spelled)


def own_kind(own: Mapping[str, str], name: str) -> str | None:
    """`own` holds the operator's kinds by `key`. A column may be qualified by its table."""
    return own.get(key(name)) or own.get(key(name.rpartition(".")[2]))


def kind_of(own: Mapping[str, str], name: str) -> str | None:
    name = _plain(name)
    if own and (kind := own_kind(own, name)):
        return kind
    words = words_of(name)
    for kind, part in HINTS.items():
        if re.search(part, name.lower()) and (
            is_secret_field(name) if kind == "secret" else _BY_NAME[kind].search(words)
        ):
            return kind
    return None


def _plain(name: str) -> str:
    return unmasked(name.encode(errors="replace")).decode(errors="replace")
