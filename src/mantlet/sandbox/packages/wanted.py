"""What follows from the list of packages alone, before anything is installed."""

from collections.abc import Sequence

from mantlet.config.packages import package_name

# Without it `DataFrame.to_excel` and `read_excel` fail, and the code cannot install it.
_COMPANIONS = {"pandas": "openpyxl"}


def requirements(packages: Sequence[str]) -> list[str]:
    """All that is to be installed, in one order however it was asked for."""
    return sorted({*packages, *companions(packages)})


def companions(packages: Sequence[str]) -> set[str]:
    """What comes along without having been asked for."""
    names = set(map(package_name, packages))
    return {_COMPANIONS[name] for name in names & _COMPANIONS.keys()} - names


def described(packages: Sequence[str]) -> str:
    """For a tool's description, which is pinned and so must not change with an install."""
    return (
        f"Python has these packages, and what they depend on: {', '.join(requirements(packages))}. "
        "No more can be installed."
    )
