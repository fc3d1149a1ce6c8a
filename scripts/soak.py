"""Run tests/soak at full size: 100 kills, a disk filled 20 times, 200,000 calls, each rule of
the guards switched off in turn, and every scenario with the real coding agents. Then run tests/fuzz
on 40 times as many inputs, and tests/bounds with no limit lowered.

python3 scripts/soak.py [arguments of pytest]
"""

import os
import sys

from installers import ROOT, become, ensure_or_exit
from needs import DEVELOPMENT, FOR_AGENTS


def main(arguments):
    ensure_or_exit(DEVELOPMENT, *FOR_AGENTS)
    os.environ["SOAK_SIZE"] = "full"
    folders = (ROOT / "tests" / name for name in ("soak", "fuzz", "bounds"))
    become(DEVELOPMENT.program("python"), "-m", "pytest", "-s", *folders, *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
