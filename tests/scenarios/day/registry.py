"""A loopback registry for npm and uv, which packs the servers that are installed under `.tools/`.

`npx` and `uvx` install from it as they would from any other, in a sandbox or outside one.
"""

import contextlib
import functools
import http.server
import importlib.metadata
import io
import json
import os
import re
import tarfile
import threading
import urllib.parse
import zipfile

from tests.support.programs import TOOLS

URL = "http://127.0.0.1:4873"
NODE_PROJECTS = (TOOLS / "npm/catalogue-twelve", TOOLS / "npm/programs")
PYTHON_ENVIRONMENTS = (TOOLS / "python/servers", TOOLS / "python/servers-2025")
TOO_LARGE = (
    "@wonderwhy-er/desktop-commander",
    "@bytebase/dbhub",
    "@playwright/mcp",
    "@modelcontextprotocol/server-postgres",
)
"""To save time, the package that stands for each only starts the installed copy."""
_NOT_RUN = (".map", ".ts", ".mts", ".cts", ".md")


def serve():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 4873), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        kind, _, name = urllib.parse.unquote(self.path).strip("/").partition("/")
        page, media = _PAGES[kind]
        body = page(name)
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", media)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):  # uv reads only a wheel's metadata at first
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


def _installed(name):
    folders = (project / "node_modules" / name for project in NODE_PROJECTS)
    return next((folder for folder in folders if folder.is_dir()), None)


def _manifest(name):
    """With its dependencies bundled, so that an install is one download."""
    real = json.loads((_installed(name) / "package.json").read_text())
    kept = {key: real[key] for key in ("name", "version", "bin", "type") if key in real}
    needs = {} if name in TOO_LARGE else real.get("dependencies", {})
    return kept | {"dependencies": needs, "bundleDependencies": list(needs)}


def _packument(name):
    if not _installed(name):
        return b""
    manifest = _manifest(name) | {"dist": {"tarball": f"{URL}/tarballs/{name}"}}
    version = manifest["version"]
    listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
    return json.dumps(listing).encode()


def _with_dependencies(folder, found):
    found.add(folder)
    manifest = json.loads((folder / "package.json").read_text())
    for name in manifest.get("dependencies", {}) | manifest.get("peerDependencies", {}):
        places = (parent / "node_modules" / name for parent in (folder, *folder.parents))
        if (place := next(filter(os.path.isdir, places), folder)) not in found:
            _with_dependencies(place, found)
    return found


@functools.cache
def _tarball(name):
    folder, manifest, files = _installed(name), _manifest(name), {}
    if name in TOO_LARGE:
        for program in manifest["bin"].values():
            files[program] = f'#!/bin/sh\nexec node "{folder / program}" "$@"\n'.encode()
    else:
        project = next(filter(folder.is_relative_to, NODE_PROJECTS))
        for package in _with_dependencies(folder, set()):
            base = folder if package.is_relative_to(folder) else project
            for file in package.rglob("*"):
                if file.suffix not in _NOT_RUN and file.is_file():
                    files[file.relative_to(base)] = file.read_bytes()
    files = {os.path.normpath(path): data for path, data in files.items()}
    files["package.json"] = json.dumps(manifest).encode()
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for path, data in files.items():
            entry = tarfile.TarInfo(f"package/{path}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


@functools.cache
def _distributions():
    """By the file name of the wheel that each was installed from."""
    sites = [str(site) for env in PYTHON_ENVIRONMENTS for site in env.glob("lib/*/site-packages")]
    wheels = {}
    for found in importlib.metadata.distributions(path=sites):
        tag = re.findall(r"Tag: (\S+)", found.read_text("WHEEL"))[-1]
        wheels[f"{_normal(found.name)}-{found.version}-{tag}.whl"] = found
    return wheels


def _normal(name):
    return re.sub(r"[-_.]+", "_", name).lower()


def _index_page(name):
    wheels = (wheel for wheel in _distributions() if wheel.startswith(f"{_normal(name)}-"))
    return "".join(f'<a href="/wheels/{wheel}">{wheel}</a>' for wheel in wheels).encode()


@functools.cache
def _wheel(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for file in _distributions()[name].files:
            if file.name == "RECORD":
                archive.writestr(str(file), "")
            elif file.parts[0] != ".." and file.suffix != ".pyc" and file.name != "INSTALLER":
                archive.writestr(str(file), file.read_binary())
    return packed.getvalue()


_PAGES = {
    "npm": (_packument, "application/json"),
    "tarballs": (_tarball, "application/octet-stream"),
    "simple": (_index_page, "text/html"),
    "wheels": (_wheel, "application/octet-stream"),
}
