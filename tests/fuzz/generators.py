"""What the fuzz tests share. Every input comes from a seed, so a failure can be repeated."""

import itertools
import json
import random
import re

from tests.soak.evidence import FULL_SIZE

_LONGER = 40
_ODD_VALUES = [None, True, False, 0, -1, 2**64, 10**400, 1.5, 1e308, "", " ", "a", "é\n", "\0", "*"]
_ODD_VALUES += ["\ud800", "a" * 5000, [], [[]], [None], ["a", "a"], [""], {}, {"a": {}}, {"": 1}]


def seeds(count):
    """One source of chance for each input. At full size, there are many times as many."""
    count *= _LONGER if FULL_SIZE else 1
    yield from map(random.Random, range(count))
    print(f" {count} inputs", end=" ")


class Grammar:
    """Rules such as `{"sum": "1 ¦ <sum> + <sum>"}`. The first choice of each ends the recursion."""

    def __init__(self, rules):
        self._rules = {f"<{k}>": [it.split() for it in v.split("¦")] for k, v in rules.items()}

    def words(self, rng, symbol, depth):
        if (choices := self._rules.get(symbol)) is None:
            return [symbol]
        is_flat = not any(word in self._rules for choice in choices for word in choice)
        choice = rng.choice(choices) if is_flat or rng.random() < depth / 4 else choices[0]
        return [word for part in choice for word in self.words(rng, part, depth - 1)]


def some(rng, pieces, most):
    return pieces[0][:0].join(rng.choices(pieces, k=rng.randint(0, most)))


def mutated(rng, data, pieces):
    """Text, bytes or a list, with up to three stretches dropped, copied or replaced."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        at, other = (rng.randint(0, len(data)) for _ in range(2))
        copied = data[other : other + rng.randint(1, 12)]
        new = rng.choice([data[:0], copied, *rng.choices(pieces, k=3)])
        data = data[:at] + new + data[at + rng.choice([0, 0, 1, 1, 4]) :]
    return data


def altered(rng, value, others=()):
    """A copy of JSON data in which one value, at any depth, is dropped or is something else."""
    if not (value and isinstance(value, dict | list)) or rng.random() < 0.04:
        return rng.choice(others if others and rng.random() < 0.7 else _ODD_VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.08:
        del value[key]
    else:
        value[key] = altered(rng, value[key], others)
    return value


def cut(rng, data):
    """`data` in pieces. Some end in the middle of a line's ending, and some are empty."""
    places = [rng.randint(0, len(data)) for _ in range(rng.choice([1, 3, 20]))]
    places += [it.end() for it in re.finditer(b"\r", data[:2000]) if rng.random() < 0.3]
    return [data[start:end] for start, end in itertools.pairwise([0, *sorted(places), None])]


def toml_string(rng, text, *, is_key=False):
    basic = json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
    forms = [basic]
    if is_key and re.fullmatch(r"[A-Za-z0-9_-]+", text):
        forms += [text] * 3
    if text.isprintable() and "'" not in text:
        forms.append(f"'{text}'")
    if not is_key:
        forms += [f'""{basic}""', f'"""\\\n  {basic[1:]}""' if text == text.lstrip() else basic]
        if text.replace("\n", "").isprintable() and "'''" not in text:
            forms.append(f"'''\n{text}'''")
    return rng.choice(forms)


def toml_text(rng, table, path=()):
    """`table` with headers, dotted keys, inline tables and comments, as chance has it."""

    def dotted(keys):
        return rng.choice([".", ".", " . "]).join(toml_string(rng, it, is_key=True) for it in keys)

    def end():
        return rng.choice(["\n", "\n", "\n\n", " # ¶ \"]'\n", "\n\t# ¶ [a]\n  "])

    def inline(value):
        if isinstance(value, dict):
            return "{" + ", ".join(pairs(value, ())) + rng.choice(["}", " }"])
        if isinstance(value, list):
            items = "".join(inline(it) + rng.choice([",", ", ", "," + end()]) for it in value)
            start = rng.choice(["", items and end()])
            return f"[{start}{items.removesuffix(rng.choice([',', ', ']))}]"
        if isinstance(value, str):
            return toml_string(rng, value)
        return str(value).lower() if isinstance(value, bool) else str(value)

    def pairs(members, keys):
        for key, value in members.items():
            if isinstance(value, dict) and value and rng.random() < 0.4:
                yield from pairs(value, (*keys, key))
            else:
                yield dotted((*keys, key)) + rng.choice(["=", " = ", "\t= "]) + inline(value)

    headed = [key for key, it in table.items() if isinstance(it, dict) and rng.random() < 0.7]
    own = {key: it for key, it in table.items() if key not in headed}
    text = f"[{dotted(path)}]{end()}" if path and (own or not headed or rng.random() < 0.3) else ""
    text += "".join(pair + end() for pair in pairs(own, ()))
    return text + "".join(toml_text(rng, table[key], (*path, key)) for key in headed)
