"""Turns matplotlib's figures into pictures, each once, whichever backend the code has chosen."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
import warnings
import weakref
from typing import Any

from .display import Display

PICTURE_FILES = (".png", ".jpg", ".jpeg")


class Figures:
    """Stands in for `show`, and notes `savefig`: a figure in a picture file comes back as that."""

    def __init__(self, display: Display, folder: str) -> None:
        self._display = display
        self._folder = folder
        self._pyplot: Any = sys.modules["matplotlib.pyplot"]
        self._outcomes: Any = weakref.WeakKeyDictionary()
        """The picture or the path that each figure of this cell last became."""
        self._last_shown: Any = None
        self._pyplot.close("all")  # those of a warm-up
        self._render = self._pyplot.Figure.savefig
        self._replace(self._pyplot, "show", lambda *_, **__: self._show_open())
        self._replace(self._pyplot, "savefig", self._save_current)
        self._replace(self._pyplot.Figure, "show", lambda _, figure, *__, **___: self.show(figure))
        self._replace(self._pyplot.Figure, "savefig", self._save)

    def show(self, figure: Any) -> None:
        outcome = None if figure.stale else self._outcomes.get(figure)
        is_out = isinstance(outcome, bytes) or (outcome and os.path.exists(outcome))
        if is_out or not self._display.has_room():
            return
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._render(figure, buffer, format="png", bbox_inches="tight")
        self._display.add(buffer.getvalue())
        self._note(figure, buffer.getvalue())

    def finish(self) -> None:
        """Show what the cell has left open."""
        with contextlib.suppress(Exception):
            self._show_open()
        self._outcomes.clear()
        self._last_shown = None

    def _show_open(self) -> None:
        """Closing them, as a notebook does, lets the next plot start on a figure of its own."""
        pyplot = self._pyplot
        if not pyplot.get_fignums():
            return
        self._last_shown = pyplot.gcf()
        for figure in map(pyplot.figure, pyplot.get_fignums()):
            try:
                if len(figure.get_children()) > 1:  # more than its background
                    self.show(figure)
            except Exception as error:
                self._display.notes.add(f"undrawn {error!r:.200}".encode(errors="replace"))
            pyplot.close(figure)

    def _save_current(self, _savefig: Any, *arguments: Any, **options: Any) -> None:
        """After `show`, pyplot would save a new, empty figure."""
        is_closed = self._last_shown is not None and not self._pyplot.get_fignums()
        figure = self._last_shown if is_closed else self._pyplot.gcf()
        figure.savefig(*arguments, **options)

    def _save(self, savefig: Any, figure: Any, fname: Any, *arguments: Any, **options: Any) -> None:
        earlier = None if figure.stale else self._outcomes.get(figure)
        savefig(figure, fname, *arguments, **options)
        if path := self._returned(fname):
            if earlier in self._display.pictures:
                self._display.pictures.remove(earlier)
            self._note(figure, path)
        elif earlier:
            self._note(figure, earlier)

    def _returned(self, target: Any) -> str | None:
        """The full path, if it is that of a picture file that will come back."""
        if not isinstance(target, (str, os.PathLike)):
            return None
        path = os.path.abspath(os.fsdecode(target))
        path += "" if os.path.splitext(path)[1] else ".png"
        is_inside = path.startswith(f"{self._folder}/") and "/." not in path[len(self._folder) :]
        return path if is_inside and path.lower().endswith(PICTURE_FILES) else None

    def _note(self, figure: Any, outcome: bytes | str) -> None:
        self._outcomes[figure] = outcome
        figure.stale = False  # any change to it sets this again

    @staticmethod
    def _replace(owner: Any, name: str, replacement: Any) -> None:
        """`replacement` is given the original first."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def replaced(*arguments: Any, **options: Any) -> Any:
            return replacement(original, *arguments, **options)

        setattr(owner, name, replaced)
