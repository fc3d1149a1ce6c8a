"""The catalogue's real servers. They run only in a network namespace that has loopback alone.

`offline` starts this module again inside the namespace. It is process 1, so nothing outlives it.
"""

import os
import pickle
import secrets
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

from tests.agents.stage import NAMESPACES, set_up_network
from tests.support.programs import ROOT, TOOLS, require

STARTS = tomllib.loads(Path(__file__).with_name("starts.toml").read_text())
TWELVE = tuple(STARTS)[:12]
"""Every test run has these. Only the soak installs the others."""
NEWEST = os.environ.get("SOAK_VERSIONS") == "newest"
"""Set by `scripts/soak.py --newest`."""


@dataclass
class Start:
    command: list[str]
    env: dict[str, str]
    """What a client's entry would set. Add `home_env` to it."""


def start_of(name, project):
    """How to start a server on the folder `project`. If it is not installed, the test skips."""
    row = STARTS[name]
    fill = {"project": project, "key": f"made-up-{secrets.token_hex(4)}"}
    program, *words = (word.format(**fill) for word in row["command"].split())
    env = {key: value.format(**fill) for key, value in row.get("env", {}).items()}
    if NEWEST:
        folder = f"{row['python']}/bin" if "python" in row else "npm/node_modules/.bin"
        return Start([str(TOOLS / "newest" / folder / program), *words], env)
    return Start([require(program, environment=row.get("python")), *words], env)


def home_env(home):
    """A whole environment: `home` as HOME, and a PATH with a few programs and no `docker`."""
    programs = home / "bin"
    programs.mkdir(parents=True)
    for name in ("node", "git", "sh", "bash", "cat", "ls", "rm", "uname", "which"):
        (programs / name).symlink_to(require(name))
    return {"HOME": str(home), "PATH": str(programs)}


def offline(folder, function, *arguments, user="root"):
    """Call a module's function inside the namespace, and return what it returns.

    bubblewrap and PostgreSQL start there only for a `user` other than root.
    """
    job = folder / "job.pickle"
    job.write_bytes(pickle.dumps((function, arguments)))
    done = subprocess.run(
        [require("unshare"), *NAMESPACES, sys.executable, "-m", __name__, job, user],
        cwd=ROOT,
        env={"PATH": os.defpath, "HOME": str(folder)},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return pickle.loads(job.read_bytes())


def _main(job, user=None):
    assert os.getpid() == 1, "only `offline` may start this"
    if user:
        set_up_network(job.parent)
    if user not in (None, "root"):
        become = ["unshare", f"--map-user={user}", f"--map-group={user}"]
        os.execvp(become[0], [*become, sys.executable, "-m", __spec__.name, job])
    function, arguments = pickle.loads(job.read_bytes())
    job.write_bytes(pickle.dumps(function(*arguments)))


if __name__ == "__main__":
    _main(Path(sys.argv[1]), *sys.argv[2:])
