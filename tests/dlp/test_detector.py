import json
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.config.dlp import DlpSettings
from mantlet.dlp import Span, find
from mantlet.dlp.detector import Detector

KINDS = frozenset({"email", "phone", "card", "iban", "ssn", "ip", "secret"})
OWN = DlpSettings(
    patterns={"badge": r"^EMP-\d{4}$", "ticket": r"ticket=(\S+)"},
    fields={"pay": ("Annual Salary",)},
    exceptions=("*@corp.example", "4111 1111 1111 1111"),
)
ALL = KINDS | {"badge", "ticket", "pay"}
HELD = "correct" + "-horse"
DETECTOR = Detector(OWN, [HELD])

FOUND = [
    ("email", "write to «a@example.com» «b@example.org»."),
    ("email", "'«o'brien+tag@mail.example.co.uk»', <«josé@example.es»>"),
    ("email", "/signup?user=«ann%40example.com»&x=1"),
    ("email", r'{"to": "é\n«ann\u0040example.com»\n"}'),
    ("email", r'"{\"to\": \"\\n«ann\\u0040example.com»\"}"'),
    ("email", "連絡は«ann\uff20exam\u200bple.com»まで"),
    ("card", "«4111111111111111», «3782 822463 10005»"),
    ("card", "2024 «4111 1111 1111 1111» 123"),
    ("card", "«4111 1111 1111 1111» «5555 5555 5555 4444»"),
    ("card", "my card is «4222222222222»"),
    ("card", "«" + "\uff14" + "\uff11" * 15 + "»"),
    ("iban", "«DE89 3704 0044 0532 0130 00» then «gb82west12345698765432»"),
    ("ssn", "«219-09-9999» and SSN: «219099999»"),
    ("ssn", "name\tssn\nann\t«219099999»\n"),
    ("ip", "from «203.0.113.9»:443 and [«2001:db8::1»]"),
    ("phone", "«+44 20 7946 0958» or «(212) 555-0147» or «212-555-0147 x12»"),
    ("phone", "«+14155550123» 2024"),
    ("phone", "call me at «555 0147»"),
    (
        "phone",
        '{"id": 2125550147, "homePhone": «2125550147», "phones": ["«5550147»", "«5550148»"]}',
    ),
    ("phone", "phone_number: «2125550147»\norder: 2125550148"),
    ("phone", 'name,phone,order\n"Lee, Ann",«2125550147»,2125550148\nBo,"«5550147»",1\n'),
    ("phone", "| id | Mobile |\n|---|---|\n| 7654321 | «2125550147» |\n\n2125550148"),
    ("secret", "postgres://app:«s3cr3tpw»@db.example.com/app"),
    ("secret", r'{"password": "«ab1\"cd2»", "n": 1}'),
    ("secret", "user,password\nann,«hunter22»\n"),
]
ORDINARY = [
    "from lexer import Reader, Token\nfrom trie import Node, search\n",
    "it fails the call (2026-07-28)",
    '{"registry-auth-token": "^6.0.0"}',
    "git@github.com:org/repo.git ssh://deploy@host.example.com/repo",
    "pkg@1.2.3 @scope/pkg@1.0.0-beta.rc icon@2x.png getty@tty1.service",
    "+@pytest.mark.slow\n" + r'"x\n@app.route"',
    "1748503543012 card 1748503543012 2026-07-28T10:11:12.123456+02:00",
    "0.4111111111111111 trace_id=4111111111111111 4111111111111112",
    "00000000-0000-4000-8000-411111111117 d41d8cd98f00b204e9800998ecf8427e",
    "version 1.2.3.4, 1.2.3.4.5, 999.1.1.1, std::fab, a[1::2], 10:11:12",
    "DE89 3704 0044 0532 0130 01, 000-12-3456, 1-219-09-9999-2",
    "+12.3456789012 1.0.0+20130313144700 call on 2026-07-28",
    '{"phone": null, "phone_verified_at": 1748503543, "hotel": 2125550147}',
]


def unmarked(marked):
    return marked.replace("«", "").replace("»", "")


def shown(text, spans):
    for span in reversed(spans):
        text = f"{text[: span.start]}«{text[span.start : span.end]}»{text[span.end :]}"
    return text


@pytest.mark.parametrize(("kind", "marked"), FOUND)
def test_finds_exactly_the_value(kind, marked):
    text = unmarked(marked)
    spans = find(text, KINDS)
    assert shown(text, spans) == marked
    assert {span.kind for span in spans} == {kind}
    assert Detector(DlpSettings()).may_hold(json.dumps([text]).encode(), KINDS)


@pytest.mark.parametrize("text", ORDINARY)
def test_leaves_ordinary_text(text):
    assert shown(text, find(text, KINDS)) == text


def test_kinds():
    assert find("203.0.113.9 a@example.com") == [Span("email", 12, 25)]
    assert find("203.0.113.9 a@example.com", ["ip"]) == [Span("ip", 0, 11)]
    assert find("a@example.com", []) == []
    with pytest.raises(ValueError, match="Unknown kind 'mail'"):
        find("", ["mail"])


@pytest.mark.parametrize(
    ("field", "marked"),
    [
        ("", "«EMP-1234»"),
        ("", "see EMP-1234"),
        ("", '{"a":"ticket=«T9»","b":1}'),
        ("annual_salary", "«90000»"),
        ("", '{"annualSalary": «90000», "year": 2026}'),
        ("", "ann@CORP.example «ann@corp.example.org» 4111 1111 1111 1111"),
        ("", f"x«{HELD}»@ «correct\\u002dhorse»"),
        ("cell_phone", "«2125550147»"),
        ("phone", "unknown"),
        ("order", "2125550147"),
    ],
)
def test_operators_rules_and_fields(field, marked):
    text = unmarked(marked)
    assert shown(text, DETECTOR.find(text, ALL, field)) == marked


def test_no_exception_covers_a_held_secret():
    detector = Detector(DlpSettings(exceptions=("*",)), [HELD])
    assert detector.find(f"{HELD} a@example.com", KINDS) == [Span("secret", 0, len(HELD))]


def test_learns_secrets_and_forgets_the_oldest():
    detector = Detector(DlpSettings(), [HELD])
    for n in range(1000):
        detector.learn(f"learned-{n}-x")
    text = f"learned-0-x learned-999-x {HELD}"
    assert shown(text, detector.find(text, KINDS)) == f"learned-0-x «learned-999-x» «{HELD}»"


def test_a_key_spread_over_json_strings_is_covered_and_the_json_stays_valid():
    label = "PRIVATE" + " KEY-----\n"
    text = json.dumps([f"-----BEGIN {label}", "Ab1" * 20 + "\n", f"-----END {label}"])
    assert all(line.startswith("«") for line in json.loads(shown(text, find(text))))


def test_quick_look_passes_ordinary_messages():
    message = {
        "method": "tools/call",
        "params": {"name": "add", "arguments": {"a": 1, "note": 'say "hi"\nthen stop'}},
        "_meta": {"io.modelcontextprotocol/protocolVersion": "2026-07-28"},
    }
    assert not DETECTOR.may_hold(json.dumps(message).encode(), ALL)


PIECES = [unmarked(marked) for _, marked in FOUND if "\\" not in marked]
PIECES += ["EMP-1234", "ticket=", HELD, "5550147", "\\", '"', "\n", " ", "\u200b", "é", "😀", "n"]
TEXTS = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=4).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(TEXTS, st.sampled_from(["a", "phone", "ssn", "password", "annual-salary"]), st.booleans())
def test_quick_look_misses_nothing_and_spans_leave_json_valid(text, field, escaped):
    document = json.dumps({field: text}, ensure_ascii=escaped)
    if DETECTOR.find(text, ALL, field):
        assert DETECTOR.may_hold(document.encode(), ALL)
    spans = DETECTOR.find(document, ALL)
    edges = [edge for span in spans for edge in (span.start, span.end)]
    assert edges == sorted(edges)
    for span in reversed(spans):
        document = f"{document[: span.start]}X{document[span.end :]}"
    assert list(json.loads(document)) == [field]


def test_lone_surrogates_keep_offsets():
    assert find("\ud800 a@example.com") == [Span("email", 2, 15)]


def test_import_is_light():
    code = "import sys, mantlet.dlp; sys.exit(bool({'re2', 'phonenumbers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
