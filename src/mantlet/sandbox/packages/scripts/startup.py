"""What a worker does before its job. Each does it anew, so no two share a random state."""

from __future__ import annotations

import contextlib
import gc
import importlib
import io
import os
import sys


def start(install: str | None, modules: list[str]) -> None:
    if install:
        use(install)
    if modules:
        import_ahead(modules)


def use(install: str) -> None:
    """Offer the packages to this process, and to the programs that it starts."""
    settings = os.path.expanduser("~/.cache/matplotlib")  # it insists on a folder that it can write
    os.environ.update(
        PYTHONPATH=f"{install}/startup",
        PATH=f"{os.environ.get('PATH', os.defpath)}:{install}/site/bin",
        MPLCONFIGDIR=settings,
    )
    for name in os.listdir(f"{install}/fonts"):
        os.makedirs(settings, exist_ok=True)
        with open(f"{install}/fonts/{name}", "rb") as kept, open(f"{settings}/{name}", "wb") as own:
            own.write(kept.read())
    path = f"{install}/startup/sitecustomize.py"
    with open(path, encoding="utf-8") as file:
        exec(file.read(), {"__file__": path})  # noqa: S102


def import_ahead(modules: list[str]) -> None:
    """What fails here fails again in the job that needs it, where it can be read."""
    for name in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    with contextlib.suppress(Exception):
        draw_once()
    gc.collect()
    gc.freeze()


def draw_once() -> None:
    """A first chart loads fonts, a renderer and the plotting half of pandas."""
    pyplot, pandas = sys.modules["matplotlib.pyplot"], sys.modules.get("pandas")
    try:
        axes = pyplot.figure().subplots()
        if pandas:
            table = pandas.read_csv(io.StringIO("name,value\na,1\nb,2\n"))
            table.groupby("name").sum().plot.bar(ax=axes)
        axes.set_title("0")
        axes.figure.savefig(io.BytesIO(), format="png", bbox_inches="tight")
    finally:
        pyplot.close("all")
