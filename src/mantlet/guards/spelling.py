"""Refuses parameters that a server could read differently from us."""

from collections.abc import Collection

from mantlet.model import Json, Refused

_DECISIVE = frozenset({"name", "uri", "arguments", "ref", "taskId", "requestState", "_meta"})


def check_shape(params: Json) -> None:
    """The keys that decide what a request does must be spelt exactly."""
    if not _DECISIVE.issuperset(params):
        check_spelling(params, _DECISIVE)
    if type(params.get("arguments")) not in (dict, type(None)):
        raise Refused("wire.invalid_arguments", '"arguments" must be a JSON object.')


def check_spelling(parent: Json, names: Collection[str]) -> None:
    """Some parsers, Go's among them, match keys without regard to case."""
    for key in parent:
        if key not in names:
            folded = _fold(key)
            for name in names:
                if folded == _fold(name):
                    raise Refused(
                        "wire.ambiguous_key",
                        f"the key {key!r} differs from {name!r} only by case. Use {name!r}.",
                    )


def _fold(key: str) -> str:
    # Through upper case, so that the dotless i meets its ASCII neighbour too.
    return key.upper().casefold()
