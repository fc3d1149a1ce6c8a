"""How long `mantlet exec` takes to start and end a command, beside a bare Python."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.timing import interleave, latency_table, machine

BASELINE = "python -c pass"


def project(folder, files):
    subprocess.run(["git", "init", "-q", folder], check=True)
    for number in range(files):
        path = folder / f"part{number // 20}" / f"file{number}.py"
        path.parent.mkdir(exist_ok=True)
        path.touch()
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "PATH": os.environ["PATH"]}

        def running(*words, cwd=home):
            return lambda _: subprocess.run([sys.executable, *words], cwd=cwd, env=env, check=True)

        contenders = {BASELINE: running("-c", "pass")}
        for files in (100, 20_000):
            folder = project(Path(home, str(files)), files)
            confined = running("-m", "mantlet", "exec", "--", "true", cwd=folder)
            contenders[f"exec, {files:,} files"] = confined
        print(latency_table(interleave(contenders, rounds=rounds, calls=1, warm_up=1), BASELINE))
    print(f"Milliseconds. {machine()}")


if __name__ == "__main__":
    main()
