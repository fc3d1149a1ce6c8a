"""Finds the domains of e-mail addresses, unless mailers could read them in two ways."""

import re

# A name has no "@", and a local part none of the "%", "!" and quotes that can route mail onward.
_NAME = r"""(?:"[\w .,'()&-]*"|[\w.'&-][\w .'&-]{0,200}?)"""
_ADDRESS = r"[A-Za-z0-9.#$&'*+/=^_`{}~-]+@([A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*)"
_RECIPIENT = re.compile(rf"(?:{_ADDRESS}|(?:{_NAME} ?)?<{_ADDRESS}>) *(?:[,;] *|\Z)")


def domains_in(text: str) -> set[str] | None:
    """In lower case. `None` unless all of `text` is addresses between commas or semicolons."""
    text, domains, at = text.strip(" "), set(), 0
    while at < len(text):
        if (found := _RECIPIENT.match(text, at)) is None:
            return None
        domains.add((found[1] or found[2]).lower())
        at = found.end()
    return domains
