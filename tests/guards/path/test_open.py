import os
import sys
import threading
from collections import Counter

import pytest

from mantlet import Refused
from mantlet.guards import PathJail
from mantlet.guards.path import guard as path_guard
from mantlet.guards.path import open


@pytest.fixture
def root(tmp_path):
    for folder, name in (("root/docs", "inside"), ("outside", "outside")):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.md").write_text(name)
        (tmp_path / folder / name).touch()
    return tmp_path / "root"


@pytest.fixture(params=["openat", "fallback"])
def either_way(request, monkeypatch):
    """The fallback is for Windows, which cannot run here: this runs its logic on POSIX."""
    monkeypatch.setattr(open, "HAS_OPENAT", request.param == "openat")


def read(jail, path):
    try:
        with jail.open(path) as file:
            return file.read().decode()
    except Refused as refused:
        return refused.rule


def test_modes(root, either_way, monkeypatch):
    monkeypatch.chdir(root.parent)
    (root / "é.txt").write_bytes("é\n".encode())
    jail = PathJail("root")
    for arguments, expected in [((), b"\xc3\xa9\n"), (("r",), "é\n"), (("r", "latin-1"), "Ã©\n")]:
        with jail.open("é.txt", *arguments) as file:
            assert file.read() == expected
            file.seek(0)
            assert list(file) == [expected]
    with pytest.raises(ValueError, match="mode"):
        jail.open("é.txt", "r+")


def test_only_regular_files_open(root):
    os.mkfifo(root / "pipe")
    jail = PathJail(root)
    assert read(jail, "pipe") == "path.special_file"
    assert read(jail, "docs") == "path.not_a_file"
    assert read(jail, "../outside/a.md") == read(jail, "../missing") == "path.outside_root"
    for path in ("missing", "docs/a.md/x"):
        with pytest.raises(FileNotFoundError):
            jail.open(path)


def test_size_is_capped_even_if_the_file_grows(root):
    jail = PathJail(root, max_bytes=len("inside"))
    assert read(jail, "docs/a.md") == "inside"
    with jail.open("docs/a.md") as file:
        (root / "docs/a.md").write_text("inside!")
        with pytest.raises(Refused, match="limit of 6 bytes"):
            file.read()
    with pytest.raises(Refused, match="limit of 6 bytes"):
        jail.open("docs/a.md")


@pytest.mark.parametrize(
    ("swap", "rule"),
    [
        ("link", "path.changed"),
        ("folder", "path.changed"),
        ("pipe", "path.changed"),
        ("protected", "path.protected"),
        ("key", "path.credential"),
    ],
)
def test_a_swap_between_checking_and_opening(root, either_way, monkeypatch, swap, rule):
    outside, file = root.parent / "outside", root / "docs/tls.pem"
    file.write_text("public")
    (outside / "tls.pem").write_text("outside")
    swaps = {
        "link": lambda: file.symlink_to(outside / "a.md"),
        "folder": lambda: (file.parent.rename(root / "old"), file.parent.symlink_to(outside)),
        "pipe": lambda: os.mkfifo(file),
        "protected": lambda: file.hardlink_to(outside / "a.md"),
        "key": lambda: file.write_text("-----BEGIN " + "PRIVATE KEY-----"),
    }
    jail = PathJail(root, protected=[outside / "a.md"])
    admit = jail._admit

    def admit_then_swap(*arguments):
        target = admit(*arguments)
        file.unlink()
        swaps[swap]()
        return target

    monkeypatch.setattr(jail, "_admit", admit_then_swap)
    before = os.listdir("/dev/fd")
    assert read(jail, "docs/tls.pem") == rule
    assert len(os.listdir("/dev/fd")) <= len(before)


@pytest.mark.parametrize("action", ["open", "listdir"])
def test_a_thread_that_swaps_a_link_never_wins(root, action):
    jail, stop, seen = PathJail(root), threading.Event(), Counter()
    (root / "link").symlink_to(root.parent / "outside")

    def swap():
        while not stop.is_set():
            for name in ("docs", "link"):
                os.rename(root / name, root / "live")
                os.sched_yield()
                os.rename(root / "live", root / name)

    def attempt():
        if action == "open":
            return [read(jail, "live/a.md")]
        return [entry.name for entry in jail.listdir("live").entries]

    thread, interval = threading.Thread(target=swap), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    thread.start()
    try:
        # Go on until the swap has fallen between check and use many times.
        while seen["path.changed"] < 20 or not seen["inside"]:
            try:
                seen.update(attempt())
            except Refused as refused:
                seen[refused.rule] += 1
            except FileNotFoundError:
                continue
            assert "outside" not in seen
    finally:
        stop.set()
        thread.join()
        sys.setswitchinterval(interval)


def test_a_listing_holds_what_can_be_read(root, either_way):
    for name in (".env", ".env.example", "mantlet.toml"):
        (root / name).touch()
    (root / "in").symlink_to("docs")
    (root / "out").symlink_to("../outside")
    os.mkfifo(root / "pipe")
    jail = PathJail(root, protected=[root / "mantlet.toml"])
    visible = [(".env.example", False), ("docs", True), ("in", True)]
    assert jail.listdir() == jail.listdir(limit=3) == (visible, False)
    assert jail.listdir(limit=2) == (visible[:2], True)
    with pytest.raises(NotADirectoryError):
        jail.listdir("docs/a.md")


def test_a_huge_folder_is_not_read_to_its_end(root, monkeypatch):
    monkeypatch.setattr(path_guard, "_MAX_SCANNED", 3)
    for number in range(10):
        (root / str(number)).touch()
    entries, truncated = PathJail(root).listdir()
    assert truncated
    assert len(entries) < 10


def test_names_are_never_listed_through_a_link(root, either_way):
    (root / "swapped").symlink_to(root.parent)
    for folder in ("swapped", "swapped/outside"):
        with pytest.raises(Refused, match="changed"):
            open.names_in(str(root / folder), 10)
