"""Bring the pinned requirements and the npm locks in line with what they are made from.

python3 scripts/pin.py [--upgrade]

A version that is already pinned stays, unless `--upgrade` is given. No URL is written.
"""

import argparse
import json
import sys

from installers import REQUIREMENTS, ROOT, Unavailable, ensure_or_exit, run
from needs import (
    CATALOGUE_OTHERS,
    CATALOGUE_TWELVE,
    CODING_AGENTS,
    DEVELOPMENT,
    NODE,
    NPM_PROGRAMS,
    SDK_CLIENTS,
)

# `names` is large, and gets an environment of its own.
EXTRAS = [f"--extra={name}" for name in ("otel", "postgres", "s3", "vault", "wasm")]


def pin_python(upgrade):
    options = ["--universal", "--python-version", "3.11", "--no-annotate"]
    options += ["--custom-compile-command", "python3 scripts/pin.py"]
    options += ["--upgrade"] if upgrade else []
    for source in sorted(REQUIREMENTS.glob("*.in")):
        project = [ROOT / "pyproject.toml", *EXTRAS] if source.stem == DEVELOPMENT.name else []
        output = ["--output-file", source.with_suffix(".txt")]
        run(DEVELOPMENT.program("uv"), "pip", "compile", source, *project, *options, *output)


def pin_npm(row, upgrade):
    options = ["--package-lock-only", "--omit-lockfile-registry-resolved"]
    row.npm("update" if upgrade else "install", *options, cwd=row.source)
    file = row.source / "package-lock.json"
    lock = json.loads(file.read_text())
    for package in lock["packages"].values():
        package.pop("funding", None)  # links, which no install needs
        for key in ("deprecated", "license"):
            if "://" in str(package.get(key)):
                del package[key]
    file.write_text(json.dumps(lock, indent=2) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--upgrade", action="store_true", help="move to the newest versions")
    upgrade = parser.parse_args().upgrade
    # Outdated pins may no longer install, so an environment that has uv is used as it is.
    if not DEVELOPMENT.program("uv").exists():
        ensure_or_exit(DEVELOPMENT)
    ensure_or_exit(NODE)
    try:
        pin_python(upgrade)
        for row in (NPM_PROGRAMS, SDK_CLIENTS, CODING_AGENTS, CATALOGUE_TWELVE, CATALOGUE_OTHERS):
            pin_npm(row, upgrade)
    except Unavailable as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
