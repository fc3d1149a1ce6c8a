"""Memory and descriptors stay flat, over calls that pass, are refused, and hold private values."""

import contextlib
import itertools
import os
import re
from pathlib import Path

import pytest

from tests.soak.evidence import FULL_SIZE
from tests.support.clients import HttpClient, StdioClient, rule_of
from tests.support.configs import scripted, write_config
from tests.support.processes import announced
from tests.support.programs import MANTLET

CALLS = 200_000 if FULL_SIZE else 800
AT_ONCE = 8
GROWTH_MIB = 8


def resources(pid):
    resident = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(resident[1]) / 1024, len(os.listdir(f"/proc/{pid}/fd"))


def work(client, numbers):
    first, *others = numbers
    sent = [{"path": f"../{first}"}, {"to": f"a{first % 500}@example.com", "n": first}]
    sent += [{"n": number} for number in others[1:]]
    requests = [client.start("tools/call", {"name": "echo", "arguments": it}) for it in sent]
    refused, *passed = (client.reply_to(it)["result"] for it in requests)
    assert rule_of(refused) == "path.outside_root"
    assert not any(it.get("isError") for it in passed)
    for request in requests if isinstance(client, HttpClient) else ():
        client.hang_up(request)


@pytest.mark.slow
@pytest.mark.timeout(3600 if FULL_SIZE else 120)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_many_calls_leave_memory_and_descriptors_flat(tmp_path, transport):
    guarded = {"echo": {"args": {"path": {"guard": "path", "optional": True}}}}
    server = {**scripted("handshake"), "roots": [str(tmp_path)], "tools": guarded}
    # The first checkpoint imports what signs it, so that must come in the first quarter.
    settings = {
        "limits": {"calls_per_minute": 10**7},
        "audit": {"checkpoint_records": CALLS // 200},
    }
    config = write_config(tmp_path, {"one": server}, **settings)
    with contextlib.ExitStack() as stack:
        if transport == "stdio":
            client = stack.enter_context(StdioClient(["-c", config]))
            pid = client.process.pid
        else:
            argv = [*MANTLET, "serve", "-c", config, "--port", "0"]
            served = stack.enter_context(announced(argv))
            client, pid = stack.enter_context(HttpClient(served.url)), served.process.pid
        client.open()
        numbers, quarters = itertools.count(), []
        for _ in range(4):
            for _ in range(CALLS // 4 // AT_ONCE):
                work(client, list(itertools.islice(numbers, AT_ONCE)))
            quarters.append(resources(pid))
    print(f"\n{transport}, after each quarter of {CALLS} calls (MiB, descriptors): {quarters}")
    (first_mib, first_open), (last_mib, last_open) = quarters[0], quarters[-1]
    assert last_mib - first_mib < GROWTH_MIB
    assert last_open - first_open <= AT_ONCE  # connections that are closing, or a checkpoint's
