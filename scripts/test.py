"""Install what the tests need, then run them.

python3 scripts/test.py [--quick] [arguments of pytest]

Without arguments, it also runs the guard and detection tests on Debian's own Python.
"""

import os
import subprocess
import sys

from installers import ROOT, Unavailable, become, ensure_or_exit, say
from needs import DEVELOPMENT, FOR_SLOW_TESTS, ON_DEBIAN_PYTHON, VENV_MODULE

# Debian 12 stays on Python 3.11.2, whose regular expressions have faults that later ones lack.
GUARDS_AND_DETECTION = [
    f"tests/{name}" for name in ("guards", "dlp", "scan", "admin/clients", "test_patterns.py")
]
# What decides a call. The quick subset runs these folders, unless it is given others.
DECIDING = ("config", "controls", "dlp", "guards", "protocol", "scan")


def install_programs():
    if os.environ.get("CI") == "true":
        ensure_or_exit(*FOR_SLOW_TESTS)
        return
    for need in FOR_SLOW_TESTS:
        try:
            need.ensure()
        except Unavailable as error:
            say(f"Cannot install {need.name}, so the tests that need it will skip: {error}")


def passes_on_debian_python():
    """True too where there is nothing to run. In CI, a failed install has already ended the run."""
    if not (ON_DEBIAN_PYTHON.is_wanted() and ON_DEBIAN_PYTHON.program("pytest").exists()):
        return True
    say(f"Running the guard and detection tests on {ON_DEBIAN_PYTHON.interpreter}")
    pytest = [ON_DEBIAN_PYTHON.program("python"), "-m", "pytest", "-q", "-ra", "-n", "2"]
    return subprocess.call([*pytest, "-m", "not slow", *GUARDS_AND_DETECTION]) == 0


def main(arguments):
    ensure_or_exit(VENV_MODULE, DEVELOPMENT)
    # The tests start Mantlet some thousand times, and each start would compile it again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    everything = not arguments
    # Many tests wait for a server, so three workers keep two cores busy.
    # The caller's own options come last, so `-n 0` or another `-m` wins.
    options = ["-ra", "-n", "3", "--dist", "worksteal"]
    if "--quick" in arguments:
        arguments.remove("--quick")
        folders = " ".join(f"tests/{name}" for name in DECIDING)
        options += ["-m", "not slow", "-n", "2", "-o", f"testpaths={folders}"]
    else:
        install_programs()
    os.chdir(ROOT)
    pytest = [DEVELOPMENT.program("python"), "-m", "pytest", *options, *arguments]
    if everything and not passes_on_debian_python():
        subprocess.call(pytest)
        sys.exit(f"Tests failed on {ON_DEBIAN_PYTHON.interpreter}: see the first run above.")
    become(*pytest)


if __name__ == "__main__":
    main(sys.argv[1:])
