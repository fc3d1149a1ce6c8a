r"""Bounds what a schema's patterns take to compile. `(\p{L}{100})x` alone takes megabytes."""

from jsonschema_rs import FancyRegexOptions, RegexOptions, validator_for

from mantlet.model import Json

MAX_BYTES = 64 * 1024 * 1024
_FOR_A_CHARACTER = 1024  # parsing comes before the engine's own limit
_SIZES = (16 * 1024, 128 * 1024, 1024 * 1024, 10 * 1024 * 1024)
"""The engine tells only whether a pattern fits a size. The last is the most that it accepts."""


def compiled_bytes(objects: list[Json]) -> int:
    """An estimate from above, which stops once it is past `MAX_BYTES`."""
    patterns = {node["pattern"] for node in objects if type(node.get("pattern")) is str}
    for node in objects:
        if type(table := node.get("patternProperties")) is dict:
            patterns.update(table)
    total = _FOR_A_CHARACTER * sum(map(len, patterns))
    for pattern in patterns:
        if total > MAX_BYTES:
            break
        total += _size(pattern)
    return total


def _size(pattern: str) -> int:
    for size in _SIZES:
        if _fits(pattern, FancyRegexOptions(size_limit=size)):
            return size
    # This compiles to nothing.
    is_well_formed = _fits(f"(?:{pattern}\n){{0}}", RegexOptions(size_limit=_SIZES[0]))
    return _SIZES[-1] if is_well_formed else _SIZES[0]


def _fits(pattern: str, options: FancyRegexOptions | RegexOptions) -> bool:
    try:
        validator_for({"pattern": pattern}, pattern_options=options)
    except ValueError:
        return False
    return True
