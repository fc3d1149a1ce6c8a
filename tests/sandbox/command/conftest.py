import os
import subprocess
import sys

import pytest

from tests.support.programs import MANTLET, node_env, require


class Workplace:
    """A home folder and a project, with `mantlet exec` to run in them."""

    def __init__(self, folder):
        self.home, self.project = folder / "home", folder / "home/project"
        self.project.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), node_env()["PATH"]]),
            "MANTLET_STATE": os.environ["MANTLET_STATE"],
        }
        self.mantlet = MANTLET

    def write(self, files, folder=None):
        for name, text in files.items():
            path = (folder or self.project) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    def outside(self, *argv, check=True, cwd=None, **more):
        ran = subprocess.run(
            list(map(str, argv)),
            **{"input": "", "capture_output": True, "text": True, "timeout": 120, **more},
            cwd=cwd or self.project,
            env=self.env,
        )
        assert not check or ran.returncode == 0, ran.stdout + ran.stderr
        return ran

    def argv(self, script, *options):
        return [*self.mantlet, "exec", *map(str, options), "--", "bash", "-c", script]

    def run(self, script, *options, **more):
        return self.outside(*self.argv(script, *options), **more)

    def start(self, script, *options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            self.argv(script, *options), cwd=self.project, env=self.env, **pipes
        )

    def make_repository(self):
        self.write({".gitconfig": "[user]\nname = Ada\nemail = ada@example.com\n"}, self.home)
        self.outside("git", "init", "-q")


@pytest.fixture
def place(tmp_path):
    require("bwrap")
    return Workplace(tmp_path)
