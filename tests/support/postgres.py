"""A real PostgreSQL server on loopback, in a folder of its own. It asks for no password."""

import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support.processes import START_SECONDS, free_port
from tests.support.programs import require

_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "shared_buffers": "16MB",
    "dynamic_shared_memory_type": "mmap",
    "fsync": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "jit": "off",
    "timezone": "UTC",
}
# The server runs for as long as this shell's stdin is open, which ends however the tests end.
_KEEPER = '"$@" & read -r word; kill -INT $!; wait; [ "$word" = keep ] || rm -rf "$0"'


@pytest.fixture(scope="session")
def postgres():
    """One server for the whole run. A test that changes data takes `create_database()`."""
    with Postgres() as server:
        yield server


class Postgres:
    """`with Postgres() as server:`. Keywords are server settings, such as `fsync="on"`."""

    def __init__(self, **settings):
        self.port = free_port()
        self._settings = _SETTINGS | settings | {"port": self.port}
        self._numbers = itertools.count(1)
        self._keeper = None

    def __enter__(self):
        self._bin = Path(require("initdb")).resolve().parent
        self._account = _unprivileged()
        # Not pytest's temporary folder, which only its owner can enter.
        self._folder = Path(tempfile.mkdtemp(prefix="pg-"))
        self._data = self._folder / "data"
        try:
            self._create()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._folder)

    def url(self, database="postgres", user="postgres"):
        user, database = quote(user, safe=""), quote(database, safe="")
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def create_database(self):
        """The URL of a new, empty database."""
        import psycopg

        name = f"test_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        """Start the server, with the same port and data as before, and wait until it is ready."""
        if self._keeper is not None:
            return
        options = [f"--{name}={value}" for name, value in self._settings.items()]
        argv = ["/bin/sh", "-c", _KEEPER, self._folder, self._bin / "postgres", "-D", self._data]
        log = self._folder / "log"
        with log.open("wb") as output:
            self._keeper = subprocess.Popen(
                [*argv, *options],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,  # a signal to the tests' group must spare the keeper
                **self._launch(),
            )
        deadline = time.monotonic() + START_SECONDS
        while "ready to accept connections" not in (text := log.read_text(errors="replace")):
            if "database system is shut down" in text or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"PostgreSQL did not start:\n{text}")
            time.sleep(0.01)

    def stop(self):
        """Stop the server, which drops its connections. The data stays."""
        if self._keeper is not None:
            self._keeper.communicate(b"keep\n", timeout=START_SECONDS)
            self._keeper = None

    def _create(self):
        self._data.mkdir()
        if self._account:
            self._hand_over()
            if not self._can_run(self._bin / "initdb"):
                self._bin = _copy_installation(
                    self._bin.parent, self._folder / "p"
                )  # short: see below
                self._hand_over()
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        done = subprocess.run(
            [self._bin / "initdb", *options, "--no-sync", self._data],
            capture_output=True,
            text=True,
            **self._launch(),
        )
        if done.returncode:
            raise RuntimeError(f"initdb failed:\n{done.stdout}{done.stderr}")

    def _launch(self):
        env = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
        return {"cwd": self._data, "env": env, **self._account}

    def _can_run(self, program):
        argv = ["/bin/sh", "-c", 'test -x "$0"', program]
        return subprocess.run(argv, **self._launch()).returncode == 0

    def _hand_over(self):
        for path in (self._folder, *self._folder.rglob("*")):
            os.chown(path, self._account["user"], self._account["group"], follow_symlinks=False)


def _unprivileged():
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _copy_installation(prefix, target):
    """Copy the programs to where the server's account can reach them; return the new `bin`."""
    unused = shutil.ignore_patterns("*.a", "doc", "man", "terminfo")
    for part in ("bin", "lib", "share"):
        shutil.copytree(prefix / part, target / part, symlinks=True, ignore=unused)
    # Some paths are compiled in. The replacement is padded so that nothing in the file moves.
    old = os.fsencode(prefix)
    new = os.fsencode(target).ljust(len(old), b"/")
    if len(new) == len(old):
        for program in (target / "bin/postgres", target / "bin/initdb"):
            program.write_bytes(program.read_bytes().replace(old, new))
    return target / "bin"
