"""How a long audit log weighs on `mantlet audit verify`, on finding a call, and on a call."""

import argparse
import asyncio
import hashlib
import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from harness.clients import HANDSHAKE, StdioClient, WrongAnswer
from harness.gateways import check_one_server_took_all, echoing, write_config
from harness.programs import MANTLET
from harness.timing import interleave, latency_table, machine, table
from relay import WARM_UP

from mantlet.audit import AuditLog, ids
from mantlet.audit.record import ENVELOPE
from mantlet.config import state_location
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


def call_id(number):
    return hashlib.sha256(b"%d" % number).hexdigest()[:16]


async def fill(config, samples, size):
    def add(log, numbers, tx):
        for number in numbers:
            event, fields = samples[number % 2]
            log.append_in(tx, event, {**fields, "id": call_id(number // 2)})

    with closing(open_store(state_location(config))) as store:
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


async def list_ids(config):
    """As a gateway does beside its calls."""
    with closing(open_store(state_location(config))) as store:
        await ids.list_new(store, of_every_chain=True)


def seconds_of(config, words, lines):
    """The best of three runs of a command, which must print so many lines, if that is given."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        done = subprocess.run([*MANTLET, *words, "-c", config], capture_output=True, check=True)
        times.append(time.perf_counter() - start)
        if lines not in (None, done.stdout.count(b"\n")):
            raise WrongAnswer(f"{words} did not print {lines} lines: {done.stdout[:500]}")
    return f"{min(times):.2f}"


def finding(config, samples, calls):
    """Each command's time on a log of 100 calls, and on one of `calls`."""
    oldest, search = call_id(1), ["audit", "log", "--search"]
    commands = {
        "Search: nothing matches": ([*search, "q3-budget.xlsx"], 0),
        "Search: nothing matches, not ASCII": ([*search, "Годовой отчёт"], 0),
        "Search: a name of the log's own fields": ([*search, "subject"], 0),
        "Search: the oldest id": ([*search, oldest], 1),
        "Search: every call matches": ([*search, "ECHO"], 50),
        "`explain` the oldest, ids not listed yet": (["explain", oldest], None),
    }
    columns = []
    for size in (100, calls):
        asyncio.run(fill(config, samples, 2 * size))
        columns.append([seconds_of(config, *command) for command in commands.values()])
        asyncio.run(list_ids(config))
        columns[-1].append(seconds_of(config, ["explain", oldest], None))
    rows = zip([*commands, "`explain` the oldest"], *columns, strict=True)
    return table([("Seconds, with its start", "100 calls", f"{calls:,} calls"), *rows])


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
    parser.add_argument("--searched", type=int, default=100_000, help="the calls to search among")
    parser.add_argument("--postgres", metavar="URL", help="search in this empty database too")
    parser.add_argument("--only-search", action="store_true", help="leave out the other tables")
    options = parser.parse_args()
    if min(options.records // 10, options.rounds, options.calls) < 1:
        parser.error("--records must be at least 10, and --rounds and --calls at least 1")

    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        sample, empty, full = (write_config(Path(folder, n)) for n in ("sample", "empty", "full"))
        samples = records_of_a_call(sample)
        for name, state in {"SQLite": None, "PostgreSQL": options.postgres}.items():
            if name == "SQLite" or state:
                config = write_config(Path(folder, name))
                if state:
                    config.write_text(
                        re.sub("(?m)^state = .*", f'state = "{state}"', config.read_text())
                    )
                print(f"\nFinding calls in {name}\n\n{finding(config, samples, options.searched)}")
        if options.only_search:
            return
        rows = [("Records", "Seconds", "Microseconds each", "Peak MiB")]
        for size in (options.records // 10, options.records):
            asyncio.run(fill(full, samples, size))
            rows.append(verifying(full, size))
        print(f"\n`mantlet audit verify`, with its start\n\n{table(rows)}", flush=True)
        print(f"\nA call, with no records stored at first and with {options.records:,}\n")
        print(calling((empty, full), options.rounds, options.calls))


if __name__ == "__main__":
    main()
