"""Large texts of the kinds that tools return. The same arguments give the same text."""

import functools
import json
import random

SENTENCE = (
    "order invoice shipment account the a of to and was is for with from request handler cache "
    "retry queue finished started failed user value table index report summary total open closed"
)
WORDS = SENTENCE.split()
STRUCTURED = "Objects with e-mail"
KINDS = ("Log", "Prose", "JSON text", "JSON text with e-mail", STRUCTURED)
EVERY = 50
"""One row in this many holds an address."""
CONTACTS = ("Contacts as CSV", "Contacts as JSON text", "Contacts as objects")
CONTACTS_IN_A_MEGABYTE = 19_000
_FIRST = ("Ann", "Bo", "Carla", "Dev", "Eve", "Finn", "Gus", "Hana", "Ivo", "Zoë")
_LAST = ("Lee", "Okoro", "Diaz", "Novak", "Shah", "Berg", "Kim", "Rossi")


@functools.cache
def document(kind, size):
    chance = random.Random(0)
    lines, length = [], 0
    while length < size:
        words = " ".join(chance.choices(WORDS, k=chance.randint(4, 12)))
        if kind == "Prose":
            lines.append(f"It’s the café’s {words}, {' '.join(chance.choices(WORDS, k=30))}.")
        elif kind == "Log":
            lines.append(_log(chance, words))
        else:
            lines.append(_row(chance, words, kind, len(lines)))
        length += len(lines[-1]) + 1
    return "\n".join(lines) if kind in ("Log", "Prose") else f"[{','.join(lines)}]"


@functools.cache
def rows(size):
    return {"rows": json.loads(document(STRUCTURED, size))}


def contacts(kind, size, turn):
    """As many as fill `size` in CSV, so that JSON is larger. No value comes in two turns."""
    chance, count = random.Random(turn), size * CONTACTS_IN_A_MEGABYTE // 1_000_000
    people = []
    for n in range(turn * count, (turn + 1) * count):
        first, last = chance.choice(_FIRST), chance.choice(_LAST)
        email = f"{first[0]}{last}{n}@example.com".lower()
        phone = f"+1 {201 + n // 8_000_000} {200 + n // 10_000 % 800} {n % 10_000:04}"
        people.append({"name": f"{first} {last}", "email": email, "phone": phone})
    if kind == "Contacts as CSV":
        return "\n".join(["name,email,phone", *(",".join(one.values()) for one in people)])
    return json.dumps(people) if kind == "Contacts as JSON text" else {"contacts": people}


def _log(chance, words):
    time = f"2026-03-{chance.randint(10, 28)}T{chance.randint(10, 23)}:{chance.randint(10, 59)}:07Z"
    request = f'"GET /api/{chance.choice(WORDS)}/{chance.randrange(10**5)}"'
    return f"{time} INFO [{chance.getrandbits(32):08x}] {request} {words} ({chance.random():.3f} s)"


def _row(chance, words, kind, number):
    row = {"id": number, "status": chance.choice(WORDS), "total": chance.randrange(10**5) / 100}
    if "e-mail" in kind and number % EVERY == 0:
        row["contact"] = f"customer{number}@example.com"
    return json.dumps({**row, "created": f"2026-03-{chance.randint(10, 28)}", "note": words})
