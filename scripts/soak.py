"""Run tests/soak at full size: 100 kills, a disk filled 20 times, 200,000 calls, and each rule of
the guards switched off in turn. Then run tests/fuzz on 40 times as many inputs, and tests/bounds
with no limit lowered.

python3 scripts/soak.py [arguments of pytest]
"""

import os
import sys

from installers import ROOT, become, ensure_or_exit
from needs import DEVELOPMENT


def main(arguments):
    ensure_or_exit(DEVELOPMENT)
    os.environ["SOAK_SIZE"] = "full"
    folders = (ROOT / "tests" / name for name in ("soak", "fuzz", "bounds"))
    become(DEVELOPMENT.program("python"), "-m", "pytest", "-s", *folders, *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
