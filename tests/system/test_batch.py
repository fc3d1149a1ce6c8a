"""Command lines for batch files. cmd.exe cannot run here, so its documented rules stand in."""

import os
import re
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantlet.gateway.upstream.link import ServerFailure
from mantlet.gateway.upstream.process import ProcessLink
from mantlet.system import batch, children

START = r'"C:\Windows\System32\cmd.exe" /d /e:on /v:off /s /c '


def line_for(*arguments, program="npx.cmd", **host):
    line = batch.command_line([program, *arguments], r"C:\Windows", ["Path"], **host)
    assert line.startswith(START + '"')
    assert line.endswith('"')
    return line[len(START) + 1 : -1]


@pytest.mark.parametrize(
    ("argument", "written"),
    [
        ("-y", "-y"),
        ("@scope/name@1.2", "@scope/name@1.2"),
        (r"C:\work", r"C:\work"),
        ("", '""'),
        ("https://a.example/?b=1&c=2", '"https://a.example/?b=1&c=2"'),
        *((f"a{mark}b", f'"a{mark}b"') for mark in "&|<>^()!,;= \té"),
        ('a"&b', '"a""&b"'),
        (r"a\"b", r'"a\\""b"'),
        ("C:\\work\\", r'"C:\work\\"'),
        ("%C3%A9", '"%MANTLET_PERCENT%C3%MANTLET_PERCENT%A9"'),
    ],
)
def test_how_an_argument_is_written(argument, written):
    assert line_for(argument) == f'"npx.cmd" {written}'


def test_the_programs_own_path_is_quoted():
    assert line_for(program="C:/R&D (x86)/npx.cmd") == r'"C:\R&D (x86)\npx.cmd"'


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.text('a "\\%&|<>^()!', max_size=8), max_size=4))
def test_cmd_sees_no_operator_and_the_program_gets_each_word(arguments):
    line = re.sub("%([^%]*)%", lambda found: batch.VARIABLES[found[1]], line_for(*arguments))
    assert not set("".join(line.split('"')[::2])) & set("&|<>^()")
    words, word, is_quoted = [], "", False
    at, line = 0, line + " "
    while at < len(line):  # as Microsoft's C library splits a line
        if found := re.match(r'(\\*)"', line[at:]):
            at += found.end()
            word += "\\" * (len(found[1]) // 2)
            if len(found[1]) % 2:
                word += '"'
            elif is_quoted and line[at] == '"':
                word, at = word + '"', at + 1
            else:
                is_quoted = not is_quoted
        elif line[at] == " " and not is_quoted:
            words, word, at = [*words, word], "", at + 1
        else:
            word, at = word + line[at], at + 1
    assert words == ["npx.cmd", *arguments]


@pytest.mark.parametrize("argument", ["\nb", "\r", "\0", "\x1a", "%path%", "%20%PATH:a=b%"])
def test_what_cannot_arrive_whole_is_refused_and_not_shown(argument):
    with pytest.raises(OSError, match=r"argument 2 has .* Pass it in a variable") as caught:
        line_for("-y", f"hidden{argument}")
    assert "hidden" not in str(caught.value)


def test_under_wine_any_percent_sign_is_refused():
    assert line_for("a&b", is_wine=True) == line_for("a&b")
    with pytest.raises(OSError, match="Wine"):
        line_for("a%40b", is_wine=True)


def test_a_line_that_cmd_would_not_take_is_refused():
    assert line_for("a" * 8000)
    with pytest.raises(OSError, match="too long"):
        line_for("a" * 8191)


def test_which_programs_are_batch_files():
    assert all(map(batch.is_batch_file, ["npx.cmd", r"C:\a\NPX.CMD", "a.bat", "a.Bat. ."]))
    assert not any(map(batch.is_batch_file, ["node.exe", "cmd", r"a.cmd\node", "a.cmd.exe"]))


def test_a_child_on_windows_is_started_with_that_line(monkeypatch):
    started = []

    def popen(line, *, env, **_):
        started.append((line, env))
        raise FileNotFoundError(2, "not Windows")

    monkeypatch.setattr(children, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(children, "_Group", lambda: SimpleNamespace(id=None, kill=lambda: None))
    monkeypatch.setattr(children, "ctypes", SimpleNamespace(WinDLL=str), raising=False)
    monkeypatch.setattr(subprocess, "Popen", popen)
    monkeypatch.setitem(os.environ, "SYSTEMROOT", r"C:\Windows")
    cases = [
        ("npx.cmd", "a&b", "not W"),
        ("a.exe", "a&b", "not W"),
        ("npx.cmd", "\n", "line break"),
    ]
    for *command, cause in cases:
        with pytest.raises(ServerFailure, match=cause):
            ProcessLink.start(None, name="a", command=command, env={}, cwd=None, limit=1)
    assert started == [(START + '""npx.cmd" "a&b""', batch.VARIABLES), (["a.exe", "a&b"], {})]
