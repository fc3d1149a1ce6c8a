"""The state is on a small tmpfs of its own, which really runs out of space."""

import subprocess
import sys

import pytest

from tests.soak.evidence import FULL_SIZE
from tests.support.programs import ROOT, require

ROUNDS, SIZE = (10, "64m") if FULL_SIZE else (1, "16m")
MOUNT_THEN = f'mount -t tmpfs -o size={SIZE} tmpfs "$0" && exec "$@"'


@pytest.mark.slow
@pytest.mark.timeout(1800 if FULL_SIZE else 120)
def test_a_full_disk_forwards_nothing_and_corrupts_nothing(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    private = [require("unshare"), "--map-root-user", "--mount", "sh", "-c", MOUNT_THEN, disk]
    if (probe := subprocess.run([*private, "true"], capture_output=True, text=True)).returncode:
        pytest.skip(f"`unshare` cannot mount a tmpfs here: {probe.stderr}")
    scene = [sys.executable, "-m", "tests.soak.full_disk", tmp_path, disk, str(ROUNDS)]
    done = subprocess.run([*private, *scene], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    print(f"\n{done.stdout.splitlines()[-1]}")
