"""The decoder on types of its own, since it must know no particular setting."""

import pytest
from msgspec import Struct

from mantlet.config.decoding import decode
from mantlet.config.errors import ConfigError


class Plain(Struct, kw_only=True):
    restore: tuple[str, ...] = ()


class Sql(Plain, kw_only=True, tag_field="guard", tag="sql"):
    dialect: str


class Url(Plain, kw_only=True, tag_field="guard", tag="url"):
    port: int | str = 0


class Top(Struct):
    arg: Sql | Url | Plain | None = None


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"restore": ["email"]}, Plain(restore=("email",))),
        ({"guard": "sql", "dialect": "x", "restore": ["a"]}, Sql(dialect="x", restore=("a",))),
        ({"guard": "url", "port": "any"}, Url(port="any")),
    ],
)
def test_a_union_may_have_a_member_with_no_tag(table, expected):
    assert decode({"arg": table}, Top) == Top(expected)


@pytest.mark.parametrize(
    ("table", "key", "words"),
    [
        ({"dialect": "x"}, "guard", "missing. Set it to one of: sql, url"),
        ({"restor": []}, "restor", 'Did you mean "restore"?'),
        ({"guard": "sql"}, "dialect", "missing"),
        ({"guard": []}, "guard", "expected a string"),
        ({"guard": "url", "dialect": "x"}, "dialect", "unknown key"),
        ({"guard": "url", "port": []}, "port", "not accepted"),
    ],
)
def test_mistakes_in_a_union(table, key, words):
    with pytest.raises(ConfigError) as caught:
        decode({"arg": table}, Top)
    assert caught.value.key == ("arg", key)
    assert words in caught.value.problem
