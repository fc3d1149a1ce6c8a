import tomllib

import pytest

from mantlet.config.spans import line_of

TEXT = "\n".join(
    [
        "# [a] b = 1",
        'decoy = """',
        "[a]",
        'b = \\""" ""',
        '"""""',
        "raw = '''",
        "b = 2 \\'''",
        "when = 1979-05-27 07:32:00Z # }",
        "[ a ]",
        "b = '#'",
        'c . "d.e" . \'f\' = "]"',
        '"\\u0067" = { h = [',
        "  1.5, # ]",
        "",
        '  { i = [], "" = {} },',
        "], j.k = 1 }",
        "[[list]]",
        '[a."x]y"]',
        "z = ''",
    ]
)


@pytest.mark.parametrize(
    ("key", "line"),
    [
        (("when",), 8),
        (("a",), 9),
        (("a", "b"), 10),
        (("a", "c", "d.e", "f"), 11),
        (("a", "g", "h"), 12),
        (("a", "g", "h", 0), 13),
        (("a", "g", "h", 1, ""), 15),
        (("a", "g", "j", "k"), 16),
        (("list",), 17),
        (("a", "x]y", "z"), 19),
        (("a", "x]y", "missing"), 18),
        (("missing",), 1),
    ],
)
def test_line_of(key, line):
    tomllib.loads(TEXT)
    assert line_of(TEXT, key) == line
