"""Detection: precision and recall, false alarms, linearity, and speed beside Presidio."""

import argparse
import json
import random
import subprocess
import sysconfig
import time
import uuid
from functools import partial
from pathlib import Path

from mantlet.dlp import find

ROOT = Path(__file__).parent.parent
LABELS = {
    "email": "EMAIL_ADDRESS",
    "phone": "PHONE_NUMBER",
    "card": "CREDIT_CARD",
    "iban": "IBAN_CODE",
    "ssn": "US_SSN",
    "ip": "IP_ADDRESS",
}
KINDS = frozenset({*LABELS, "secret"})
AWKWARD = ["a", "1", "1 ", "1111 ", "a@", "a.", "\\", "\\n", "phone:", '"token":"', "a@b.cc ", "+1"]
# The suffix list that Presidio would download is replaced by the one that tldextract ships.
PRESIDIO = """
import json, sys, time, tldextract
tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
from presidio_analyzer import AnalyzerEngine
texts, entities = json.load(sys.stdin)
engine = AnalyzerEngine()
engine.analyze("Write to a@example.com", "en", entities)
start = time.process_time()
for text in texts:
    engine.analyze(text, "en", entities)
print(time.process_time() - start)
"""


def seconds(work, repeats=3):
    """Processor time, the least of several runs."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def overlaps(one, others):
    return any(one[0] < end and start < one[1] for start, end in others)


def accuracy(rows):
    spans = [find(row["text"], KINDS) for row in rows]
    for kind, label in LABELS.items():
        right, recalled = [], []
        for row, found in zip(rows, spans, strict=True):
            ours = [(it.start, it.end) for it in found if it.kind == kind]
            truth = [(start, end) for name, start, end in row["spans"] if name == label]
            right += [overlaps(it, truth) for it in ours]
            recalled += [overlaps(it, ours) for it in truth]
        precision, recall = sum(right) / max(1, len(right)), sum(recalled) / len(recalled)
        print(f"{kind:6} precision {precision:.3f}  recall {recall:.3f}  of {len(recalled)}")


def ordinary():
    chance = random.Random(0)
    bits, below = chance.getrandbits, chance.randrange

    def log_line():
        when = 1_700_000_000 + below(10**8)
        return (
            f"{time.strftime('%Y-%m-%d %H:%M:%S', time.gmtime(when))},{below(1000):03} INFO "
            f"{uuid.UUID(int=bits(128))} {bits(160):040x} {when}{below(1000):03} "
            f"{when}{below(10**9):09} took {chance.random()} size={bits(40)} v1.{below(30)}.2\n"
        )

    def read(paths):
        return [it.read_text(errors="replace") for it in sorted(paths)]

    locks = [
        *ROOT.glob("*.lock"),
        *ROOT.glob("[!.]*/**/*lock*.json"),
        *ROOT.glob("[!.]*/**/*.lock"),
    ]
    return {
        "standard library": read(Path(sysconfig.get_path("stdlib")).glob("*.py")),
        "lock files": read(locks),
        "generated logs": ["".join(log_line() for _ in range(10_000))],
    }


def scan(texts, kinds=None):
    return [(it.kind, text[it.start : it.end]) for text in texts for it in find(text, kinds)]


def false_alarms(show):
    """Every finding counts, even an author's real address."""
    for name, texts in ordinary().items():
        if size := sum(len(text.encode()) for text in texts) / 1e6:
            found = scan(texts)
            others = sum(kind != "email" for kind, _ in found)
            print(
                f"{name}: {size:.1f} MB at {size / seconds(partial(scan, texts)):.0f} MB/s, "
                f"{len(found) / size:.1f} findings per MB ({others / size:.1f} without e-mail)"
            )
            if show:
                print(found)


def linearity():
    for unit in AWKWARD:
        short, long = (
            seconds(partial(find, unit * (n // len(unit)), KINDS)) for n in (10**4, 10**5)
        )
        print(f"{unit!r:14} 100 kB in {long * 1e3:.1f} ms, {long / short:.0f} times 10 kB")


def speed(texts, python):
    for name, pieces in ("row by row", texts), ("as one text", ["\n".join(texts)]):
        ours = seconds(partial(scan, pieces, KINDS), 10)
        print(f"{name}: {sum(len(it.encode()) for it in pieces) / ours / 1e6:.1f} MB/s")
        if python.exists():
            job = json.dumps([pieces, list(LABELS.values())]).encode()
            theirs = float(subprocess.check_output([python, "-c", PRESIDIO], input=job))
            print(f"  {theirs / ours:.0f} times as fast as Presidio ({theirs:.1f} s)")
        else:
            print(f"  not compared: there is no {python}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds pii.jsonl")
    parser.add_argument("--presidio", type=Path, default=ROOT / ".tools/python/presidio/bin/python")
    parser.add_argument("--show", action="store_true", help="list the findings in ordinary text")
    options = parser.parse_args()
    rows = [json.loads(line) for line in (options.data / "pii.jsonl").read_bytes().splitlines()]
    accuracy(rows)
    false_alarms(options.show)
    linearity()
    speed([row["text"] for row in rows], options.presidio)


if __name__ == "__main__":
    main()
