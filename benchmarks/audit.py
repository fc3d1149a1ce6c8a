"""How a long audit log weighs on `mantlet audit verify`, and on a call."""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from harness.clients import HANDSHAKE, StdioClient, WrongAnswer
from harness.gateways import check_one_server_took_all, echoing, write_config
from harness.programs import MANTLET
from harness.timing import interleave, latency_table, machine, table
from relay import WARM_UP

from mantlet.audit import AuditLog
from mantlet.audit.record import ENVELOPE
from mantlet.store import open_store

BATCH = 20_000
# A child's peak memory starts at its parent's, so the parent is a bare interpreter.
METER = """
import json, os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps([status, time.perf_counter() - start, peak]))
"""


def gateway(config):
    return StdioClient([*MANTLET, "run", "-c", config], HANDSHAKE)


def records_of_a_call(config):
    """The decision and the result that a real call leaves, to fill a log with."""
    with gateway(config) as client:
        echoing(client)(0)
    lines = subprocess.check_output([*MANTLET, "audit", "export", "-c", config]).splitlines()
    return [
        (record["event"], {key: record[key] for key in record.keys() - ENVELOPE})
        for record in map(json.loads, lines)
        if record["event"] in ("decision", "result")
    ]


async def fill(config, samples, size):
    def add(log, numbers, tx):
        for number in numbers:
            event, fields = samples[number % 2]
            log.append_in(tx, event, {**fields, "id": f"{number // 2:016x}"})

    with closing(open_store(str(config.with_name("state")))) as store:
        log = await AuditLog.open(store)
        [(stored,)] = await store.look_up("SELECT count(*) FROM audit")
        for first in range(stored, size, BATCH):
            await store.write(partial(add, log, range(first, min(first + BATCH, size))))


def verifying(config, size):
    command = [sys.executable, "-S", "-c", METER, *MANTLET, "audit", "verify", "-c", config]
    *verdict, figures = subprocess.check_output(command, text=True).splitlines()
    status, seconds, peak = json.loads(figures)
    if status or not any(f"1 to {size}" in line for line in verdict):
        raise WrongAnswer(f"{size} records did not verify: {verdict}")
    return f"{size:,}", f"{seconds:.2f}", f"{seconds / size * 1e6:.1f}", f"{peak / 2**20:.1f}"


def calling(configs, rounds, calls):
    with gateway(configs[0]) as empty, gateway(configs[1]) as full:
        clients = {"Empty log": empty, "Full log": full}
        contenders = {name: echoing(client) for name, client in clients.items()}
        samples = interleave(contenders, rounds=rounds, calls=calls, warm_up=WARM_UP)
        for name, client in clients.items():
            check_one_server_took_all(name, client, WARM_UP + rounds * calls)
    return latency_table(samples, baseline="Empty log")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="a tenth is verified too")
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--calls", type=int, default=50, help="for each log in each round")
    options = parser.parse_args()
    if min(options.records // 10, options.rounds, options.calls) < 1:
        parser.error("--records must be at least 10, and --rounds and --calls at least 1")

    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        sample, empty, full = (write_config(Path(folder, n)) for n in ("sample", "empty", "full"))
        samples = records_of_a_call(sample)
        rows = [("Records", "Seconds", "Microseconds each", "Peak MiB")]
        for size in (options.records // 10, options.records):
            asyncio.run(fill(full, samples, size))
            rows.append(verifying(full, size))
        print(f"\n`mantlet audit verify`, with its start\n\n{table(rows)}", flush=True)
        print(f"\nA call, with no records stored at first and with {options.records:,}\n")
        print(calling((empty, full), options.rounds, options.calls))


if __name__ == "__main__":
    main()
