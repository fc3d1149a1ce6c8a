"""The URL guard against the web-platform-tests cases, and its time. Nothing is resolved."""

import argparse
import json
from collections import Counter
from ipaddress import ip_address
from pathlib import Path

from ada_url import URL
from harness.timing import interleave, machine, percentile, table

from mantlet import Refused
from mantlet.guards import UrlGuard
from mantlet.guards.url.guard import parse

PARTS = ("href", "protocol", "username", "password", "host", "hostname", "port", "pathname")
PARTS += ("search", "hash")


def agrees(case):
    try:
        url = parse(case["input"], case["base"])
    except Refused:
        return bool(case.get("failure"))
    return not case.get("failure") and all(getattr(url, part) == case[part] for part in PARTS)


def is_ordinary(case):
    """Valid, http(s), without credentials and public: by the case's fields, not by the guard."""
    if case.get("protocol") not in ("http:", "https:") or case["username"] or case["password"]:
        return False
    try:
        return ip_address(case["hostname"].strip("[]")).is_global
    except ValueError:
        return "." in case["hostname"].strip(".")


def accuracy(cases):
    wrong = [case for case in cases if not agrees(case)]
    print(f"Parsing agrees in {len(cases) - len(wrong)} of {len(cases)} cases")
    for case in wrong:
        print(f"  {case['input']!a} against {case['base']!a}: expected {case.get('href')!a}")

    guard, refusals = UrlGuard(), Counter()
    ordinary = [case for case in cases if is_ordinary(case)]
    for case in ordinary:
        try:
            guard.check(case["href"] if case["base"] else case["input"])
        except Refused as refused:
            refusals[refused.rule, case["hostname"]] += 1
    count = refusals.total()
    print(f"Refused {count} of {len(ordinary)} public URLs ({count / len(ordinary):.1%})")
    for (rule, host), times in refusals.items():
        print(f"  {rule}: {host!a} ({times})")


def speed():
    guard = UrlGuard()
    rows = [("Host", "Bare parse µs", "Check µs", "Ratio")]
    for host in ("docs.example.com", "8.8.8.8", "[2606:4700::1111]"):
        start = f"https://{host}/guide/install?lang=en&page="
        contenders = {
            "parse": lambda number, start=start: URL(f"{start}{number}").href,
            "check": lambda number, start=start: guard.check(f"{start}{number}"),
        }
        samples = interleave(contenders, rounds=20, calls=200, warm_up=200)
        bare, check = (percentile(samples[name], 50) * 1e6 for name in contenders)
        rows.append((host, f"{bare:.1f}", f"{check:.1f}", f"{check / bare:.1f}"))
    print(f"\n{table(rows)}\n\nMedians. {machine()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds urltestdata.json")
    path = parser.parse_args().data / "urltestdata.json"
    if not path.is_file():
        parser.error(
            f"{path} is missing. It is url/resources/urltestdata.json in web-platform-tests."
        )
    entries = json.loads(path.read_text(encoding="utf-8"))
    accuracy([entry for entry in entries if isinstance(entry, dict)])
    speed()


if __name__ == "__main__":
    main()
