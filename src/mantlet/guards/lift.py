"""The `lift` option, which every guard shares."""

from collections.abc import Collection, Iterable


def lifted(lift: Iterable[str], liftable: Collection[str]) -> frozenset[str]:
    """Return the rule ids in `lift`, or raise `ValueError` if one cannot be switched off."""
    rules = frozenset([lift] if isinstance(lift, str) else lift)
    if wrong := rules.difference(liftable):
        raise ValueError(
            f"cannot lift {', '.join(sorted(map(repr, wrong)))}. "
            f"The rules that can be lifted are: {', '.join(sorted(liftable))}."
        )
    return rules
