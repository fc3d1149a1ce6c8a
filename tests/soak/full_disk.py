"""Fills the disk under a running gateway. `test_full_disk.py` runs this in a mount namespace.

python -m tests.soak.full_disk FOLDER DISK ROUNDS
"""

import errno
import itertools
import os
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from tests.soak.evidence import Evidence
from tests.support.clients import StdioClient, rule_of
from tests.support.processes import serving

REFUSALS = 50
MARKERS = (f"call-{number}" for number in itertools.count())


def fill(ballast):
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(65536))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    assert os.statvfs(ballast).f_bavail == 0


def is_served(client):
    marker = next(MARKERS)
    result = client.call("echo", marker=marker)
    if result.get("isError"):
        assert rule_of(result) == "policy.audit_unavailable", result
        return False
    assert result["structuredContent"] == {"marker": marker}
    return True


def check_nothing_is_forwarded(client, evidence):
    # The database first uses up the room inside its own files.
    assert any(not any(is_served(client) for _ in range(5)) for _ in range(20_000))
    before = evidence.received()
    assert not any(is_served(client) for _ in range(REFUSALS))
    assert evidence.received() == before


def readiness(url):
    try:
        with build_opener(ProxyHandler({})).open(url.replace("/mcp", "/readyz")) as answer:
            return answer.status
    except HTTPError as error:
        return error.code


def main(folder, disk, rounds):
    evidence, ballast = Evidence(folder, disk / "state"), disk / "ballast"
    for _ in range(rounds):
        with StdioClient(["-c", evidence.config]) as client:
            client.open()
            assert all(is_served(client) for _ in range(20))
            fill(ballast)
            check_nothing_is_forwarded(client, evidence)
            ballast.unlink()
            assert all(is_served(client) for _ in range(20)), "no recovery without a restart"
            fill(ballast)
            check_nothing_is_forwarded(client, evidence)
            client.process.kill()  # the worst moment: its last writes were cut short
        ballast.unlink()
        evidence.check()
    with StdioClient(["-c", evidence.config]) as client:
        client.open()
        assert is_served(client)
    with serving(evidence.config) as server:
        assert readiness(server) == 200
        fill(ballast)
        assert readiness(server) == 503
        ballast.unlink()
        assert readiness(server) == 200
    print(
        f"The disk was full {2 * rounds} times: {len(evidence.check())} records verify, and hold "
        f"all {len(evidence.received())} calls that the server received."
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
