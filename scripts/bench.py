"""Install Mantlet and its peers, then run benchmarks/NAME.py.

python3 scripts/bench.py NAME [arguments of the benchmark]
"""

import os
import sys

from installers import ROOT, become, ensure_or_exit
from needs import DEVELOPMENT, FOR_BENCHMARKS


def main(arguments):
    names = sorted(file.stem for file in (ROOT / "benchmarks").glob("[a-z]*.py"))
    if not arguments or arguments[0] not in names:
        sys.exit(f"Usage: python3 scripts/bench.py {'|'.join(names)} [arguments]")
    ensure_or_exit(DEVELOPMENT, *FOR_BENCHMARKS)
    os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"
    name, *rest = arguments
    become(DEVELOPMENT.program("python"), ROOT / "benchmarks" / f"{name}.py", *rest)


if __name__ == "__main__":
    main(sys.argv[1:])
