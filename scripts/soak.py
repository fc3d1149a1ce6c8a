"""Run tests/soak at full size: 100 kills, a disk filled 20 times, 200,000 calls, each rule of
the guards switched off in turn, every scenario with the real coding agents, every server of the
catalogue, every authorization scenario of the conformance suite, and a workbook of 90,000 rows.
Then run tests/fuzz on 40 times as many inputs, and tests/bounds with no limit lowered. Tests
marked `soak` run too, wherever they are.

python3 scripts/soak.py [--newest] [arguments of pytest]

`--newest` compares the catalogue with its servers' newest versions instead of the pinned ones.
"""

import os
import sys

from installers import ROOT, Newest, become, ensure_or_exit
from needs import DEVELOPMENT, FOR_AGENTS, FOR_REPLICAS, FOR_SANDBOXES, WHOLE_CATALOGUE


def main(arguments):
    servers = WHOLE_CATALOGUE
    if "--newest" in arguments:
        arguments.remove("--newest")
        servers = (Newest("newest", WHOLE_CATALOGUE),)
        os.environ["SOAK_VERSIONS"] = "newest"
    ensure_or_exit(DEVELOPMENT, *FOR_AGENTS, *FOR_REPLICAS, *FOR_SANDBOXES, *servers)
    os.environ["SOAK_SIZE"] = "full"
    become(
        DEVELOPMENT.program("python"), "-m", "pytest", "-s", ROOT / "tests", "--soak", *arguments
    )


if __name__ == "__main__":
    main(sys.argv[1:])
