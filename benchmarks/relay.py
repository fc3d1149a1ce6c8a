"""Mantlet with every default check on, beside a direct call, a bare relay and two peers."""

import argparse
import contextlib
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import gateways, guarded
from harness.clients import HANDSHAKE, STATELESS, HttpClient, StdioClient, WrongAnswer
from harness.gateways import POLICY, echoing, message, reading, write_config
from harness.programs import ECHO, ROOT, SERVERS, listening, memory_mib, peer, version
from harness.timing import interleave, latency_table, machine, percentile, table
from servers.documents import KINDS

WARM_UP = 100
CALLS = 250
"""In a round. Its first call finds cold caches, and with 100 the p99 would be just that call."""
AT_ONCE = 16
MEGABYTE = 1_000_000
RELEASE = "3068734"
FLOOR = "Bare relay, two commits"
FASTMCP = ("FastMCP, default", "FastMCP, connected")


def fastmcp(set_up, revision, port="0"):
    return [peer("fastmcp"), SERVERS / "fastmcp_proxy.py", set_up, revision, port, *ECHO]


def stdio_paths(folder, revision, configs=None):
    """Each path's command, and Mantlet's configs."""
    configs = configs or {
        "Mantlet": write_config(folder / "plain"),
        "Mantlet, 5 Cedar rules": write_config(folder / "policy", POLICY),
    }
    paths = {"Direct": ECHO, "Bare relay": [sys.executable, SERVERS / "bare_relay.py", *ECHO]}
    paths |= {name: gateways.running(config) for name, config in configs.items()}
    return paths | {name: fastmcp(name.split()[-1], revision) for name in FASTMCP}, configs


@contextlib.contextmanager
def over_stdio(paths, configs, revision, calls):
    """A client on each path. Afterwards, each must have made `calls` real and audited calls."""
    with contextlib.ExitStack() as stack:
        clients = {
            name: stack.enter_context(StdioClient(it, revision)) for name, it in paths.items()
        }
        yield clients
        for name, client in clients.items():
            gateways.check_one_server_took_all(name, client, calls)
    for config in configs.values():
        gateways.check_audited(config, calls)


def faster_fastmcp(samples):
    return min(FASTMCP, key=lambda name: percentile(samples[name], 50))


def stdio(folder, revision, rounds):
    """One call at a time over stdio, in ms and as a ratio"""
    paths, configs = stdio_paths(folder, revision)
    floor = write_config(folder / "floor")  # only for `audit`, which finds the state by it
    paths[FLOOR] = [sys.executable, SERVERS / "recording_relay.py", floor.with_name("state"), *ECHO]
    with over_stdio(paths, configs | {FLOOR: floor}, revision, WARM_UP + rounds * CALLS) as clients:
        return one_at_a_time(clients, rounds)


def path(folder, revision, rounds):
    """One call with a guarded path over stdio, in ms and as a ratio"""
    call = guarded.path_call(folder, WARM_UP + rounds * CALLS)
    return with_guard(call, folder, revision, rounds)


def sql(folder, revision, rounds):
    """One call with guarded SQL and a policy over stdio, in ms and as a ratio"""
    return with_guard(guarded.sql_call(folder), folder, revision, rounds)


def with_guard(call, folder, revision, rounds):
    paths, configs = stdio_paths(folder, revision, call.configs)
    with over_stdio(paths, configs, revision, WARM_UP + rounds * CALLS) as clients:
        result = one_at_a_time(clients, rounds, call.text)
        for name in configs:
            guarded.check_guarded(clients[name], call.refused)
    return result


def one_at_a_time(clients, rounds, text=message):
    contenders = {name: echoing(client, text=text) for name, client in clients.items()}
    samples = interleave(contenders, rounds=rounds, calls=CALLS, warm_up=WARM_UP)
    return latency_table(samples, faster_fastmcp(samples), CALLS)


def http(folder, revision, rounds):
    """One call at a time over HTTP, in ms and as a ratio"""
    plain, bearer = write_config(folder / "plain", POLICY), write_config(folder / "auth", POLICY)
    headers = {"Mantlet, JWT": gateways.add_auth(bearer)("sales-user")}
    proxy = [peer("mcp-proxy", "mcp-proxy"), "--log-level", "ERROR", "--port", "{port}", *ECHO]
    paths = {
        "Mantlet, no [auth]": (gateways.serving(plain), revision),
        "Mantlet, JWT": (gateways.serving(bearer), revision),
        "FastMCP, connected": (fastmcp("connected", revision, "{port}"), revision),
        "mcp-proxy": (proxy, HANDSHAKE),  # it has no later revision
    }
    calls, clients = WARM_UP + rounds * CALLS, {}
    with contextlib.ExitStack() as stack:
        for name, (argv, spoken) in paths.items():
            _, url = stack.enter_context(listening(argv))
            if name in headers:
                check_token_needed(url, spoken)
            clients[name] = stack.enter_context(HttpClient(url, spoken, headers.get(name)))
        contenders = {name: echoing(client) for name, client in clients.items()}
        samples = interleave(contenders, rounds=rounds, calls=CALLS, warm_up=WARM_UP)
        for name, client in clients.items():
            gateways.check_one_server_took_all(name, client, calls)
    for config in (plain, bearer):
        gateways.check_audited(config, calls)
    return latency_table(samples, "mcp-proxy", CALLS)


def check_token_needed(url, revision):
    try:
        with HttpClient(url, revision):
            pass
    except WrongAnswer as refusal:
        if "'auth." in str(refusal):
            return
    raise WrongAnswer("the gateway with [auth] did not ask for a token")


def rate(folder, revision, rounds):
    """16 calls at once, over stdio"""
    calls = 400

    def burst(client, turn):
        sent = {}
        for number in range(turn * calls, (turn + 1) * calls + AT_ONCE):
            if number >= turn * calls + AT_ONCE:
                request, result = client.next_answer()
                if result["content"][0]["text"] != sent.pop(request):
                    raise WrongAnswer(f"request {request} got {result}")
            if number < (turn + 1) * calls:
                text = message(number)
                sent[client.start("tools/call", name="echo", arguments={"text": text})] = text

    with over_stdio(*stdio_paths(folder, revision), revision, (1 + rounds) * calls) as clients:
        contenders = {name: partial(burst, client) for name, client in clients.items()}
        samples = interleave(contenders, rounds=rounds, calls=1, warm_up=1)
    rates = {name: rounds * calls / sum(seconds) for name, seconds in samples.items()}
    base = max(rates[name] for name in FASTMCP)
    rows = [(name, f"{it:,.0f}", f"{it / base:.1f}") for name, it in rates.items()]
    return table([("Path", "Calls a second", "Ratio"), *rows])


def start(folder, revision, rounds):
    """From starting the process to the first result, and its memory after 1,000 calls"""
    paths, _ = stdio_paths(folder, revision)
    memory = {}
    with contextlib.ExitStack() as stack:  # stopping them is not timed

        def first_result(argv, number):
            echoing(stack.enter_context(StdioClient(argv, revision)))(number)

        contenders = {name: partial(first_result, argv) for name, argv in paths.items()}
        samples = interleave(contenders, rounds=max(1, rounds // 2), calls=1, warm_up=1)
    for name, argv in paths.items():
        with StdioClient(argv, revision) as client:
            for number in range(1000):
                echoing(client)(number)
            memory[name] = memory_mib(client.pid)
    seconds = {name: percentile(it, 50) for name, it in samples.items()}
    quickest, least = (min(it[name] for name in FASTMCP) for it in (seconds, memory))
    rows = [
        (name, f"{it:.3f}", f"{it / quickest:.2f}", f"{mib:.0f}", f"{mib / least:.2f}")
        for (name, it), mib in zip(seconds.items(), memory.values(), strict=True)
    ]
    return table([("Path", "Seconds", "Ratio", "MiB", "Ratio"), *rows])


def large(folder, revision, rounds):
    """A result of 1 MB, p50 in ms and as a ratio"""

    columns = {}
    calls = len(KINDS) * (2 + 2 * rounds)
    with over_stdio(*stdio_paths(folder, revision), revision, calls) as clients:
        for kind in KINDS:
            contenders = {
                name: reading(client, kind, MEGABYTE, is_scanned=name.startswith("Mantlet"))
                for name, client in clients.items()
            }
            samples = interleave(contenders, rounds=rounds, calls=2, warm_up=2)
            base = percentile(samples[faster_fastmcp(samples)], 50)
            medians = (percentile(it, 50) for it in samples.values())
            columns[kind] = [f"{it * 1000:.1f} ({it / base:.2f})" for it in medians]
    return table([("Path", *columns), *zip(clients, *columns.values(), strict=True)])


def release(folder, revision, rounds):
    """One call at a time with 5 Cedar rules, beside the last release, in ms and as a ratio"""
    source = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=source, check=True)
    versions = {"The release": ["env", f"PYTHONPATH={folder / 'src'}"], "This checkout": []}
    calls, tables = WARM_UP + rounds * CALLS, []
    for transport in ("stdio", "HTTP"):
        with contextlib.ExitStack() as stack:
            contenders, configs = {}, []
            for name, prefix in versions.items():
                configs.append(config := write_config(folder / f"{name}, {transport}", POLICY))
                if transport == "stdio":
                    client = StdioClient([*prefix, *gateways.running(config)], revision)
                else:
                    header = gateways.add_auth(config)("sales-user")
                    _, url = stack.enter_context(listening([*prefix, *gateways.serving(config)]))
                    client = HttpClient(url, revision, header)
                contenders[f"{name}, {transport}"] = echoing(stack.enter_context(client))
            samples = interleave(contenders, rounds=rounds, calls=CALLS, warm_up=WARM_UP)
        for config in configs:
            gateways.check_audited(config, calls)
        tables.append(latency_table(samples, f"The release, {transport}"))
    return "\n\n".join(tables)


MEASURES = {it.__name__: it for it in (stdio, path, sql, http, rate, start, large, release)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=MEASURES, action="append", help="may be repeated")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--revision", choices=[HANDSHAKE, STATELESS], help="default: both")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    print(f"{machine()}; FastMCP {version('fastmcp')}, mcp-proxy {version('mcp-proxy')}")
    for measure in map(MEASURES.get, options.only or MEASURES):
        for revision in [options.revision] if options.revision else [HANDSHAKE, STATELESS]:
            with tempfile.TemporaryDirectory() as folder:
                result = measure(Path(folder), revision, options.rounds)
            print(f"\n{measure.__doc__}; revision {revision}\n\n{result}", flush=True)


if __name__ == "__main__":
    main()
