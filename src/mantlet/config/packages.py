"""The form of an entry in `packages`: a name and versions, and nothing else that pip would take."""

import re

WITHOUT_PACKAGES = ("wasm", "microvm")
NO_PACKAGES = 'cannot be had in the {} sandbox. Use "namespace", "gvisor" or "container".'

_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_VERSION = r" *(?:[=!~<>]=|[<>]) *[0-9][A-Za-z0-9.*+!-]*"
_REQUIREMENT = re.compile(
    rf"(?P<name>{_NAME})(?:\[{_NAME}(?:, *{_NAME})*\])?(?:{_VERSION}(?: *,{_VERSION})*)?"
)
_FILE = re.compile(
    r"\.(?:whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst)(?:\[|$)", re.IGNORECASE
)
_LONGEST = 200


def package_name(requirement: str) -> str:
    """The name in its canonical spelling. Raise `ValueError` for an option, a URL or a path."""
    is_short_text = isinstance(requirement, str) and len(requirement) <= _LONGEST
    found = _REQUIREMENT.fullmatch(requirement) if is_short_text else None
    if not found or _FILE.search(requirement):
        raise ValueError(
            f"{requirement!r} is not a package's name. Write a name with or without versions, as "
            'in "pandas" or "pandas>=2,<4". Options, URLs and paths are not taken.'
        )
    return re.sub(r"[-_.]+", "-", found["name"]).lower()
