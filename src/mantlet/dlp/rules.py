"""Personal data: an RE2 pattern proposes a candidate, and a check takes or leaves it.

Every check looks at the candidate and a bounded stretch around it, which keeps a scan linear.
"""

import ipaddress
import re
from collections.abc import Callable
from functools import lru_cache

from mantlet.dlp import phone_rules
from mantlet.dlp.candidates import (
    DetectionRule,
    Ranges,
    digits_of,
    follows,
    is_joined,
    standing_alone,
)

# E-mail addresses

_LETTER = r"A-Za-z\x{c0}-\x{24f}\x{370}-\x{52f}\x{1e00}-\x{1eff}"
_EMAIL = (
    rf"[{_LETTER}0-9_](?:[{_LETTER}0-9_.+-]|'[A-Za-z][A-Za-z])*(?:@|%40)"
    rf"(?:[{_LETTER}0-9][{_LETTER}0-9-]*\.)+(?:xn--[a-z0-9-]+|[{_LETTER}]{{2,}})"
)
_REPOSITORY = b"git@", b"hg@"
_NOT_A_MAIL_HOST = re.compile(
    rb"\A(?:v?\d+\.[\dx]+[.-]|\d(?:\.\d)?x[.-])"  # a package's version, an image's scale
    rb"|\.(?:png|jpe?g|gif|svg|webp|avif|ico|css|[cm]?js|jsx|tsx?|json|ya?ml|toml|html?|txt|pdf"
    rb"|lock|patch|t?gz|whl|service|socket|timer|slice|utf)\Z"
)
_SSH_HOSTS = b"openssh.com", b"libssh.org"
_SSH_ALGORITHM = re.compile(rb"-[a-z0-9-]{1,40}@")
_LONGEST_HOST = 253
_URL_USER = re.compile(rb"://(?:[\w.%-]*:)?\Z")


@lru_cache(maxsize=4096)
def _is_mail_host(host: bytes) -> bool:
    return not _NOT_A_MAIL_HOST.search(host)


def _email(data: bytes, start: int, end: int) -> Ranges:
    address = data[start:end].lower()
    host = address.rpartition(b"@" if b"@" in address else b"%40")[2]
    if address.startswith(_REPOSITORY) or data.startswith((b":/", b":~"), end):
        return ()
    if not _is_mail_host(host[-_LONGEST_HOST:]):
        return ()
    if host in _SSH_HOSTS and _SSH_ALGORITHM.search(address):
        return ()
    if start and data[start - 1] in b":/" and follows(_URL_USER, data, start):
        return ()
    return ((start, end),)


# Payment cards

_CARD = r"\b(?:[02-9]\d{11,18}|1\d{14}|\d{4}(?:[ .-]\d{4,6}){2,}(?:[ .-]\d{1,3})?)\b"
_ISSUED = re.compile(
    rb"4\d{15}"  # Visa
    rb"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}"  # Mastercard
    rb"|3[47]\d{13}"  # American Express
    rb"|3(?:0[0-5]|[68]\d)\d{11}"  # Diners Club
    rb"|35(?:2[89]|[3-8]\d)\d{12}"  # JCB
    rb"|(?:6011|64[4-9]\d|6[25]\d\d|220[0-4])\d{12}"  # Discover, UnionPay, Mir
)
_CARD_CUE = re.compile(rb"(?:(?<![a-z])(?:cc|pan|visa|amex|maestro)(?![a-z])|(?<!dis)card)\D*\Z")
_OTHER_NUMBER = re.compile(
    rb"(?:(?<![a-z])id|[a-z]{3}id(?<!paid)(?<!valid)(?<!said)|trace|span|seed|hash|size|bytes"
    rb"|offset|nonce|inode|time|stamp|order|serial|seq)[\"']?[ :=#]+[\"']?\Z|0x\Z"
)
_TIMESTAMP = re.compile(rb"1[4-9]\d{11}(?:\d{3}){0,2}|20\d\d[01]\d[0-3]\d{7}")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")
_GROUP = re.compile(rb"\d+")


def is_card(value: bytes) -> bool:
    """By its length and its Luhn digit."""
    digits = digits_of(value)
    total = sum(digits[-1::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)
    if total % 10 or not 12 <= len(digits) <= 19:
        return False
    return bool(digits.strip(b"0")) and not _TIMESTAMP.fullmatch(digits)


def is_called_a_card(data: bytes, start: int) -> bool:
    """Whether a word such as "card" or "Visa" stands just before."""
    return follows(_CARD_CUE, data, start)


def _card(data: bytes, start: int, end: int) -> Ranges:
    value = data[start:end]
    if is_card(value) and not is_joined(data, start, end):
        if is_called_a_card(data, start):
            return ((start, end),)
        if _ISSUED.fullmatch(digits_of(value)) and not follows(_OTHER_NUMBER, data, start):
            return ((start, end),)
    if b" " not in value:
        return ()
    # Groups may run on: into a year before, a security code after, or the next card.
    groups = [group.span() for group in _GROUP.finditer(data, start, end)]
    firsts = range(0, len(groups), 1 if len(groups) <= 6 else 4)
    windows = ((groups[n][0], groups[n : n + size][-1][1]) for n in firsts for size in (4, 3))
    return [
        (a, b)
        for a, b in windows
        if (a, b) != (start, end) and _ISSUED.fullmatch(digits_of(data[a:b])) and is_card(data[a:b])
    ]


# IBANs

_IBAN_COUNTRIES = {
    15: "NO",
    16: "BE",
    18: "DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE IE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "LY PT ST",
    26: "IS TR",
    27: "BI DJ FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HN HU LB NI PL SV",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_IBAN_LENGTH = {code: n for n, codes in _IBAN_COUNTRIES.items() for code in codes.split()}
_IBAN = rf"(?i)\b(?:{'|'.join(_IBAN_LENGTH)})\d\d(?:[ -]?[a-z0-9]{{4}}){{2}}"
_AS_NUMBERS = {ord("A") + n: str(10 + n) for n in range(26)}


def _iban(data: bytes, start: int, end: int) -> Ranges:
    length = _IBAN_LENGTH.get(data[start : start + 2].decode(errors="replace").upper())
    whole = length and re.compile(rb"(?:[ -]?[A-Za-z0-9]){%d}\b" % length).match(data, start)
    if not whole or is_joined(data, start, whole.end()):
        return ()
    compact = whole[0].translate(None, b" -").decode().upper()
    is_valid = int((compact[4:] + compact[:4]).translate(_AS_NUMBERS)) % 97 == 1
    return (whole.span(),) if is_valid else ()


# US Social Security numbers

_SSN = r"\b\d{3}-\d\d-\d{4}\b"
_CUED_SSN = r"(?i)(?:\bss[n#]|social.security)[^\d\n]{0,20}\n?\b(\d{3}[ .]?\d\d[ .]?\d{4})\b"
_ASSIGNABLE = re.compile(rb"(?!000|666|9)\d{3}[ .-]?(?!00)\d\d[ .-]?(?!0000)\d{4}")
_SSN_CUE = re.compile(rb"(?:ssn|social.security|itin)\D*\Z")


def _ssn(data: bytes, start: int, end: int) -> Ranges:
    likely = _ASSIGNABLE.fullmatch(data, start, end) or follows(_SSN_CUE, data, start)
    return ((start, end),) if likely and not is_joined(data, start, end) else ()


# IP addresses

_IPV4 = r"\b\d{1,3}(?:\.\d{1,3}){3}\b"
_IPV6 = (
    r"(?i)(?:\b[0-9a-f]{1,4}(?::[0-9a-f]{1,4}){7}"
    r"|(?:\b[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*)?::[0-9a-f]{1,4}(?::[0-9a-f]{1,4})*(?:\.\d+)*)\b"
)
_VERSION = re.compile(rb"(?:version\W{0,5}|[=~<>]=|\d\.|chrome/|section )\Z")
_GOES_ON = re.compile(rb"\.\d|:[0-9a-fA-F]{1,4}:")


def _ip(data: bytes, start: int, end: int) -> Ranges:
    value = data[start:end]
    if _GOES_ON.match(data, end) or follows(_VERSION, data, start):
        return ()
    if b":" in value and (len(digits_of(value)) < 3 or data[start - 1 : start].isalnum()):
        return ()  # a slice, or a name in C++ or Rust
    try:
        ipaddress.ip_address(value.decode())
    except ValueError:
        return ()
    return ((start, end),)


RULES = (
    DetectionRule("email", _EMAIL, _email),
    DetectionRule("iban", _IBAN, _iban),
    DetectionRule("card", _CARD, _card),
    DetectionRule("ssn", _SSN, _ssn),
    DetectionRule("ssn", _CUED_SSN, _ssn, grouped=True),
    DetectionRule("ip", _IPV4, _ip),
    DetectionRule("ip", _IPV6, _ip),
    *phone_rules.RULES,
)

_SHAPES: dict[str, tuple[re.Pattern[bytes], Callable[[bytes], bool]]] = {
    "card": (re.compile(rb"\d(?:[ .-]?\d){11,}"), is_card),
    # A number loses its leading zeros.
    "ssn": (
        re.compile(rb"\b(?:\d{3}[ .-]\d\d[ .-]\d{4}|\d{7,9})\b"),
        lambda digits: bool(digits.strip(b"0")),
    ),
}


def named(kind: str, data: bytes, start: int, end: int) -> Ranges:
    """The values in a field whose name says that it holds a phone, card or SSN."""
    if kind == "phone":
        return phone_rules.named(data, start, end)
    shape, accept = _SHAPES[kind]
    return [span for span in standing_alone(shape, data, start, end) if accept(data[slice(*span)])]
