"""What can be checked without running the tier: its tables, and the profile for macOS."""

import pytest

from mantlet.sandbox.contract import Unavailable
from mantlet.sandbox.landlock import rules, seatbelt
from mantlet.sandbox.landlock.access import grants_of
from mantlet.sandbox.seccomp.filter import MACHINES
from mantlet.sandbox.view import View


@pytest.mark.parametrize("machine", MACHINES)
def test_no_two_calls_share_a_number(machine):
    numbers = rules.filter_for(machine, rules.OLDEST).numbers
    assert len(set(numbers.values())) == len(numbers)


def test_a_hidden_file_is_left_out_of_a_readable_folder_and_refused_in_a_writable_one(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("open", "deep/open", "deep/key"):
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to("deep/key")
    view = View((str(tmp_path),), {}, (f"{tmp_path}/deep/key",), "python")
    grants = {
        path.removeprefix(str(tmp_path)): access
        for path, access in grants_of(view, ())
        if path.startswith(str(tmp_path))
    }
    assert grants == {"": "list", "/open": "read", "/deep": "list", "/deep/open": "read"}
    with pytest.raises(Unavailable, match=r"cannot protect .*deep/key"):
        grants_of(view, [f"{tmp_path}/deep"])


def test_a_path_stays_text_in_a_seatbelt_profile_and_only_the_proxy_is_reachable():
    grants = [('/a") (allow default) \\', "write"), ("/b", "read")]
    closed = seatbelt.profile(grants, None)
    assert closed.startswith("(version 1)\n(deny default)\n")
    assert r'(subpath "/a\") (allow default) \\"))' in closed
    assert [line for line in closed.splitlines() if '"/b"' in line and "write" not in line]
    assert "network" not in closed
    added = set(seatbelt.profile(grants, 8080).splitlines()) - set(closed.splitlines())
    assert added == {'(allow network-outbound (remote tcp "localhost:8080"))'}
