"""An argument that is JavaScript for a browser's page.

To send data, a script must call, construct or assign something. So one that is made only of the
pieces below just looks at the page. Nothing is parsed: whatever else it holds makes it outward.
"""

import re
from functools import cache
from typing import Any

from mantlet.guards.contract import Check, GuardSettings, ServerScope
from mantlet.model import Json

MAX_LENGTH = 4000
_NAMES = """
    true false null undefined typeof return document window location href pathname search hash title
    body documentElement activeElement readyState localStorage sessionStorage length
    querySelector querySelectorAll getElementById getElementsByClassName getElementsByTagName
    closest matches children parentElement firstElementChild nextElementSibling childElementCount
    textContent innerText innerHTML outerHTML tagName id className classList contains dataset name
    type value checked disabled hidden src alt placeholder getAttribute hasAttribute
    getComputedStyle getPropertyValue style color backgroundColor display visibility opacity
    position overflow zIndex fontSize fontFamily fontWeight lineHeight margin padding border gap
    getBoundingClientRect top right bottom left width height innerWidth innerHeight scrollX scrollY
    scrollTop scrollLeft scrollWidth scrollHeight clientWidth clientHeight offsetWidth offsetHeight
    devicePixelRatio Array from map filter find some every join slice includes startsWith trim
    toLowerCase Math round el element node item row cell link img rect styles text
"""
"""None of these sends, changes the page, or gives a way to a name that is not here, as
`JSON.stringify` would: it hands every property to its second argument."""
_NAME = r"[A-Za-z_$][\w$]*"
_PIECES = (
    r"""'[ -&(-\[\]-~]*'|"[ !#-\[\]-~]*\"""",  # text, with no escape in it
    # Only plain names are bound. A pattern, as in `({fetch: f}) =>`, would read any property.
    rf"(?:{_NAME}|\((?:{_NAME}(?:, ?{_NAME})*)?\)) ?=>|(?:const|let) {_NAME} ?=(?![=>])",
    r"\)(?!\s*\{)",  # so that no method has parameters
    rf"[{{,]\s*{_NAME}:",  # an object's key
    rf"(?P<name>{_NAME})",
    r"\[\d+\]|\[\.\.\.|\d+|[=!]==?|(?<![<>])[<>]=|\+(?!\+)|-(?!-)|[\s.,;:?!&|*<>({}\]]",
)


class ScriptArgument(GuardSettings, frozen=True, kw_only=True, tag="script"):
    """The script guard refuses nothing. It labels a call outward unless its JavaScript only looks
    at the page."""

    def checker(self, scope: ServerScope) -> Check:
        return lambda script, beside: (script, [])

    def labels(self, scope: ServerScope, value: Any, beside: Json) -> frozenset[str]:
        return frozenset(() if type(value) is str and only_looks(value) else ("outward",))


def only_looks(script: str) -> bool:
    """Whether all of the script is known pieces."""
    if len(script) > MAX_LENGTH:
        return False
    pieces, names = _vocabulary()
    at = 0
    while piece := pieces.match(script, at):
        if piece["name"] and piece["name"] not in names:
            return False
        at = piece.end()
    return at == len(script)


@cache
def _vocabulary() -> tuple[re.Pattern[str], frozenset[str]]:
    return re.compile("|".join(_PIECES), re.ASCII), frozenset([*_NAMES.split(), *"abceinrsxy"])
