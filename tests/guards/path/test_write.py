import os

import pytest

from mantlet import Refused
from mantlet.guards import PathJail
from tests.guards.path.test_open import either_way, root  # noqa: F401

# ruff: noqa: F811


def write(jail, path, mode="w", text="new", **options):
    try:
        with jail.open(path, mode, **options) as file:
            file.write(text)
    except Refused as refused:
        return refused.rule
    return None


def contents(folder):
    return {path: path.is_file() and path.read_text() for path in folder.rglob("*")}


def test_modes_mean_what_they_do_to_open(root, either_way):
    jail = PathJail(root)
    for mode, text, expected in [
        ("x", "é", "é"),
        ("a", "b", "éb"),
        ("ab", b"c", "ébc"),
        ("w", "d", "d"),
        ("wb", b"", ""),
    ]:
        assert write(jail, "docs/b.md", mode, text) is None
        assert (root / "docs/b.md").read_text("utf-8") == expected
    assert (root / "docs/b.md").stat().st_mode == (root / "docs/a.md").stat().st_mode
    with pytest.raises(FileExistsError):
        jail.open("docs/a.md", "x")
    with pytest.raises(LookupError):
        jail.open("docs/a.md", "w", "no-such-encoding")
    assert (root / "docs/a.md").read_text() == "inside"


def test_folders_are_made_on_request(root, either_way):
    jail = PathJail(root)
    with pytest.raises(FileNotFoundError):
        jail.open("new/er/a.md", "w")
    with pytest.raises(NotADirectoryError):
        jail.open("docs/a.md/b.md", "w", parents=True)
    assert write(jail, "new/er/a.md", parents=True) is None
    assert (root / "new/er/a.md").read_text() == "new"


def test_a_link_within_the_root_is_written_through(root):
    (root / "link").symlink_to("docs/a.md")
    assert write(PathJail(root), "link") is None
    assert (root / "docs/a.md").read_text() == "new"


@pytest.mark.parametrize(
    ("path", "rule"),
    [
        *((path, "outside_root") for path in ("../outside/a.md", "out/b/c.md", "dangling")),
        ("hard", "hard_link"),
        ("docs", "not_a_file"),
        (".git/hooks/pre-commit", "git_internals"),
        (".ssh/authorized_keys", "credential"),
        ("own.toml", "protected"),
    ],
)
def test_a_refused_write_changes_nothing(root, either_way, path, rule):
    outside = root.parent / "outside"
    (root / "out").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new.md")
    (root / "hard").hardlink_to(outside / "a.md")
    jail, before = PathJail(root, protected=root / "own.toml"), contents(root.parent)
    assert write(jail, path, parents=True) == f"path.{rule}"
    assert contents(root.parent) == before


def test_size_is_capped(root):
    jail = PathJail(root, max_bytes=4)
    assert write(jail, "docs/a.md", "w", "1234") is None
    assert write(jail, "docs/a.md", "a", "5") == "path.too_large"
    assert (root / "docs/a.md").read_text() == "1234"
    assert write(jail, "docs/b.md", "w", "12345") == "path.too_large"


def after_the_check(jail, monkeypatch, change):
    admit = jail._admit

    def admit_then_change(*arguments):
        monkeypatch.setattr(jail, "_admit", admit)
        target = admit(*arguments)
        change()
        return target

    monkeypatch.setattr(jail, "_admit", admit_then_change)


@pytest.mark.parametrize("name", ["a.md", "new.md", "new/er.md"])
@pytest.mark.parametrize("swap", ["link", "folder", "hard link", "pipe"])
def test_a_swap_between_checking_and_writing(root, either_way, monkeypatch, name, swap):
    outside, file, jail = root.parent / "outside", root / "docs" / name, PathJail(root)

    def change():
        file.parent.mkdir(exist_ok=True)
        file.unlink(missing_ok=True)
        {
            "link": lambda: file.symlink_to(outside / file.name),
            "folder": lambda: (
                (root / "docs").rename(root / "old"),
                (root / "docs").symlink_to(outside),
            ),
            "hard link": lambda: file.hardlink_to(outside / "a.md"),
            "pipe": lambda: os.mkfifo(file),
        }[swap]()

    after_the_check(jail, monkeypatch, change)
    before, descriptors = contents(outside), os.listdir("/dev/fd")
    assert write(jail, file, parents=True)
    assert contents(outside) == before
    assert len(os.listdir("/dev/fd")) <= len(descriptors)


@pytest.mark.parametrize(
    ("name", "rule", "expected"), [("log", None, "firstnew"), (".env", "path.credential", "first")]
)
def test_a_file_that_appears_meanwhile_is_judged_anew(root, monkeypatch, name, rule, expected):
    jail = PathJail(root)
    after_the_check(jail, monkeypatch, lambda: (root / name).write_text("first"))
    assert write(jail, name, "a") == rule
    assert (root / name).read_text() == expected
