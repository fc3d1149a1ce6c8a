"""A pytest plugin that switches off each of the guards' rules in turn, and looks for a failure.

    python -m pytest -p tests.soak.mutating --verdicts FILE [--mutants REGEX] TESTS

One run of the tests shows which of them reach which rule. Each mutant then gets a forked process,
which runs those tests until one fails.
"""

import gc
import json
import os
import re
import resource
import signal
import socket
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pytest
from _pytest.runner import runtestprotocol

from tests.soak import mutants

SECONDS_A_TEST = 10
MEMORY_BYTES = 2 << 30
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.exec", "os.posix_spawn", "os.system")

SWITCH = mutants.Switch()
MUTANTS = mutants.install(SWITCH)


class Fence:
    """A test may count on a guard to keep it from a host or a command. Here the guard is off.

    So no program starts, no name is resolved, and only this process's own servers are reached.
    """

    def __init__(self):
        self.was_met = False
        self._own = set()
        listen = socket.socket.listen

        def noting(listener, *backlog):
            listen(listener, *backlog)
            self._own.add(_address(listener.getsockname()))

        socket.socket.listen = noting
        sys.addaudithook(self._check)

    def _check(self, event, arguments):
        if (
            event in _STARTS_A_PROGRAM
            or (event in ("socket.connect", "socket.sendto") and not self._is_own(arguments[1]))
            or (event in ("socket.getaddrinfo", "socket.gethostbyname") and _is_name(arguments[0]))
        ):
            self.was_met = True
            raise PermissionError(f"no {event} while a guard may be off")

    def _is_own(self, address):
        return _address(address) in self._own


def _address(address):
    return address[:2] if isinstance(address, tuple) else address


def _is_name(host):
    return not re.fullmatch(r"127\.0\.0\.\d+|::1", str(host))


def pytest_addoption(parser):
    parser.addoption("--verdicts", type=Path, help="where to write each mutant's verdict, as JSON")
    parser.addoption("--mutants", default="", help="only those whose names match this")


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    if session.testsfailed:
        raise session.Interrupted("the tests could not be collected")
    chosen = [it for it in MUTANTS if re.search(session.config.option.mutants, str(it))]
    gc.freeze()
    traces = _forked(_trace, session.items)
    if traces is None:
        raise session.Interrupted("the tests do not finish even with every rule on")
    verdicts = {}
    for mutant in chosen:
        tests = [
            session.items[index]
            for _, index, reached in sorted(traces)
            if any(mutant.covers(*it) for it in reached)
        ]
        verdict = _forked(_judge, mutant, tests) if tests else ("unreached", "")
        verdicts[str(mutant)] = verdict or ("hung or crashed", "")
    session.config.option.verdicts.write_text(json.dumps(verdicts, indent=1))
    return True


def _trace(fence, tests):
    """What each test costs and reaches. One that fails with every rule on proves nothing."""
    traces = []
    for index, test in enumerate(tests):
        SWITCH.reached, started = set(), time.monotonic()
        if _passes(fence, test) and not fence.was_met:
            traces.append((time.monotonic() - started, index, sorted(SWITCH.reached)))
    return traces


def _judge(fence, mutant, tests):
    for test in tests:
        SWITCH.off = mutant
        if not _passes(fence, test) and not fence.was_met:
            SWITCH.off = None
            if _passes(fence, test):  # or it has failed for some other reason
                return "killed", test.nodeid
    return "survived", ""


def _passes(fence, test):
    fence.was_met = False
    # In CPU time, so that a busy machine kills no mutant. The second alarm ends a wait.
    signal.setitimer(signal.ITIMER_PROF, SECONDS_A_TEST)
    signal.alarm(6 * SECONDS_A_TEST)
    # The session's fixtures stay up for whichever test comes next.
    reports = runtestprotocol(test, log=False, nextitem=test.session)
    return not any(report.failed for report in reports)


def _forked(work, *arguments):
    """What `work` returns in a process of its own, or `None` if that does not get so far."""
    with tempfile.TemporaryFile("w+") as answer:
        if (child := os.fork()) == 0:
            try:
                resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                json.dump(work(Fence(), *arguments), answer)
                answer.flush()
            except BaseException:
                traceback.print_exc()
                os._exit(os.EX_SOFTWARE)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == os.EX_SOFTWARE:
            raise RuntimeError("the runner itself has failed")
        answer.seek(0)
        return None if status else json.load(answer)
