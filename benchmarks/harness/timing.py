"""Timing several contenders in one run, so that the machine's moods fall on all of them alike."""

import math
import os
import platform
import random
import time


def interleave(contenders, *, rounds, calls, warm_up):
    """Seconds for each call, by name. A contender is a function of a number that never repeats.

    In every round each contender makes `calls` calls, in an order shuffled from a fixed seed.
    """
    for contender in contenders.values():
        for number in range(warm_up):
            contender(number)
    samples = {name: [] for name in contenders}
    order = random.Random(0)
    for first in range(warm_up, warm_up + rounds * calls, calls):
        for name in order.sample(list(contenders), len(contenders)):
            contender, seconds = contenders[name], samples[name]
            for number in range(first, first + calls):
                start = time.perf_counter()
                contender(number)
                seconds.append(time.perf_counter() - start)
    return samples


def percentile(values, percent):
    """By nearest rank: always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def latency_table(samples, baseline, calls=None):
    """Markdown, with each time also as a ratio to that of the contender `baseline`.

    Given the `calls` of a round, it also shows the median of each round's first, after its pause.
    """
    times = {name: [percentile(it, 50), percentile(it, 99)] for name, it in samples.items()}
    for name, seconds in samples.items() if calls else ():
        times[name].append(percentile(seconds[::calls], 50))
    rows = [("Path", "p50", "p99", "After a pause")[: 4 if calls else 3]]
    for name, own in times.items():
        pairs = zip(own, times[baseline], strict=True)
        rows.append((name, *(f"{it * 1000:.3f} ({it / base:.2f})" for it, base in pairs)))
    return table(rows)


def table(rows):
    """Markdown that also lines up in a terminal. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *body = rows
    lines = [heading, ["-" * width for width in widths], *body]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def machine():
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}"
    )
