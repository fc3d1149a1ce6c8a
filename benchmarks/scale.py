"""How time and memory grow with ten times the load, and what a large call does to small ones."""

import argparse
import contextlib
import itertools
import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import gateways
from harness.clients import HANDSHAKE, HttpClient, StdioClient, WrongAnswer
from harness.gateways import POLICY, echoing, reading, write_config
from harness.programs import ECHO, listening, memory_mib
from harness.timing import interleave, machine, percentile, table
from servers.documents import KINDS

MEGABYTE = 1_000_000
CALLS_EACH = 10
_folders = itertools.count()


def new_config(folder, **options):
    return write_config(folder / str(next(_folders)), **options)


def growth(name, small, large, rounds):
    """A row for two loads. Each is a function to time, its gateway's pid and its MiB at rest."""
    loads = {"small": small, "large": large}
    samples = interleave({k: it[0] for k, it in loads.items()}, rounds=rounds, calls=1, warm_up=1)
    ms = [percentile(it, 50) * 1000 for it in samples.values()]
    mib = [memory_mib(pid, peak=True) - idle for _, pid, idle in loads.values()]
    return name, *(f"{it:.2f}" for it in ms), f"{ms[1] / ms[0]:.1f}", *(f"{it:.0f}" for it in mib)


def sizes(folder, rounds):
    for kind in KINDS:
        with contextlib.ExitStack() as stack:
            loads = []
            for size in (MEGABYTE, 10 * MEGABYTE):
                argv = gateways.running(new_config(folder))
                client = stack.enter_context(StdioClient(argv, HANDSHAKE))
                loads.append((reading(client, kind, size), client.pid, memory_mib(client.pid)))
            yield growth(f"1 to 10 MB: {kind}", *loads, rounds)


def tools(folder, rounds):
    with StdioClient(gateways.running(new_config(folder)), HANDSHAKE) as bare:
        idle = memory_mib(bare.pid)
    with contextlib.ExitStack() as stack:

        def start(count):
            config = new_config(folder, servers={"echo": [*ECHO, str(count)]})
            return stack.enter_context(StdioClient(gateways.running(config), HANDSHAKE))

        clients = {count: start(count) for count in (100, 1000)}
        for name, work in {
            "first start, which scans and pins them": lambda count: lambda _: start(count),
            "a list": lambda count: lambda _: clients[count].request("tools/list"),
            "a call": lambda count: echoing(clients[count], "echo_7"),
        }.items():
            loads = [(work(count), it.pid, idle) for count, it in clients.items()]
            row = growth(f"100 to 1,000 tools: {name}", *loads, rounds)
            yield (*row[:4], "", "") if "start" in name else row  # those are other processes


def callers(folder, rounds):
    with contextlib.ExitStack() as stack:

        def load(count):
            config = new_config(folder, policy=POLICY)
            header = gateways.add_auth(config)
            process, url = stack.enter_context(listening(gateways.serving(config)))
            with HttpClient(url, HANDSHAKE, header("first")):
                idle = memory_mib(process.pid)
            clients = [HttpClient(url, HANDSHAKE, header(f"caller-{n}")) for n in range(count)]
            echoes = [echoing(stack.enter_context(it)) for it in clients]
            pool = stack.enter_context(ThreadPoolExecutor(count))

            def all_at_once(turn):
                numbers = range(turn * CALLS_EACH, (turn + 1) * CALLS_EACH)
                list(pool.map(lambda echo: list(map(echo, numbers)), echoes))

            return all_at_once, process.pid, idle

        yield growth(f"10 to 100 callers: {CALLS_EACH} calls each", load(10), load(100), rounds)


def keep_reading(url, kind, seconds, done):
    with HttpClient(url, HANDSHAKE) as client:
        read = reading(client, kind, 10 * MEGABYTE, tool="large__document")
        for turn in itertools.count():
            start = time.perf_counter()
            read(turn)
            seconds.append(time.perf_counter() - start)
            if done.is_set():
                return


def beside_a_large_call(folder, rounds):
    config = new_config(folder, servers={"echo": ECHO, "large": ECHO})
    rows = [("Meanwhile", "Its p50 ms", "Small calls", "p50 ms", "p99 ms", "Slowest ms")]
    numbers = itertools.count()
    with (
        listening(gateways.serving(config)) as (_, url),
        HttpClient(url, HANDSHAKE) as client,
        multiprocessing.Manager() as shared,
    ):
        echo = echoing(client, "echo__echo")
        for kind in (None, *KINDS):
            large, small, done = shared.list(), [], shared.Event()
            other = multiprocessing.Process(target=keep_reading, args=(url, kind, large, done))
            if kind:
                other.start()
            while other.is_alive() and not large:  # the server is making its text
                time.sleep(0.01)
            while len(small) < 100 * rounds or (other.is_alive() and len(large) <= rounds):
                for number in itertools.islice(numbers, 20):
                    start = time.perf_counter()
                    echo(number)
                    small.append(time.perf_counter() - start)
            done.set()
            if kind:
                other.join()
                if other.exitcode:
                    raise WrongAnswer(f"reading {kind} failed, so nothing was measured beside it")
            its = f"{percentile(large[1:], 50) * 1000:.0f}" if kind else ""
            ms = (f"{percentile(small, it) * 1000:.1f}" for it in (50, 99, 100))
            rows.append((f"10 MB: {kind}" if kind else "Nothing", its, str(len(small)), *ms))
    return table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("--rounds must be at least 1")
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for each in (sizes, tools, callers) for row in each(Path(folder), rounds)]
        heading = "Load", "Small, ms", "Large, ms", "Times", "Small, MiB", "Large, MiB"
        print(f"\n{table([heading, *rows])}\n", flush=True)
        print(beside_a_large_call(Path(folder), rounds))


if __name__ == "__main__":
    main()
