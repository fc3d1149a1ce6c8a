"""Rules for the whole suite: no test touches the user's state, and in CI none skips."""

import contextlib
import gc
import logging
import os
import re

import pytest

from tests.support.clients import StdioClient
from tests.support.configs import write_config
from tests.support.hook_helpers import end_helpers
from tests.support.postgres import postgres  # noqa: F401

IN_CI = os.environ.get("CI") == "true"
_SIZED_FOLDERS = ("soak", "fuzz", "bounds")
_ALL_SLOW = re.compile(r"^pytestmark = \[?pytest\.mark\.slow\b", re.MULTILINE)


@pytest.fixture(scope="session", autouse=True)
def _state_of_wider_fixtures(tmp_path_factory):
    """Module and session fixtures start before any test's own folder exists."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MANTLET_STATE", str(tmp_path_factory.mktemp("state")))
        patch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
        patch.setenv("DBUS_SESSION_BUS_ADDRESS", "disabled:")  # no notification on a real desktop
        patch.delenv("MANTLET_STATE_KEY", raising=False)
        yield


@pytest.fixture(autouse=True)
def _no_registry(monkeypatch):
    """Otherwise `init` would ask the machine's registries for versions."""
    for name in ("npm_config_offline", "UV_OFFLINE", "PIP_NO_INDEX"):
        monkeypatch.setenv(name, "true")


@pytest.fixture(autouse=True)
def state_folder(tmp_path_factory, monkeypatch):
    """The test's own state folder. It is outside `tmp_path`, which tests use as a root."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("MANTLET_STATE", str(folder))
    yield folder
    end_helpers(folder)


@pytest.fixture(autouse=True)
def _log_level():
    """A command that a test runs in this process sets it for good."""
    yield
    logging.getLogger("mantlet").setLevel(logging.NOTSET)


@pytest.fixture
def gateway(tmp_path):
    """Start `mantlet run` on these servers, and return a client that has said hello."""
    with contextlib.ExitStack() as stack:

        def start(servers, revision="handshake", *, client=None, **settings):
            config = write_config(tmp_path, servers, **settings)
            started = stack.enter_context(StdioClient(["-c", config], revision, **(client or {})))
            started.greeting = started.open()
            return started

        yield start


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        _file, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"Nothing may skip in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is collected lives to the end, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="select what scripts/soak.py runs")


def pytest_collection_modifyitems(config, items):
    """A test marked `soak` is deselected without `--soak`. A skip would fail in CI."""
    is_soak = config.getoption("soak")
    sized = tuple(f"tests/{name}/" for name in _SIZED_FOLDERS)
    kept, dropped = [], []
    for item in items:
        is_marked = item.get_closest_marker("soak") is not None
        is_wanted = (is_marked or item.nodeid.startswith(sized)) if is_soak else not is_marked
        (kept if is_wanted else dropped).append(item)
    items[:] = kept
    config.hook.pytest_deselected(items=dropped)


def pytest_ignore_collect(collection_path, config):
    """Importing the files that are slow throughout would take much of the quick subset's time."""
    if config.getoption("markexpr") == "not slow" and collection_path.match("test_*.py"):
        return bool(_ALL_SLOW.search(collection_path.read_text(encoding="utf-8"))) or None
    return None
