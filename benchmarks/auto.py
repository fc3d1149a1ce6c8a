"""What `profile = "auto"` misses and guesses wrongly on real tool definitions, and its speed."""

import argparse
import json
import time
import tomllib
from fnmatch import fnmatchcase
from pathlib import Path

from harness.timing import machine

from mantlet.config import profiles
from mantlet.config.flow import LABELS
from mantlet.config.inference import infer
from mantlet.config.inference.arguments import text_arguments

GUARDS = ("path", "url", "command", "statement")
EXPECTED = tomllib.loads(Path(__file__).with_name("auto_labels.toml").read_text("utf-8"))


def guessed(tool):
    """Pairs of what the tool gets and the name that gets it."""
    name, settings = tool["name"], infer(tool)
    found = {(label, name) for label in settings.labels}
    found |= {(one.__struct_config__.tag, f"{name}:{key}") for key, one in settings.args.items()}
    return found | ({("destructive", name)} if settings.destructive else set())


def expected(tool):
    name, table = tool["name"], EXPECTED.get(tool["server"], {})
    arguments = {
        *tool["inputSchema"].get("properties", ()),
        *(a.name for a in text_arguments(tool)),
    }
    found = {
        (kind, subject)
        for kind in (*GUARDS, *LABELS, "destructive")
        for subject in ([f"{name}:{key}" for key in arguments] if kind in GUARDS else [name])
        if any(fnmatchcase(subject, pattern) for pattern in table.get(kind, "").split())
    }
    known = profiles.named(table.get("profile", profiles.NONE)).tools.get(name)
    return found | {(label, name) for label in (known and known.labels) or ()}


def main(data, is_verbose):
    tools = [json.loads(line) for line in (data / "tools.jsonl").read_text("utf-8").splitlines()]
    start = time.thread_time()
    got = {(kind, tool["server"], name) for tool in tools for kind, name in guessed(tool)}
    spent = time.thread_time() - start
    wanted = {(kind, tool["server"], name) for tool in tools for kind, name in expected(tool)}
    print(f"{len(tools)} tools, {spent / len(tools) * 1e3:.2f} ms each. Model-labelled:")
    print(f"{'':12}{'needed':>8}{'missed':>8}{'wrong':>8}")
    for kind in (*GUARDS, "destructive", *LABELS):
        needed, missed, wrong = (
            sorted(f"{server}/{name}" for one, server, name in group if one == kind)
            for group in (wanted, wanted - got, got - wanted)
        )
        print(f"{kind:12}{len(needed):8}{len(missed):8}{len(wrong):8}")
        if is_verbose:
            print("  missed:", *missed, "\n  wrong:", *wrong)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds tools.jsonl")
    parser.add_argument("--verbose", action="store_true", help="name each miss and wrong guess")
    options = parser.parse_args()
    print(machine())
    main(options.data, options.verbose)
