"""Gateways that share one SQLite file are killed at random, under load."""

import contextlib
import itertools
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.soak.evidence import FULL_SIZE, Evidence
from tests.support.clients import StdioClient

GATEWAYS, KILLS = (8, 100) if FULL_SIZE else (3, 5)
IN_FLIGHT = 4
GONE = {"method": "gone"}


class Mortal(StdioClient):
    """Its last message is `GONE`, so that nobody waits for a dead gateway."""

    def _read(self):
        with contextlib.suppress(ValueError):  # a kill can cut a line short
            super()._read()
        self._inbox.put(GONE)


class Seat:
    """Keeps one gateway busy, and starts another whenever that one is killed."""

    def __init__(self, name, config, stop):
        self._markers = (f"{name}-{number}" for number in itertools.count())
        self._config = config
        self._stop = stop
        self.serving = None
        """The gateway's process, from its first answer on."""
        self.answered = []

    def run(self):
        while not self._stop.is_set():
            with Mortal(["-c", self._config]) as client, contextlib.suppress(BrokenPipeError):
                client.open()
                self._load(client)
            assert client.process.returncode == (-signal.SIGKILL if self._killed else 0)

    def kill(self):
        process, self.serving, self._killed = self.serving, None, True
        process.kill()

    def _load(self, client):
        self._killed = False
        waiting = {}
        for turn in itertools.count():
            while len(waiting) < IN_FLIGHT and not self._stop.is_set():
                marker = next(self._markers)
                call = {"name": "echo", "arguments": {"marker": marker}}
                waiting[client.start("tools/call", call)] = marker
            if not waiting:
                return
            reply = client.expect(lambda message: message is GONE or "method" not in message)
            if reply is GONE:
                return
            marker = waiting.pop(reply["id"])
            # Nobody is refused for another gateway's death.
            assert reply["result"].get("structuredContent") == {"marker": marker}, reply
            self.answered.append(marker)
            if turn == 0:
                self.serving = client.process


def serving(seats, runs, at_least):
    while len(busy := [seat for seat in seats if seat.serving]) < at_least:
        for run in runs:
            assert not run.done(), run.result()
        time.sleep(0.01)
    return busy


@pytest.mark.slow
@pytest.mark.timeout(1800 if FULL_SIZE else 120)
def test_the_log_holds_every_call_that_a_server_received(tmp_path, state_folder):
    evidence = Evidence(tmp_path, state_folder)
    chance, stop = random.Random(0), threading.Event()
    seats = [Seat(f"seat{number}", evidence.config, stop) for number in range(GATEWAYS)]
    with ThreadPoolExecutor(GATEWAYS) as pool:
        runs = [pool.submit(seat.run) for seat in seats]
        try:
            serving(seats, runs, GATEWAYS)
            for _ in range(KILLS):
                # Half are always at work, while the others start and recover beside them.
                victim = chance.choice(serving(seats, runs, GATEWAYS // 2 + 1))
                time.sleep(chance.uniform(0, 0.1))
                victim.kill()
            serving(seats, runs, GATEWAYS)
        finally:
            stop.set()
        for run in runs:
            run.result()

    records = evidence.check()
    received = set(evidence.received())
    answered = {marker for seat in seats for marker in seat.answered}
    assert answered <= received
    cut_short = len(received - answered)
    if FULL_SIZE:  # a few kills may all miss that moment
        assert cut_short, "no kill fell between forwarding a call and answering it"
    print(
        f"\n{GATEWAYS} gateways, {KILLS} kills: {len(records)} records verify, and hold all "
        f"{len(received)} calls that servers received, {cut_short} of them never answered."
    )
