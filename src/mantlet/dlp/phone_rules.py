"""Phone numbers: known by their form, by a label before or after, or by an address above."""

import re
from functools import lru_cache

from mantlet.dlp.candidates import (
    DetectionRule,
    Ranges,
    digits_of,
    follows,
    is_joined,
    standing_alone,
)

# Forms

_EXTENSION = r"(?: ?(?:x|ext\.? ?)\d{1,6})?"
_NEXT_DIGIT = r"(?:(?:[ ./-]| ?\(|\)[ .-]?)?\d)"
_DIALLED = rf"\+?\(?\d{_NEXT_DIGIT}{{6,}}{_EXTENSION}"
_INTERNATIONAL = rf"\+\(?[1-9](?:(?:[ .-]| ?\(|\)[ .-]?)?\d){{7,}}{_EXTENSION}\b"
_NATIONAL = (
    r"(?:(?:\b(?:00)?1[ .-]?)?\([2-9]\d\d\)[ -]?\d{3}[ .-]\d{4}"  # North America
    r"|\b(?:(?:00)?1[ .-])?[2-9]\d\d(?:-\d{3}-|\.\d{3}\.)\d{4}"
    r"|\b0[1-9](?:(?: \d\d){4}|(?:\.\d\d){4})"  # France
    r"|\b0(?:[12]\d \d{4} \d{4}|[1-8]\d\d \d{3} \d{4}|7\d{3} \d{3} ?\d{3})"  # Britain
    r"|\b0[1-9]\d\d? \d{2,3} \d\d \d\d"  # Belgium, Sweden, Switzerland, Turkey
    r"|\([1-9]\d\) 9?\d{4}-\d{4}"  # Brazil
    rf"|\(0\d{{1,4}}\) ?\d{{3,4}}[ -]?\d{{3,4}}){_EXTENSION}\b"  # an area code in brackets
)
_PHONE = re.compile(_DIALLED.encode())
_NOT_A_PHONE = re.compile(
    rb"(?:19|20)\d\d([./-])[01]?\d\1[0-3]?\d(?!\d)|[0-3]?\d([./-])[0-3]?\d\2(?:19|20)\d\d(?!\d)"
    rb"|\d{1,3}(?:\.\d{1,3}){3}\Z|\d+\.\d+\Z"
)
_OTHER_FIGURE = re.compile(
    rb"[1-9](?:[ .]\d{3})+|\d{1,3}(?:[ .]\d{3})*[ .]000"  # an amount
    rb"|(?:19|20)\d\d[ /-](?:19|20)\d\d|1\d{9}(?:\d{3})?"  # years, a time
    rb"|\d{3}-\d\d-\d{4}|\d{5}-\d{3,4}|(?:\d\d? )+\d"  # an SSN, a postcode, a row of figures
)

# Labels

_DEVICE = (
    r"(?:tele|cell)?phone|mobile?|mob|cellular|tel|tlf|(?:tele)?fax|whatsapp|hotline|landline|sms"
    r"|t(?:ele|élé|elé)(?:phone|fono?|fone|foon)(?:nummer)?|tél|móvil|celular|cellulare"
)
_PLACE = r"cell|desk|office|home|work|direct|main|business|switchboard|reception|pager|toll.free"
_LABEL = rf"{_DEVICE}|{_PLACE}"
_LABEL_BEFORE = (
    rf"(?i)(?:\b(?:(?:{_DEVICE})\b(?:[ .]+[a-z]+){{0,3}}(?:\.? ?\([a-z]+\))?"
    rf"|(?:{_PLACE}|contact|ph|handy|portable)(?: line| dial)?:"
    r"|(?:call|calling|called|ring|dial|text|reach|reached|contact|answer|answering|messages?)"
    r"(?: [a-z]+){0,3} (?:at|on|to|me|us)|call|dial"
    r"|(?:my|his|her|contact|callback|cell)(?: new| old| registered)? number(?: is)?"
    rf"|(?:my|our) (?:{_PLACE})(?: number| line)?(?: is| at| on)?"
    r"|(?:messages?|texts?|calls?|otp|codes?) (?:on|to|at) my(?: [a-z]+){1,2})"
    rf"|тел(?:ефон)?|电话|電話|手机|전화|☎|📞|📱)[\s:#.*-]+({_DIALLED})\b"
)
_LETTER_BEFORE = (
    rf"(?i)\b[tmfpocwhd][:.] ?(\(?\d{{2,5}}\)?[ ./-]\d{_NEXT_DIGIT}{{3,}}{_EXTENSION})\b"
)
_LABEL_AFTER = rf"(?i)({_DIALLED})(?: ?- ?| ?[(\[]| {{1,2}})(?:{_LABEL}|[tmfpocwh][)\]])"
_ENDS_AS_A_LABEL = re.compile(
    rf"(?i)[ -]*(?:[(\[](?:{_LABEL}|[tmfpocwh])(?:[ /][a-z]+)?\.?[)\]]"
    rf"|(?:{_LABEL})(?:[ /](?:{_LABEL}|number|line))?"
    r"(?: *(?:[\r\n,;|\\\"<(+]|·|•|\Z)|\.(?!\w)| +(?:[\d/-]|or |and )|\t))".encode()
)
_LONE_LETTER = re.compile(rb"(?:\A|[\n\"|,;>\d\x80-\xff]| [/-])\s*[a-z][:.] ?\Z")
_ANOTHER = re.compile(rf"(?:[,;] | or | and | / )({_DIALLED})\b".encode())

# Address blocks and signatures

_ON_ITS_OWN_LINE = (
    r"[A-Za-z][^\n]*\n[\s>*?#|-]*"
    rf"((?:(?:\(\d{{2,5}}\) ?|0\d{{1,4}}[ ./-]|\d{{2,3}}[ .-]|\d{{4}} )\d{_NEXT_DIGIT}{{3,}}"
    rf"|0[1-9]\d{{8,9}}){_EXTENSION})\b[ \t]*\r?(?m:$)"
)
_ADDRESS_OR_SIGNATURE = re.compile(
    rb"\b(?:street|st|road|rd|avenue|ave|lane|drive|blvd|boulevard|square|suite|apt|floor|box|rue"
    rb"|calle|rua|via|regards|sincerely|cheers|thanks|wishes|inc|ltd|llc|gmbh)\b[ .,\r\n]"
    rb"|(?:stra\xc3\x9fe|strasse|str\.|weg|straat|gatan|vej|veien|katu) \d|\w@[\w-]+\.[a-z]"
)
_BLOCK = 160

# URLs and ids

_WORD_BEFORE = re.compile(rb"[^\s\"'<>(\[,;|]*")
_DIALS = re.compile(
    rf"(?i)(?:\b(?:tel|sms|fax|callto|sips?|facetime|whatsapp):/*|\bwa\.me/"
    rf"|(?:{_DEVICE}|msisdn)(?:_?number)?[=:])(?:%2b)?\Z".encode()
)
_JUST_A_LABEL = re.compile(rf"(?:(?i:{_LABEL})[=/#.]+|(?=[A-Z])(?i:{_LABEL})[.:]?-)".encode())
_OPENS_AN_ID = re.compile(rb"[A-Za-z].*[/=?&_]|[A-Za-z]\w*[#-]\Z|\.[A-Za-z]+[.:]\Z|\A/")
_CLOSES_AN_ID = re.compile(rf"(?i)_|[/-](?!{_LABEL}|ext)[a-z]|\.(?-i:[a-z]{{2,4}})\b".encode())
_NAMES_AN_ID = re.compile(
    rb"\b(?:id|frame|node|build|version|order|invoice|ticket|issue|bug|case|ref|reference|serial"
    rb"|model|sku|imei|isbn|part|item|account|commit|job|run|tracking|code|port|pid|postcode|zip"
    rb"|screen|view|layout|page|design|mockup|variant|component|release|session|asset)"
    rb"(?: number| no)?(?: is)?[\s:#.]*\Z"
)


def named(data: bytes, start: int, end: int) -> Ranges:
    """The numbers in a field whose name says that it holds a phone number."""
    return [
        (first, last)
        for first, last in standing_alone(_PHONE, data, start, end)
        if _is_phone(data[first:last])
        and (
            last - first == end - start
            or not _is_in_an_id(data[start:end], first - start, last - start)
        )
    ]


def _is_phone(value: bytes) -> bool:
    """For a value that its context already calls a phone number."""
    count = len(digits_of(value.partition(b"x")[0]))
    return 7 <= count <= 15 and not _NOT_A_PHONE.match(value.lstrip(b"("))


def _is_in_an_id(data: bytes, start: int, end: int) -> bool:
    """It is a part of a URL, a file's name or an id. A link that dials it does not count."""
    backwards = _WORD_BEFORE.match(data[max(0, start - 200) : start][::-1])
    before = backwards[0][::-1] if backwards else b""
    if data.startswith(b"+", start) or _DIALS.search(before[-24:]):
        return False
    if _OPENS_AN_ID.search(before) and not _JUST_A_LABEL.fullmatch(before):
        return True
    return bool(_CLOSES_AN_ID.match(data, end)) or follows(_NAMES_AN_ID, data, start)


def _is_likely(data: bytes, start: int, end: int) -> bool:
    """For a value whose context only suggests a phone number."""
    value = data[start:end]
    if not _is_phone(value) or _OTHER_FIGURE.fullmatch(value) or is_joined(data, start, end):
        return False
    return not _is_in_an_id(data, start, end)


def _after_label(data: bytes, start: int, end: int) -> Ranges:
    if not _is_phone(data[start:end]) or _is_in_an_id(data, start, end):
        return ()
    found = [(start, end)]
    while (more := _ANOTHER.match(data, found[-1][1])) and _is_likely(data, *more.span(1)):
        found.append(more.span(1))
    return found


def _after_letter(data: bytes, start: int, end: int) -> Ranges:
    """As in `T: 020 555 0100 | M: ...`, where the letter opens a line or a part of one."""
    opens = follows(_LONE_LETTER, data, start)
    return ((start, end),) if opens and _is_likely(data, start, end) else ()


def _before_label(data: bytes, start: int, end: int) -> Ranges:
    label = _ENDS_AS_A_LABEL.match(data, end)
    if not label or data[max(0, start - 1) : start].isalnum() or not _is_phone(data[start:end]):
        return ()
    if data[start:end].isdigit() and end - start < 10 and label[0].strip()[:1].isalpha():
        return ()  # a size or a count, as in the listing of a folder
    is_other = _OTHER_FIGURE.fullmatch(data, start, end) or _is_in_an_id(data, start, end)
    return () if is_other else ((start, end),)


def _in_block(data: bytes, start: int, end: int) -> Ranges:
    around = data[max(0, start - _BLOCK) : end + _BLOCK // 2].lower()
    is_found = _ADDRESS_OR_SIGNATURE.search(around)
    return ((start, end),) if is_found and _is_likely(data, start, end) else ()


def _national(data: bytes, start: int, end: int) -> Ranges:
    in_a_row = data[start] == ord("0") and data[max(0, start - 2) : start].strip().isdigit()
    return () if in_a_row or is_joined(data, start, end) else ((start, end),)


def _international(data: bytes, start: int, end: int) -> Ranges:
    if data[max(0, start - 1) : start].isalnum() or _NOT_A_PHONE.match(data, start + 1, end):
        return ()  # a sum, a build number, a signed decimal or a line of a diff
    # Other figures may follow after a space, so the longest possible number is taken.
    end = end if end - start <= 32 else data.rfind(b" ", start, start + 32)
    while end - start > 8:
        digits = digits_of(data[start:end].replace(b"(0)", b"").partition(b"x")[0])
        if _can_be_dialled(digits[:4], len(digits)):
            return ((start, end),)
        end = data.rfind(b" ", start, end)
    return ()


@lru_cache(maxsize=16384)
def _can_be_dialled(first_digits: bytes, length: int) -> bool:
    for size in (1, 2, 3):
        if lengths := _national_lengths(int(first_digits[:size] or 0)):
            trunk = first_digits.startswith(b"0", size)
            return length - size in lengths or length - size - trunk in lengths
    return False


@lru_cache(maxsize=1000)
def _national_lengths(country_code: int) -> frozenset[int]:
    import phonenumbers

    region = phonenumbers.region_code_for_country_code(country_code)
    plan = phonenumbers.PhoneMetadata.metadata_for_region_or_calling_code(country_code, region)
    return frozenset(plan.general_desc.possible_length if plan and plan.general_desc else ())


RULES = (
    DetectionRule("phone", _INTERNATIONAL, _international),
    DetectionRule("phone", _NATIONAL, _national),
    DetectionRule("phone", _LABEL_BEFORE, _after_label, grouped=True),
    DetectionRule("phone", _LETTER_BEFORE, _after_letter, grouped=True),
    DetectionRule("phone", _LABEL_AFTER, _before_label, grouped=True),
    DetectionRule("phone", _ON_ITS_OWN_LINE, _in_block, grouped=True),
)
