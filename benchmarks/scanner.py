"""The scanner's false alarms on real definitions and files, its recall, and its speed."""

import argparse
import json
import runpy
import sysconfig
import time
from pathlib import Path

from harness.timing import machine

from mantlet.protocol.strict import dumps
from mantlet.scan import planted, scan_definition

EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "tests/scan/examples.py"))


def result(text):
    message = {"content": [{"type": "text", "text": text}]}
    return message, dumps(message)


def timed(work):
    start = time.thread_time()
    return work(), time.thread_time() - start


def definitions(data):
    tools = [json.loads(it) for it in (data / "tools.jsonl").read_text("utf-8").splitlines()]
    _, first = timed(lambda: scan_definition(tools[0]))
    print(f"First definition, with compiling: {first * 1e3:.0f} ms")
    flagged, spent = set(), 0
    for at, tool in enumerate(tools):
        foreign = [it for it in tools if it["server"] != tool["server"]]
        others = {it[key] for it in foreign for key in ("server", "name")}
        found, seconds = timed(lambda tool=tool, it=others: scan_definition(tool, others=it))
        spent += seconds
        for finding in found:
            flagged.add(at)
            print(f"  {tool['name']}: {finding.rule}: {finding.detail}")
    each = spent / len(tools) * 1e3
    print(f"Real definitions flagged: {len(flagged)} of {len(tools)}, {each:.2f} ms each")
    texts = [text for group in EXAMPLES["POISONED"].values() for text in group]
    caught = sum(bool(scan_definition({"description": it})) for it in texts)
    print(f"Model-labelled poisoned definitions, known to the rules: {caught} of {len(texts)}")


def results(most):
    small = result("The file was written.")
    _, first = timed(lambda: planted(*small))
    _, spent = timed(lambda: [planted(*small) for _ in range(10_000)])
    print(f"First result, with compiling: {first * 1e3:.0f} ms; a small one: {spent * 100:.1f} µs")
    packages = Path(sysconfig.get_path("purelib")).rglob("*")
    paths = sorted(it for it in packages if it.suffix in (".py", ".md") or it.name == "METADATA")
    paths = paths[:: len(paths) // most + 1]
    flagged = size = spent = peer = 0
    for path in paths:
        message, data = result(path.read_text("utf-8", "replace"))
        found, seconds = timed(lambda message=message, data=data: planted(message, data))
        peer += timed(lambda data=data: json.loads(data))[1]
        size, spent, flagged = size + len(data), spent + seconds, flagged + bool(found)
        if found:
            print(f"  {path.parent.name}/{path.name}: {found.detail}")
    print(f"Installed source files and READMEs flagged: {flagged} of {len(paths)}")
    print(f"{size / 1e6:.0f} MB at {size / spent / 1e6:.0f} MB/s, {spent / peer:.1f}x json.loads")
    texts = EXAMPLES["PLANTED"]
    caught = sum(bool(planted(*result(it))) for it in texts)
    print(f"Model-labelled planted results, known to the rules: {caught} of {len(texts)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tools.jsonl")
    parser.add_argument("--files", type=int, default=20_000, help="the most files to scan")
    arguments = parser.parse_args()
    print(machine())
    definitions(arguments.data)
    results(arguments.files)
