"""What an export full of private values costs, and what heavy work costs other callers."""

import argparse
import contextlib
import itertools
import json
import multiprocessing
import os
import re
import tempfile
import time
from pathlib import Path

from harness import gateways
from harness.clients import HANDSHAKE, HttpClient, StdioClient, WrongAnswer
from harness.gateways import echoing, write_config
from harness.programs import ECHO, SERVERS, listening, memory_mib
from harness.timing import machine, percentile, table
from servers.documents import CONTACTS, CONTACTS_IN_A_MEGABYTE, contacts, rows

MEGABYTE = 1_000_000
HEAVY = [ECHO[0], str(SERVERS / "heavy.py")]
GUARDS = """
roots = ["files"]
tools.query.args.sql = { guard = "sql", dialect = "sqlite" }
tools.files.args.paths = { guard = "path", access = "read" }
tools.shell.args.command = { guard = "command" }
"""
PERMIT_ALL = "permit (principal, action, resource);"
TOKEN = re.compile(r"<REDACTED_[A-Z]+_[a-z2-7]{26}>")


def gateway(folder):
    config = write_config(folder, servers={"heavy": HEAVY})
    return StdioClient(gateways.running(config), HANDSHAKE)


def export(client, kind, size, turn, prefix=""):
    """The seconds that it took, and the tokens in it."""
    client.call(f"{prefix}prepare", kind=kind, size=size, turn=turn)
    start = time.perf_counter()
    result = client.request("tools/call", name=f"{prefix}export", arguments={})
    seconds, text = time.perf_counter() - start, json.dumps(result)
    tokens = TOKEN.findall(text)
    expected = 2 * size * CONTACTS_IN_A_MEGABYTE // MEGABYTE if kind in CONTACTS else len(tokens)
    if "@" in text or len(tokens) + text.count("_MASKED>") != expected:
        raise WrongAnswer(f"{kind} came back as {text[:200]}")
    return seconds, tokens


def state_bytes(folder):
    """The database together with its write-ahead log."""
    return sum(file.stat().st_size for file in (folder / "state").iterdir())


def exports(folder, rounds):
    """19,000 new contacts beside 1 MB of prose, p50"""
    kinds = ("Prose", *CONTACTS)
    seconds = {kind: [] for kind in kinds}
    with contextlib.ExitStack() as stack:
        clients = {kind: stack.enter_context(gateway(folder / kind)) for kind in kinds}
        for kind, client in clients.items():
            export(client, kind, MEGABYTE // 100, 100 * rounds)
        before = {kind: state_bytes(folder / kind) for kind in kinds}
        for turn, kind in itertools.product(range(rounds), kinds):
            seconds[kind].append(export(clients[kind], kind, MEGABYTE, turn)[0])
        grown = {kind: (state_bytes(folder / kind) - before[kind]) / rounds for kind in kinds}
    lines = [("Result", "MB", "ms", "Times prose", "State, MB", "Times its size")]
    for kind in kinds:
        made = contacts(kind, MEGABYTE, 0) if kind in CONTACTS else " " * MEGABYTE
        size = len(made if isinstance(made, str) else json.dumps(made))
        median, prose = (percentile(seconds[one], 50) for one in (kind, "Prose"))
        figures = size / MEGABYTE, median * 1000, median / prose, grown[kind] / MEGABYTE
        lines.append((kind, *(f"{figure:.1f}" for figure in (*figures, grown[kind] / size))))
    return table(lines)


def twelve(folder, _):
    """Twelve exports in a row, and after each a call that restores one token of the first"""
    lines = [("Export", "ms", "Tokens", "Restoring one, ms", "State, MB", "Memory, MiB")]
    with gateway(folder / "twelve") as client:
        first = None
        for turn in range(12):
            seconds, tokens = export(client, CONTACTS[0], MEGABYTE, turn)
            first, restoring = first or tokens, []
            for token in first[turn::2000]:
                start = time.perf_counter()
                if client.call("echo", text=token) != token:
                    raise WrongAnswer(f"{token} did not come back")
                restoring.append(time.perf_counter() - start)
            figures = percentile(restoring, 50) * 1000, state_bytes(folder / "twelve") / MEGABYTE
            lines.append(
                (
                    *(str(turn + 1), f"{seconds * 1000:.0f}", f"{len(tokens):,}"),
                    *(f"{figure:.1f}" for figure in (*figures, memory_mib(client.pid))),
                )
            )
    return table(lines)


def reading(kind):
    return lambda client, turn: export(client, kind, 4 * MEGABYTE, turn, "heavy__")


def sending(tool, name, make):
    return lambda client, turn: client.call(f"heavy__{tool}", **{name: make(turn)})


def sending_back(client, turn):
    _, tokens = export(client, CONTACTS[0], MEGABYTE, turn, "heavy__")
    client.call("heavy__store", data=tokens[:10_000])


WORK = {
    "Nothing": lambda *_: time.sleep(1),
    **{f"4 MB: {kind}": reading(kind) for kind in ("Prose", *CONTACTS)},
    "Sending 4 MB of contacts": sending(
        "store", "data", lambda turn: contacts(CONTACTS[0], 4 * MEGABYTE, turn)
    ),
    "Sending 4 MB of objects": sending("store", "data", lambda _: rows(4 * MEGABYTE)),
    "A heavy schema check": sending("numbers", "values", lambda _: [299] * 100_000),
    "A long SQL query": sending(
        "query", "sql", lambda turn: f"SELECT a FROM t WHERE b IN ({'1, ' * 24_000}{turn})"
    ),
    "A long shell command": sending("shell", "command", lambda turn: f"echo {'a ' * 18000}{turn}"),
    "1,000 paths for the policy": sending(
        "files", "paths", lambda turn: [f"{turn}/{n}.txt" for n in range(1000)]
    ),
    "Sending 10,000 tokens back": sending_back,
}


def keep_working(url, header, name, rounds):
    os.nice(10)  # on two cores, this client would itself delay the one that is measured
    with HttpClient(url, HANDSHAKE, header) as client:
        for turn in range(rounds):
            WORK[name](client, turn)


def neighbours(folder, rounds):
    """One caller's small calls over HTTP, while another keeps the gateway busy"""
    config = write_config(folder / "shared", PERMIT_ALL, servers={"echo": ECHO, "heavy": HEAVY})
    config.write_text(config.read_text() + GUARDS)
    config.with_name("files").mkdir()
    header, numbers, samples = gateways.add_auth(config), itertools.count(), {}
    with (
        listening(gateways.serving(config)) as (_, url),
        HttpClient(url, HANDSHAKE, header("small")) as client,
    ):
        echo = echoing(client, "echo__echo")
        for number in itertools.islice(numbers, 100):
            echo(number)
        for name in WORK:
            other = multiprocessing.Process(
                target=keep_working, args=(url, header(name), name, min(rounds, 3))
            )
            other.start()
            seconds = samples[name] = []
            while other.is_alive():
                start = time.perf_counter()
                echo(next(numbers))
                seconds.append(time.perf_counter() - start)
                time.sleep(0.002)
            if other.exitcode:
                raise WrongAnswer(f"{name} failed, so nothing was measured beside it")
    lines = [("Meanwhile", "Small calls", "p50 ms", "p99 ms", "Slowest ms", "Times idle")]
    for name, seconds in samples.items():
        figures = [percentile(seconds, percent) * 1000 for percent in (50, 99, 100)]
        figures.append(max(seconds) / max(samples["Nothing"]))
        lines.append((name, str(len(seconds)), *(f"{figure:.1f}" for figure in figures)))
    return table(lines)


MEASURES = {measure.__name__: measure for measure in (exports, twelve, neighbours)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES, action="append", help="may be repeated")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    print(machine())
    for measure in map(MEASURES.get, options.only or MEASURES):
        with tempfile.TemporaryDirectory() as folder:
            print(f"\n{measure.__doc__}\n\n{measure(Path(folder), options.rounds)}", flush=True)


if __name__ == "__main__":
    main()
