import inspect
import json
import random
import subprocess
import sys

import pgparse
import pytest

from mantlet import Refused
from mantlet.guards import SqlGuard
from mantlet.guards.sql.postgres.parse import _STANDARD, MAX_STEPS, _tokens
from mantlet.guards.sql.rules import MAX_BYTES, MAX_DEPTH

GUARD = SqlGuard("postgres", mode="write")

# Each repeats its second part, and its fourth after the third.
CHAINS = [
    ("SELECT 1", "+1", "", ""),
    ("SELECT ", "+-", "1", ""),
    ("SELECT ", "NOT ", "a", ""),
    ("SELECT 1", "::a", "", ""),
    ("SELECT 1", " ISNULL", "", ""),
    ("SELECT 1", " AT TIME ZONE 'a'", "", ""),
    ("SELECT 1", " BETWEEN 1 AND 2 IS NULL", "", ""),
    ("SELECT 1", "+t.or", "", ""),
    ("SELECT 1", "+t./**/and", "", ""),
    ("SELECT 1", "+abs(1,2)", "", ""),
    ("SELECT 1", "+CASE WHEN t.end OR a THEN 1. END", "", ""),
    ("SELECT 1", "+','+\",\"+$a$,$$,$a$+E'\\',' /*/*,*/,*/ --,\n", "", ""),
    ("SELECT 1", "+E'a' \n'\\','", "", ""),
    ("SELECT 1,2", " UNION SELECT 1,2", "", ""),
    ("SELECT 1", " UNION SELECT 1 case UNION SELECT 1 end", "", ""),
    ("SELECT FROM a", " JOIN a ON a OR b", "", ""),
    ("SELECT FROM a", " JOIN a", "", " ON a"),
    ("SELECT ", "(SELECT a OR b AND ", "1", ")"),
    ("SELECT ARRAY", "[", "1", "]"),
    ("SELECT ", "CASE WHEN a THEN ", "1", " END"),
    ("SELECT ", "(", "1", "+1" * 250 + ")"),
    ("", "WITH x AS(UPDATE t SET(a,a,a,a,a,a,a,a)=(", "SELECT 1", "))TABLE x"),
]
ON_A_SMALL_STACK = """
import json, sys, threading
from mantlet import Refused
from mantlet.guards import SqlGuard

def verdict(text):
    try:
        SqlGuard("postgres", mode="write").check(text)
    except Refused as refused:
        return refused.rule
    return "ok"

texts = json.load(sys.stdin)
sys.setrecursionlimit(100_000)  # so that nothing but our own bound protects the stack
threading.stack_size(512 * 1024)
threading.Thread(target=lambda: print(json.dumps([verdict(text) for text in texts]))).start()
"""


def chain(parts, count):
    head, left, middle, right = parts
    return head + left * count + middle + right * count


@pytest.mark.slow
@pytest.mark.parametrize("parts", CHAINS, ids=lambda parts: parts[1])
def test_no_chain_overflows_a_small_stack(parts):
    most = (MAX_BYTES - 100) // len(parts[1] + parts[3])
    counts = [min(count, most) for count in (1, 10, 99, 195, 295, 595, 6000)]
    done = subprocess.run(
        [sys.executable, "-c", ON_A_SMALL_STACK],
        input=json.dumps([chain(parts, count) for count in counts]),
        capture_output=True,
        text=True,
        check=True,
    )
    verdicts = json.loads(done.stdout)
    assert verdicts[0] == "ok"
    assert verdicts[-1] in ("sql.too_deep", "sql.too_large")
    assert set(verdicts) <= {"ok", "sql.too_deep", "sql.too_large"}


@pytest.mark.parametrize(
    "parts",
    [
        ("SELECT a FROM t WHERE a IN (0", ", -1", ")", ""),
        ("INSERT INTO t VALUES (0, '')", ", (1, 'a' || 'b')", "", ""),
        ("SELECT a FROM t WHERE a = 0", " OR a BETWEEN 1 AND 2", "", ""),
        ("SELECT CASE", " WHEN a = 1 THEN 2", " END FROM t", ""),
        ("SELECT '", "(1+", "' FROM t", ""),
    ],
    ids=lambda parts: parts[1],
)
def test_long_flat_statements_are_ordinary_work(parts):
    assert GUARD.check(chain(parts, 5000))[0].name == "public.t"


def test_long_unions_and_joins_are_ordinary_work():
    assert GUARD.check("SELECT a FROM t" + " UNION ALL SELECT a FROM t" * 365)
    assert GUARD.check("SELECT 1 FROM t" + " LEFT JOIN s ON s.a = t.a AND s.b = 1" * 100)


@pytest.mark.parametrize(
    "text",
    [
        f"UPDATE t SET ({'a,' * 5000}a) = ({'1,' * 5000}1)",
        "SELECT 1 FROM t" + ", t" * 1000,
        f"SELECT {'a,' * 5000}a FROM {','.join(f't{n}' for n in range(500))}",
    ],
    ids=["assignments", "tables", "columns"],
)
def test_work_that_multiplies_is_bounded(text):
    with pytest.raises(Refused) as caught:
        GUARD.check(text)
    assert caught.value.rule == "sql.too_large"


def test_the_lexer_finds_the_commas_that_postgres_finds():
    pieces = [
        *("'", "'", "''", "E'", "\\", "\\'", '"', "$$", "$a$", "U&", "x", "N", "e", "1", "1.", "_"),
        *("/*", "*/", "--", "\n", "\r", " ", ",", ",", ",", "+", "é", "$1", "0x1", "'a'", "E'a'"),
    ]
    rng, compared = random.Random(0), 0
    for _ in range(40_000):
        text = "SELECT " + "".join(rng.choices(pieces, k=rng.randint(1, 8))) + "\n,1"
        try:
            (statement,) = pgparse.parse(text)
        except pgparse.PGQueryError:
            continue
        commas = sum(token == "," for _, token, _ in _tokens(text, _STANDARD))
        assert commas + 1 == len(statement["stmt"]["SelectStmt"]["targetList"]), text
        compared += 1
    assert compared > 1000


@pytest.mark.parametrize(
    ("allowed", "refused", "words"),
    [
        ("SELECT 'a'", "SELECT 'a", "a quote or comment is not closed"),
        (
            chain(("SELECT ", "(", "1", ")"), MAX_DEPTH),
            chain(("SELECT ", "(", "1", ")"), MAX_DEPTH + 1),
            "levels of brackets",
        ),
        ("SELECT 1" + "+1" * 100, "SELECT 1" + "+1" * (MAX_STEPS + 1), "operators in a chain"),
        (
            f"UPDATE t SET (a, b) = (SELECT '{'x' * 3000}')",
            f"UPDATE t SET (a{', b' * 100}) = (SELECT '{'x' * 3000}')",
            "too many columns for its source",
        ),
    ],
    ids=["quote", "brackets", "chain", "copies"],
)
def test_the_text_is_bounded_before_the_parser_sees_it(allowed, refused, words):
    padding = " " * MAX_STEPS  # a shorter text can do no harm, and goes straight to the parser
    GUARD.check(padding + allowed)
    with pytest.raises(Refused, match=words):
        GUARD.check(padding + refused)


def test_a_caller_with_little_stack_left_gets_a_refusal():
    text, limit = chain(("SELECT ", "(SELECT ", "1", ")"), 60), sys.getrecursionlimit()
    GUARD.check(text)
    sys.setrecursionlimit(len(inspect.stack(0)) + 100)
    try:
        with pytest.raises(Refused) as refused:
            GUARD.check(text)
    finally:
        sys.setrecursionlimit(limit)
    assert refused.value.rule == "sql.too_deep"


def test_a_kind_of_source_that_a_later_parser_adds_is_refused(monkeypatch):
    text = "SELECT * FROM generate_series(1, 3)"
    GUARD.check(text)
    monkeypatch.setattr("mantlet.guards.sql.postgres.rules.COMPUTED_SOURCES", frozenset())
    with pytest.raises(Refused) as refused:
        GUARD.check(text)
    assert refused.value.rule == "sql.construct"
