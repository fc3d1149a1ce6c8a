"""The OCI bundle that runsc is given: a root of empty mount points, and what to mount on them."""

import json
import os
from pathlib import Path
from typing import Any

from mantlet.sandbox.contract import SCRATCH, Limits
from mantlet.sandbox.view import View

UNSHARE = "/usr/bin/unshare"

_NOBODY = 65534
_NAMESPACES = ("ipc", "mount", "network", "pid", "uts")
_READ_ONLY = ["rbind", "ro", "nosuid", "nodev"]

# runsc shows our user's files as root's, and gVisor checks their modes. So that code can read a
# private folder that was granted, the first program becomes nobody in a user namespace of gVisor's
# own, where nobody stands for that owner. Linux asks this capability of whoever maps root, and it
# does not survive the move.
_BECOME_NOBODY = [UNSHARE, "--user", f"--map-user={_NOBODY}", f"--map-group={_NOBODY}", "--"]
_CAPABILITIES = {kind: ["CAP_SETFCAP"] for kind in ("bounding", "effective", "permitted")}


def lay_out(folder: Path, view: View, limits: Limits) -> dict[str, Any]:
    """Make in `folder` what all workers share, and return their settings but for the command."""
    root, blanks = folder / "root", folder / "blank"
    for path in ("/dev", "/proc", "/sys", SCRATCH, *view.moved):
        _make(root, path, is_folder=True)
    for path in view.paths:
        _make(root, path, is_folder=os.path.isdir(path))
    for path, target in view.links.items():
        if not (link := root / path.lstrip("/")).exists():
            link.symlink_to(target)
    blank = {
        is_folder: _make(blanks, "folder" if is_folder else "file", is_folder=is_folder)
        for is_folder in (True, False)
    }
    scratch = ["nosuid", "nodev", "mode=1777", f"size={limits.disk_mb << 20}"]
    mounts = [
        ("/proc", "proc", "proc", []),
        # Read-only, it would refuse writes to /dev/null. Files made here count as memory.
        ("/dev", "tmpfs", "tmpfs", []),
        # Python's multiprocessing keeps its locks here.
        ("/dev/shm", "tmpfs", "tmpfs", scratch),  # noqa: S108
        (SCRATCH, "tmpfs", "tmpfs", scratch),
        *((path, "bind", path, _READ_ONLY) for path in view.paths),
        *((path, "bind", folder, _READ_ONLY) for path, folder in view.moved.items()),
        # A tmpfs would cover them in gVisor's kernel alone. A bind covers them in its file server.
        *((path, "bind", str(blank[os.path.isdir(path)]), _READ_ONLY) for path in view.hidden),
    ]
    return {
        "ociVersion": "1.0.2",
        "hostname": "sandbox",
        "root": {"path": str(root), "readonly": True},
        "mounts": [
            {"destination": path, "type": kind, "source": source, "options": options}
            for path, kind, source, options in mounts
        ],
        "process": {
            "env": [f"{name}={value}" for name, value in view.environment.items()],
            "cwd": SCRATCH,
            "user": {"uid": 0, "gid": 0},
            "capabilities": _CAPABILITIES,
            "noNewPrivileges": True,
        },
        "linux": {"namespaces": [{"type": name} for name in _NAMESPACES]},
    }


def config(shared: dict[str, Any], command: list[str]) -> str:
    """One worker's `config.json`."""
    process = {**shared["process"], "args": [*_BECOME_NOBODY, *command]}
    return json.dumps({**shared, "process": process})


def _make(root: Path, path: str, *, is_folder: bool) -> Path:
    made = root / path.lstrip("/")
    (made if is_folder else made.parent).mkdir(parents=True, exist_ok=True)
    if not is_folder:
        made.touch()
    return made
