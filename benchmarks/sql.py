"""The SQL guard: how many ordinary reads it refuses, and its time beside the bare parse."""

import argparse
import collections
import json
import statistics
from pathlib import Path

import pgparse
import sqlglot
from harness.timing import interleave, machine, table

from mantlet import Refused
from mantlet.guards import SqlGuard

PARSERS = {
    "postgres": pgparse.parse,
    "sqlite": lambda text: sqlglot.parse(text, read="sqlite"),
    "mysql": lambda text: sqlglot.parse(text, read="mysql"),
}
# Names that the data does not use, so that every list is consulted and none refuses.
LISTS = {"allow_tables": ["*"], "deny_tables": ["audit_*"], "deny_columns": ["staff.ssn"]}


def sort_out(guard, queries):
    """The queries that pass, and how often each rule refused one."""
    passed, refusals = [], collections.Counter()
    for query in queries:
        try:
            guard.check(query)
            passed.append(query)
        except Refused as refused:
            refusals[refused.rule] += 1
    return passed, refusals


def medians(functions, queries, rounds):
    """For each function, every query's median time. No guard keeps results between calls."""
    count = len(queries)
    contenders = {
        name: lambda number, function=function: function(queries[number % count])
        for name, function in functions.items()
    }
    samples = interleave(contenders, rounds=rounds, calls=count, warm_up=count)
    return {
        name: [statistics.median(seconds[index::count]) for index in range(count)]
        for name, seconds in samples.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sql.jsonl")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    source = options.data / "sql.jsonl"
    if not source.is_file():
        parser.error(f"{source} does not exist. Name the folder that holds sql.jsonl.")
    queries = [json.loads(line)["sql"] for line in source.read_text().splitlines()]

    rows = [("Dialect", "Refused", "Parse µs", "Check µs", "Ratio", "With lists", "Worst ratio")]
    for dialect, parse in PARSERS.items():
        guard = SqlGuard(dialect)
        passed, refusals = sort_out(guard, queries)
        functions = {"parse": parse, "check": guard.check}
        functions["lists"] = SqlGuard(dialect, **LISTS).check
        times = medians(functions, passed, options.rounds)
        check, lists = (
            [ours / bare for ours, bare in zip(times[name], times["parse"], strict=True)]
            for name in ("check", "lists")
        )
        refused = refusals.total()
        rules = "".join(f", {count} {rule}" for rule, count in refusals.most_common())
        rows.append(
            (
                dialect,
                f"{refused}/{len(queries)} ({refused / len(queries):.1%}){rules}",
                *(f"{statistics.median(times[name]) * 1e6:.0f}" for name in ("parse", "check")),
                *(f"{statistics.median(ratios):.2f}" for ratios in (check, lists)),
                f"{max(check):.2f}",
            )
        )
    print(machine())
    print("The queries are reads written for SQLite. Times and ratios are medians over them.")
    print(table(rows))


if __name__ == "__main__":
    main()
