"""One busy gateway is stopped as by Ctrl-Z, again and again, while another must go on serving."""

import itertools
import os
import random
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.soak.evidence import FULL_SIZE, Evidence
from tests.support.clients import StdioClient

STOPS = 100 if FULL_SIZE else 12
SIGNALS = signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU


def heed_stops():
    """Whatever started the tests may ignore these, and a child would inherit that."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)


def echo(client, marker):
    assert client.call("echo", marker=marker).get("structuredContent") == {"marker": marker}


@pytest.mark.slow
@pytest.mark.timeout(1800 if FULL_SIZE else 120)
def test_a_stopped_gateway_stops_no_other(tmp_path, monkeypatch):
    # Each is a job, as in a shell: the system does not stop an orphaned process group.
    monkeypatch.setattr(
        subprocess, "Popen", partial(subprocess.Popen, process_group=0, preexec_fn=heed_stops)
    )
    evidence, done, chance = (
        Evidence(tmp_path, tmp_path / "state"),
        threading.Event(),
        random.Random(1),
    )
    signals = itertools.cycle(SIGNALS)
    arguments = ["-c", evidence.config]
    with (
        StdioClient(arguments) as busy,
        StdioClient(arguments) as other,
        ThreadPoolExecutor() as pool,
    ):
        busy.open()
        other.open()

        def load():
            for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
                echo(busy, f"busy-{number}")

        loading = pool.submit(load)
        try:
            for number in range(STOPS):
                time.sleep(chance.uniform(0.02, 0.06))
                busy.process.send_signal(next(signals))
                assert os.WIFSTOPPED(os.waitpid(busy.process.pid, os.WUNTRACED)[1])
                echo(other, f"other-{number}")
                busy.process.send_signal(signal.SIGCONT)
        finally:
            done.set()
            busy.process.send_signal(signal.SIGCONT)
        loading.result()
    evidence.check()
    print(f"\n{STOPS} stops held up no call of {len(evidence.received())}.")
