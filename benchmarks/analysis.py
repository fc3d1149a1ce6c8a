"""A call in a session beside a Jupyter kernel's, and a first chart beside plain Python's.

The call adds one to a variable and shows it. The chart is a bar chart from a data frame, as a PNG:
plain Python starts, imports and draws, and Mantlet begins a session in a worker that was ready.
Both have the versions of pandas and matplotlib that `scripts/test.py` installs, with bytecode.
"""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from harness.clients import HANDSHAKE, StdioClient, WrongAnswer
from harness.gateways import LIMITS, running
from harness.programs import ROOT, SERVERS, peer, version
from harness.timing import machine, percentile, table

from mantlet.sandbox import Sandbox
from mantlet.sandbox.contract import Unavailable

TIERS = ("namespace", "gvisor", "container")
PACKAGES = ["pandas", "matplotlib"]
CALL = "count += 1\ncount"
CHART = """
import pandas as pd, matplotlib.pyplot as plt
sales = pd.DataFrame({"region": list("NSEW") * 25, "amount": range(100)})
sales.groupby("region").amount.sum().plot.bar(title="Sales")
plt.savefig("chart.png")
"""
HEADING = (
    *("Tier", "Through", "Call p50 ms", "Jupyter p50 ms", "Ratio"),
    *("First chart p50 ms", "Plain Python p50 ms", "Ratio"),
)
ROUND = 50


@contextlib.contextmanager
def library(tier, _folder):
    """Like `gateway`, it yields a function from code and a session to its text and its pictures."""
    with Sandbox(tier, packages=PACKAGES, sessions=32).blocking() as box:

        def run(code, session):
            ran = box.run_python(code, session=session)
            if ran.exit_code or ran.limit:
                raise WrongAnswer(f"{tier} answered with {ran}")
            return ran.value, len(ran.images)

        yield run


@contextlib.contextmanager
def gateway(tier, folder):
    """With its default checks, data protection and audit log."""
    server = f'builtin = "code"\nsandbox = "{tier}"\npackages = {json.dumps(PACKAGES)}'
    config = folder / f"{tier}.toml"
    config.write_text(f'state = "{tier}"\n{LIMITS}\n[servers.code]\n{server}\n')
    with StdioClient(running(config), HANDSHAKE) as client:

        def run(code, session):
            arguments = {"code": code, "session": session}
            result = client.request("tools/call", name="run_python", arguments=arguments)
            images = [part for part in result["content"] if part["type"] == "image"]
            return result["structuredContent"].get("value"), len(images)

        yield run


@contextlib.contextmanager
def jupyter(folder):
    """Yields a function that makes so many calls. Its client times them, in its own process."""
    command = [peer("ipykernel"), str(SERVERS / "jupyter_calls.py"), CALL]
    env = {**os.environ, "IPYTHONDIR": str(folder), "JUPYTER_RUNTIME_DIR": str(folder)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=env, text=True) as client:

        def calls(number):
            print(number, file=client.stdin, flush=True)
            return json.loads(client.stdout.readline())

        calls(ROUND)
        yield calls


def plain_chart(folder):
    """In a compiled environment, whose list of fonts is kept from one run to the next."""
    env = {**os.environ, "MPLCONFIGDIR": str(folder), "MPLBACKEND": "agg"}
    start = time.perf_counter()
    subprocess.run([peer("pandas"), "-I", "-c", CHART], cwd=folder, env=env, check=True)
    return time.perf_counter() - start


def timed(run, code, session, expected):
    start = time.perf_counter()
    answer = run(code, session)
    seconds = time.perf_counter() - start
    if answer != expected:
        raise WrongAnswer(f"expected {expected}, got {answer}")
    return seconds


def until_quiet(seconds):
    """Used workers are replaced in the background, which would slow the peers down too."""

    def busy():
        user, nice, system = Path("/proc/stat").read_text().split()[1:4]
        return (int(user) + int(nice) + int(system)) / os.sysconf("SC_CLK_TCK")

    for _ in range(seconds):
        before = busy()
        time.sleep(1)
        if busy() - before < 0.2:
            return


def measure(run, kernel, folder, args):
    run("count = 0", "calls")
    until_quiet(args.rest)
    calls, theirs = [], []
    for first in range(1, args.rounds * ROUND, ROUND):
        calls += [timed(run, CALL, "calls", (str(n), 0)) for n in range(first, first + ROUND)]
        theirs += kernel(ROUND)
    charts, plain = [], []
    for number in range(args.charts):
        plain.append(plain_chart(folder))
        charts.append(timed(run, f"{CHART}None", f"chart-{number}", (None, 1)))
        until_quiet(args.rest)
    return (*compared(calls, theirs, 2), *compared(charts, plain, 0))


def compared(ours, theirs, digits):
    own, base = percentile(ours, 50), percentile(theirs, 50)
    return f"{own * 1000:.{digits}f}", f"{base * 1000:.{digits}f}", f"{own / base:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tier", action="append", choices=TIERS, help="default: all three")
    parser.add_argument("--rounds", type=int, default=10, help=f"of {ROUND} calls each")
    parser.add_argument("--charts", type=int, default=5, choices=range(1, 8))
    parser.add_argument("--rest", type=int, default=60, help="the longest wait for quiet")
    args = parser.parse_args()
    os.environ["MANTLET_CACHE"] = str(ROOT / ".tools" / "analysis")
    print(f"{machine()}, ipykernel {version('ipykernel')}", end="\n\n")
    rows = [HEADING]
    with tempfile.TemporaryDirectory() as name, jupyter(folder := Path(name)) as kernel:
        plain_chart(folder)
        for tier in args.tier or TIERS:
            try:
                for way in (library, gateway):
                    with way(tier, folder) as run:
                        rows.append((tier, way.__name__, *measure(run, kernel, folder, args)))
            except Unavailable as error:
                print(f"{tier} is left out: {error}", end="\n\n")
    print(table(rows))
    print("\nThe goals are a call's ratio of at most 2, and a chart's below 1.")


if __name__ == "__main__":
    main()
