"""What is sent in a path's place, and that each file which it could mean is judged."""

import os
from contextlib import nullcontext
from unittest import mock

import pytest

from mantlet.config.settings import ServerSettings
from mantlet.guards.contract import ServerScope
from mantlet.guards.fitting import fit
from mantlet.guards.path.forward import ForwardingJail
from mantlet.guards.path.settings import PathArgument
from mantlet.model import Refused


@pytest.fixture
def jail(tmp_path, monkeypatch):
    root = tmp_path / "root"
    for folder in (".git", "sub/deep", "bare/objects", "bare/refs", "../out"):
        (root / folder).mkdir(parents=True)
    for file in ("a", "s\u202f1", "bare/HEAD", "../out/b"):
        (root / file).touch()
    links = {"latest": "a", "far": "sub/deep", "bare/link": "../a", "../out/in": "../root/a"}
    links |= {"%2Eenv": "a", "sub/away": "../../out", "../door": "root", "here": "/proc/self/cwd"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    monkeypatch.setenv("HOME", str(root / "sub"))
    monkeypatch.chdir(root)
    return ForwardingJail(root)


def short(jail, forwarded):
    sent, files = forwarded
    return sent.replace(jail.roots[0], "R"), [os.path.relpath(it, jail.roots[0]) for it in files]


@pytest.mark.parametrize(
    ("path", "use", "sent", "files"),
    [
        (".", "read", "R", ["."]),
        ("~/x", "read", "R/sub/x", ["sub/x"]),
        ("latest", "read", "R/latest", ["a"]),
        ("latest", "write", "R/latest", ["a", "latest"]),
        ("far/", "write", "R/far/", ["sub/deep", "far"]),
        ("far/../a", "read", "R/far/../a", ["sub/a", "a"]),
        ("s 1", "read", "R/s\u202f1", ["s\u202f1"]),
        ("s 1", "write", "R/s 1", ["s\u202f1", "s 1"]),
        ("../door", "write", "R/../door", ["."]),
    ],
)
def test_the_spelling_goes_on(jail, path, use, sent, files):
    assert short(jail, jail.forward(path, use)) == (sent, files)


def test_a_root_is_sent_by_its_real_path(jail, tmp_path):
    forwarded = jail.forward(f"{tmp_path}/door/latest", "write")
    assert short(jail, forwarded) == ("R/latest", ["a", "latest"])


@pytest.mark.skipif(not os.path.exists("/proc/self"), reason="needs /proc")
def test_a_link_that_differs_by_process_does_not(jail):
    assert short(jail, jail.forward("here/a", "read")) == ("R/a", ["a"])


@pytest.mark.parametrize(
    ("method", "arguments", "rule"),
    [
        ("forward", ("far/../../out", "read"), "path.outside_root"),
        ("forward", ("../out/in", "write"), "path.outside_root"),
        ("forward", ("bare/link", "write"), "path.git_internals"),
        ("forward", ("%2Eenv", "read"), "path.ambiguous"),
        ("forward_start", ("far/..", "read"), "path.ambiguous"),
        ("forward_to_git", ("R", "sub/aw*/b", "read"), "path.outside_root"),
        ("forward_to_git", ("R", ":(top)../out", "read"), "path.outside_root"),
        ("forward_to_git", ("R", ":(literal).env", "read"), "path.credential"),
    ],
)
def test_another_reading_is_judged_too(jail, method, arguments, rule):
    with pytest.raises(Refused) as refused:
        getattr(jail, method)(*(jail.roots[0] if it == "R" else it for it in arguments))
    assert refused.value.rule == rule


def test_a_refused_pattern_is_told_what_to_send_instead(jail):
    with pytest.raises(Refused, match="or a list of names"):
        jail.forward_to_git(jail.roots[0], "sub/aw*/b", "read")


def test_a_path_stays_relative_only_where_its_start_is_sure(jail):
    root = jail.roots[0]
    sent = [jail.forward_in(root, it, "read")[0] for it in (".", "a", "-n", "~/x")]
    assert sent == [".", "a", f"{root}/-n", f"{root}/~/x"]
    assert short(jail, jail.forward_to_git(root, "latest", "read")) == ("latest", ["a", "latest"])
    assert jail.forward_to_git(root, ":!.env", "read")[0] == ":!.env"
    assert jail.forward_to_git(f"{root}/.git", "a", "read")[0] == f"{root}/.git/a"
    assert "a" in short(jail, jail.forward_to_git(root, f"{root}/[a]", "read"))[1]


def test_a_link_is_no_resource_for_a_server_that_follows_every_link(tmp_path):
    (tmp_path / "latest").symlink_to("a.txt")

    def touched(profile):
        check = PathArgument().checker(
            ServerSettings(roots=(str(tmp_path),), profile=profile).scope(())
        )
        return [os.path.basename(file.name) for file in check("latest", {})[1]]

    assert touched("filesystem") == ["a.txt"]
    assert touched("paths") == ["a.txt", "latest"]


def test_a_link_outside_the_roots_can_be_read_through_but_not_replaced(jail, tmp_path):
    (link := tmp_path / "alias").symlink_to("root/a")
    assert short(jail, jail.forward(str(link), "read"))[1] == ["a"]
    with pytest.raises(Refused) as refused:
        jail.forward(str(link), "write")
    assert refused.value.rule == "path.outside_root"


def checked(settings, value, beside=None, **scope):
    return fit({"value": settings}, ServerScope(**scope))[-1].check(value, beside or {})[0]


def test_a_refused_list_names_the_path_unless_it_may_be_private(jail):
    with pytest.raises(Refused, match=r"for '\.\./out/b', the path leads .* item 2 of the list"):
        checked(PathArgument(), ["a", "../out/b"], roots=jail.roots)
    with pytest.raises(Refused, match=r"^the path leads .* item 2 of the list"):
        checked(PathArgument(restore=("email",)), ["a", "../out/b"], roots=jail.roots)


def test_the_git_server_has_the_tree_that_it_was_started_in(jail):
    top, guard = jail.roots[0], PathArgument(access="read")
    scope = {"roots": (f"{top}/bare",), "profile": "git"}
    for start in ({"cwd": f"{top}/bare"}, {"cwd": top, "command": ("x", "--repository=bare")}):
        with mock.patch.dict(os.environ, HOME="/nobody"):
            assert checked(guard, [top, "."], **scope, **start) == [top, top]
            with pytest.raises(Refused):
                checked(guard, f"{top}/../out", **scope, **start)
        with mock.patch.dict(os.environ, HOME=top), pytest.raises(Refused):
            checked(guard, top, **scope, **start)
    with mock.patch.dict(os.environ, HOME="/nobody"), pytest.raises(Refused):
        checked(guard, top, **scope, cwd=top)  # the operator has chosen a narrower root


@pytest.mark.parametrize(
    ("ignored", "files", "sent"),
    [
        ("*.env", ["*"], ["."]),
        ("/prod.env", ["./*"], ["."]),
        ("", ["*"], None),
        ("*.env\n!prod.env", ["*"], None),
        ("*.env", ["*", "a"], None),
    ],
)
def test_a_star_may_match_a_credential_that_git_ignores(tmp_path, ignored, files, sent):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".gitignore").write_text(ignored)
    (tmp_path / "prod.env").touch()
    guard, root = PathArgument(access="read", cwd_argument="repo"), str(tmp_path)
    with pytest.raises(Refused, match="credentials") if sent is None else nullcontext():
        beside = {"repo": root, "files": files}
        assert checked(guard, files, beside, roots=(root,), profile="git") == sent
