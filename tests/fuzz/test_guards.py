"""What a guard must refuse is planted at every place in generated input. Nothing here is run."""

import os
import re
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from mantlet import Refused
from mantlet.guards import PathJail, ShellGuard, SqlGuard, UrlGuard
from tests.fuzz.generators import Grammar, mutated, seeds, some


def verdict(check, *arguments):
    """What the guard returns, or None if it refuses."""
    try:
        return check(*arguments)
    except Refused:
        return None


SQL = {
    "statement": "<query> ¦ <query> ¦ <write> ¦ EXPLAIN <query> ¦ WITH w AS ( <query> ) <write>",
    "query": """<select> ¦ <select> ORDER BY <expr> LIMIT 1 ¦ <select> UNION ALL <select>
        ¦ <select> EXCEPT <select> ¦ WITH w AS ( <query> ) <select>
        ¦ WITH RECURSIVE w ( n ) AS ( <select> ) <select> ¦ <select> LIMIT ( <query> )""",
    "select": """SELECT <expr> FROM TABLE° ¦ SELECT <expr> , <expr> AS n FROM <from> WHERE <expr>
        ¦ SELECT DISTINCT <expr> FROM <from> GROUP BY <expr> HAVING <expr>
        ¦ SELECT sum ( <expr> ) OVER v FROM TABLE° WINDOW v AS ( ORDER BY <expr> )""",
    "from": """TABLE° ¦ TABLE° , <source> ¦ TABLE° LEFT JOIN <source> ON <expr>
        ¦ ( TABLE° CROSS JOIN <source> ) ¦ TABLE° JOIN <source> USING ( NAME° )""",
    "source": "TABLE° AS s ¦ ( <query> ) AS s ¦ <other_source>",
    "expr": """COLUMN° ¦ CALL° ( <expr> ) ¦ ( <query> ) ¦ <expr> <operator> <expr> ¦ NOT ( <expr> )
        ¦ <expr> IN ( <query> ) ¦ <expr> IN ( 1 , <expr> ) ¦ EXISTS ( <query> ) ¦ ( - ( <expr> ) )
        ¦ CASE <expr> WHEN <expr> THEN <expr> ELSE <expr> END ¦ CAST ( <expr> AS CHAR )
        ¦ ( <expr> BETWEEN COLUMN° AND COLUMN° ) ¦ coalesce ( <expr> , <expr> )
        ¦ count ( DISTINCT <expr> ) ¦ max ( <expr> ) OVER ( PARTITION BY <expr> ORDER BY <expr> )
        ¦ ( COLUMN° LIKE COLUMN° ESCAPE COLUMN° ) ¦ ( ( <expr> , 1 ) = ( 1 , <expr> ) )
        ¦ sum ( 1 ) OVER ( ROWS ( <expr> ) PRECEDING ) ¦ <other> ¦ <other> ¦ <other> ¦ <other>""",
    "operator": "+ ¦ AND ¦ OR ¦ * ¦ %",
    "write": """DELETE FROM TABLE° WHERE <expr> ¦ UPDATE TABLE° SET NAME° = <expr> WHERE <expr>
        ¦ INSERT INTO TABLE° ( NAME° ) <query> ¦ INSERT INTO TABLE° ( NAME° ) VALUES ( ( <query> ) )
        ¦ <other_write>""",
}
UPSERT = """INSERT INTO TABLE° ( a ) VALUES ( 1 ) ON CONFLICT ( NAME° ) WHERE <expr>
    DO UPDATE SET NAME° = <expr> WHERE <expr> RETURNING <expr>
    ¦ UPDATE TABLE° SET ( a , NAME° ) = ( 1 , <expr> ) FROM <source> RETURNING <expr>"""
DIALECTS = {
    "postgres": {
        "other": """( <expr> ) :: text ¦ ARRAY [ <expr> ] ¦ ( COLUMN° ) [ <expr> : <expr> ]
            ¦ ( COLUMN° = ANY ( <query> ) ) ¦ ARRAY ( <query> ) ¦ ROW ( <expr> )
            ¦ count ( 1 ) FILTER ( WHERE <expr> ) ¦ string_agg ( a , ',' ORDER BY <expr> )
            ¦ mode ( ) WITHIN GROUP ( ORDER BY <expr> ) ¦ ( COLUMN° AT TIME ZONE COLUMN° )
            ¦ extract ( year FROM <expr> ) ¦ make_interval ( days => <expr> )
            ¦ ( SELECT DISTINCT ON ( <expr> ) 1 FROM TABLE° GROUP BY ROLLUP ( <expr> ) )""",
        "other_source": """LATERAL ( <query> ) s ¦ unnest ( <expr> ) s
            ¦ ( VALUES ( ( <query> ) ) ) s
            ¦ ROWS FROM ( CALL° ( <expr> ) ) s ¦ TABLE° s TABLESAMPLE SYSTEM ( <expr> )""",
        "other_write": UPSERT
        + """¦ DELETE FROM TABLE° USING <source> ¦ UPDATE TABLE° SET a [ <expr> ] = 1
            ¦ MERGE INTO TABLE° USING <source> ON <expr> WHEN MATCHED AND <expr>
            THEN UPDATE SET NAME° = <expr>""",
    },
    "sqlite": {
        "other": """( <expr> ) COLLATE nocase ¦ count ( 1 ) FILTER ( WHERE <expr> )
            ¦ iif ( <expr> , 1 , <expr> ) ¦ ( COLUMN° -> COLUMN° ) ¦ ( COLUMN° GLOB COLUMN° )
            ¦ group_concat ( <expr> , <expr> ) ¦ strftime ( <expr> , <expr> , <expr> )
            ¦ ( 1 IN TABLE° ) ¦ json_extract ( <expr> , <expr> ) ¦ trim ( <expr> , <expr> )""",
        "other_source": """json_each ( <expr> ) s ¦ ( VALUES ( ( <query> ) ) ) s
            ¦ TABLE° s NOT INDEXED""",
        "other_write": UPSERT + "¦ REPLACE INTO TABLE° ( NAME° ) <query>",
    },
    "mysql": {
        "other": """if ( <expr> , 1 , <expr> ) ¦ date_add ( COLUMN° , INTERVAL ( <expr> ) DAY )
            ¦ group_concat ( <expr> ORDER BY <expr> SEPARATOR ',' ) ¦ ( BINARY COLUMN° )
            ¦ convert ( <expr> USING utf8 ) ¦ substring ( COLUMN° FROM <expr> FOR <expr> )
            ¦ trim ( LEADING COLUMN° FROM <expr> ) ¦ ( COLUMN° REGEXP COLUMN° )
            ¦ MATCH ( COLUMN° ) AGAINST ( COLUMN° ) ¦ ( COLUMN° = ANY ( <query> ) )
            ¦ json_object ( <expr> , <expr> ) ¦ date_format ( <expr> , <expr> )""",
        "other_source": "LATERAL ( <query> ) s ¦ TABLE° s USE INDEX ( i )",
        "other_write": """INSERT INTO TABLE° SET NAME° = <expr>
            ¦ REPLACE INTO TABLE° ( NAME° ) <query>
            ¦ INSERT INTO TABLE° ( a ) VALUES ( 1 ) ON DUPLICATE KEY UPDATE NAME° = <expr>
            ¦ UPDATE TABLE° JOIN <source> ON <expr> SET t.a = <expr>
            ¦ DELETE FROM TABLE° ORDER BY <expr> LIMIT 1""",
    },
}
HARMLESS = {"TABLE°": "t", "COLUMN°": "a", "NAME°": "a", "CALL°": "abs"}
DENIED = {
    "TABLE°": ["closed", "CLOSED", "other.closed", "«closed»"],
    "COLUMN°": ["hidden", "HIDDEN", "«hidden»", "t.hidden"],
    "NAME°": ["hidden", "«hidden»"],
    "CALL°": ["unlisted", "other.unlisted", "«unlisted»"],
}
SQL_NOISE = [
    [it] for it in re.findall(r"\S+", r"""' " ` [ ] ( ) , . ; * -- /* */ /*! \ # $$ @ ? :""")
]
SQL_NOISE += [[it] for it in ("\n", "é", "1e", "0x", "NULL", "AS", "INTO", "(" * 150, "NOT " * 400)]


def statement(words, dialect):
    text = re.sub(r"(?<=[a-z»]) \(", "(", " ".join(HARMLESS.get(it, it) for it in words))
    return re.sub("[«»]", "`" if dialect == "mysql" else '"', text).replace("CAST (", "CAST(")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.slow
def test_a_denied_name_is_refused_wherever_it_stands_in_a_statement(dialect):
    guard = SqlGuard(dialect, mode="write", deny_tables=["closed"], deny_columns=["hidden"])
    grammar, allowed = Grammar(SQL | DIALECTS[dialect]), 0
    for rng in seeds(100):
        words = grammar.words(rng, "<statement>", rng.randint(4, 6))
        for _ in range(2):
            verdict(guard.check, statement(mutated(rng, words, SQL_NOISE), dialect))
        if verdict(guard.check, statement(words, dialect)) is None:
            continue
        allowed += 1
        places = [at for at, word in enumerate(words) if word in DENIED]
        for at in rng.sample(places, min(len(places), 5)):
            text = statement(
                [*words[:at], rng.choice(DENIED[words[at]]), *words[at + 1 :]], dialect
            )
            assert verdict(guard.check, text) is None, text
    assert allowed > 30


SHELL = Grammar(
    {
        "list": "<command> ¦ <list> <joiner> <list> ¦ <list> <joiner> <command>",
        "joiner": "; ¦ && ¦ || ¦ | ¦ |& ¦ ↵ ¦ #' ↵ ¦ &&↵",
        "command": """PROGRAM° <words> ¦ PROGRAM° <words> <redirection> ¦ cd sub && <command>
            ¦ <redirection> PROGRAM° <words> ¦ find . -name WORD° ¦ grep -e WORD° a""",
        "words": r"""WORD° ¦ <words> <words> ¦ 'a;b' ¦ "a\"b" ¦ \; ¦ *.txt ¦ '"' ¦ a#b ¦ '\'""",
        "redirection": "> WORD° ¦ 2>&1 ¦ < WORD° ¦ >> WORD°",
    }
)
RUNS = {
    "PROGRAM°": ["unlisted", "'unlisted'", "un\\listed", "./echo", "A=1 unlisted", "! unlisted"],
    "WORD°": ["$(unlisted)", "`unlisted`", '"$(unlisted)"', '"a`unlisted`"', "<(unlisted)"],
}
RUNS["PROGRAM°"] += ["time unlisted", "(unlisted)", "{ unlisted; }", "echo\\\nx", "ech?"]
RUNS["WORD°"] += ["a;unlisted", "a&unlisted", "a\nunlisted", "${a:-$(unlisted)}", "a #\\\nunlisted"]


def test_an_unlisted_program_is_refused_wherever_it_stands_in_a_command(tmp_path):
    (tmp_path / "sub").mkdir()
    listed = ["echo", "cat", "find", "grep"]
    guard, allowed = ShellGuard(listed, roots=tmp_path), 0

    def command(words):
        plain = {"PROGRAM°": "echo", "WORD°": "a"}
        return " ".join(plain.get(it, it) for it in words).replace("↵", "\n")

    for rng in seeds(200):
        words = SHELL.words(rng, "<list>", rng.randint(3, 6))
        damaged = mutated(rng, command(words), [*"'\"\\$`(){}[]<>&|;#*~!-=\n\r\0é\ud800", "../"])
        for it in verdict(guard.check, damaged) or ():
            assert it.name in [*listed, "/dev/null"] or Path(it.name).is_relative_to(tmp_path)
        allowed += verdict(guard.check, command(words)) is not None
        for at in (at for at, word in enumerate(words) if word in RUNS):
            text = command([*words[:at], rng.choice(RUNS[words[at]]), *words[at + 1 :]])
            assert verdict(guard.check, text) is None, text
    assert allowed > 100


@pytest.mark.slow
def test_no_maze_of_links_leads_out_of_the_root_or_to_a_closed_file(tmp_path):
    root = tmp_path.resolve() / "root"
    (root / "a/b").mkdir(parents=True)
    (tmp_path / "root2").mkdir()
    for name in ("f", "a/f", "a/b/f", "é"):
        (root / name).write_text("open")
    for name in ("../f", "../root2/f", "a/.env", "own"):
        (root / name).write_text("closed")
    jail, opened = PathJail(root, protected=root / "own"), 0
    names = [
        "..",
        "..",
        ".",
        "a",
        "a",
        "b",
        "f",
        "l",
        "l",
        "m",
        "m",
        "root",
        "root2",
        ".env",
        "own",
    ]

    def path(rng):
        start = rng.choice(["", "", "", f"{root}/", f"{tmp_path}/"])
        return start + "/".join(rng.choices(names, k=rng.randint(1, 3)))

    for rng in seeds(80):
        for link in (root / it for it in ("l", "m", "a/l", "a/b/m", "../root2/l")):
            link.unlink(missing_ok=True)
            link.symlink_to(path(rng))
        for _ in range(25):
            text = path(rng)
            if rng.random() < 0.3:
                text = mutated(rng, text, [*"/\\\0 .$\ud800", "%2e", "e\u0301", "．", "x" * 300])
            for found in verdict(jail.check, text, rng.choice(["read", "write"])) or ():
                real = Path(found.name)
                assert real.is_relative_to(root), text
                assert os.path.realpath(real) == found.name, text
                assert not os.path.exists(root / text) or real.samefile(root / text), text
                if real.is_file():
                    with jail.open(text) as file:
                        assert file.read() == b"open", text
                    opened += 1
    assert opened > 30


def test_an_accepted_url_names_a_public_host_that_is_not_denied_to_another_parser_too():
    guard, accepted = UrlGuard(deny_hosts=["closed.com", "*.closed.com"]), 0
    hosts = [
        "closed.com",
        "a.CLOSED.com.",
        "ｃlosed。com",
        "open.com",
        "xn--bcher-kva.com",
        "8.8.8.8",
    ]
    hosts += ["127.1", "0x7f.0.0.1", "10.0.0.1", "[::1]", "[::ffff:a00:1]", "[2606:4700::1]"]
    noise = [*"/\\@:#?.[]%;0 \t\n\0。ßé\u00ad\u200d\ud800", "%2e", "%00", "xn--", "::", "a" * 64]
    for rng in seeds(3000):
        text = f"{rng.choice(['http://', 'HTTPS:', 'http:/'])}{rng.choice(hosts)}"
        text = mutated(rng, text + some(rng, [":80", "/", "@open.com", "?a"], 2), noise)
        if found := verdict(guard.inspect, text):
            assert guard.inspect(found[0]) == found, text
            assert re.fullmatch("[!-~]+", found[0]), text
            host = urlsplit(found[0]).hostname.removesuffix(".")
            assert not f".{host}".endswith((".closed.com", ".localhost")), text
            assert not re.fullmatch(r"[\d.]+|.*:.*", host) or ip_address(host).is_global, text
            accepted += 1
    assert accepted > 200
