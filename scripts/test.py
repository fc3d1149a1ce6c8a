"""Install what the tests need, then run them.

python3 scripts/test.py [--quick] [arguments of pytest]
"""

import os
import sys

from installers import ROOT, Unavailable, become, ensure_or_exit, say
from needs import DEVELOPMENT, FOR_SLOW_TESTS


def install_programs():
    if os.environ.get("CI") == "true":
        ensure_or_exit(*FOR_SLOW_TESTS)
        return
    for need in FOR_SLOW_TESTS:
        try:
            need.ensure()
        except Unavailable as error:
            say(f"Cannot install {need.name}, so the tests that need it will skip: {error}")


def main(arguments):
    ensure_or_exit(DEVELOPMENT)
    # Many tests wait for a server, so three workers keep two cores busy.
    # The caller's own options come last, so `-n 0` or another `-m` wins.
    options = ["-ra", "-n", "3", "--dist", "worksteal"]
    if "--quick" in arguments:
        arguments.remove("--quick")
        options += ["-m", "not slow", "-n", "2"]
    else:
        install_programs()
    os.chdir(ROOT)
    become(DEVELOPMENT.program("python"), "-m", "pytest", *options, *arguments)


if __name__ == "__main__":
    main(sys.argv[1:])
