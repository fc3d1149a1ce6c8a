"""How a value is shown: as a picture if it is one, or else as text of bounded length."""

from __future__ import annotations

import importlib.machinery
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import frames

BRACKETS: dict[type, str] = {list: "[]", tuple: "()", set: "{}", dict: "{}"}
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
TABLE = {"max_rows": 60, "min_rows": 20, "max_cols": 30, "max_colwidth": None}
CELL_CHARACTERS = 60
ESCAPES = {9: r"\t", 10: r"\n", 13: r"\r"}


class Display:
    """Keeps a cell's pictures until it ends. It is also the finder that notices pyplot's import."""

    def __init__(self, folder: str) -> None:
        self.pictures: list[bytes] = []
        self.notes: set[bytes] = set()
        self._folder = folder
        self._figures: Any = None
        if "matplotlib.pyplot" in sys.modules:
            self._watch_figures()
        else:
            finder: Any = self
            sys.meta_path.insert(0, finder)

    def display(self, *values: object) -> None:
        """Show each value as a notebook would: a figure or image as a picture, the rest as text."""
        for value in values:
            if (text := self.text_of(value)) is not None:
                print(text)

    def text_of(self, value: Any) -> str | None:
        """`None` for a picture, which is kept. This never fails: the code's own work is done."""
        try:
            if self._keep_picture(value):
                return None
            text = ""
            for piece in pieces(value, ()):
                text += piece
                if len(text) > frames.VALUE_CHARACTERS:
                    kept = frames.cut(text, frames.VALUE_CHARACTERS - frames.WORD_CHARACTERS - 30)
                    return f"{kept} (the rest is cut off)"
        except (Exception, SystemExit) as error:
            return f"<a {type(value).__name__} that cannot be shown: {type(error).__name__}>"
        return text

    def add(self, picture: bytes) -> None:
        if len(picture) > frames.IMAGE_BYTES:
            self.notes.add(b"large_image")
        elif picture not in self.pictures and self.has_room():
            self.pictures.append(picture)

    def has_room(self) -> bool:
        """Asked for a picture that is at hand, so a no leaves a note."""
        if len(self.pictures) >= frames.MOST_IMAGES:
            self.notes.add(b"many_images")
        return len(self.pictures) < frames.MOST_IMAGES

    def send_pictures(self, send: Callable[[bytes, bytes], None]) -> None:
        """At the end of a cell, when the figures that are still open count as shown."""
        if self._figures:
            self._figures.finish()
        while self.pictures:
            send(frames.IMAGE_PIECE, self.pictures.pop(0))
            send(frames.IMAGE, b"")
        while self.notes:
            send(frames.NOTE, self.notes.pop())

    def find_spec(self, name: str, path: Any = None, _target: object = None) -> Any:
        if name != "matplotlib.pyplot":
            return None
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path)

        def load_and_watch(module: object) -> None:
            load(module)
            self._watch_figures()

        if spec:
            load, spec.loader.exec_module = spec.loader.exec_module, load_and_watch
        return spec

    def _watch_figures(self) -> None:
        from .figures import Figures

        self._figures = self._figures or Figures(self, self._folder)

    def _keep_picture(self, value: Any) -> bool:
        if is_instance(value, "matplotlib.figure", "Figure"):
            importlib.import_module("matplotlib.pyplot")
            self._figures.show(value)
            return True
        if is_instance(value, "PIL.Image", "Image") and value.mode in PNG_MODES:
            buffer = io.BytesIO()
            value.save(buffer, "PNG")  # the same bytes as if the code has also saved it
            self.add(buffer.getvalue())
            return True
        for method in ("_repr_png_", "_repr_jpeg_"):  # what notebooks ask for
            picture = getattr(value, method)() if hasattr(type(value), method) else None
            if isinstance(picture, bytes):
                self.add(picture)
                return True
        return False


def is_instance(value: object, module: str, name: str) -> bool:
    """Without importing the module: if nothing has, there is no instance."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def cell(value: object) -> str:
    """pandas would cut a long text in the middle of a word."""
    return frames.cut(str(value), CELL_CHARACTERS).translate(ESCAPES)


def pieces(value: Any, around: tuple[int, ...]) -> Iterator[str]:
    """Its `repr` bit by bit, so that a huge list costs no more than the part that is shown."""
    kind = type(value)
    if is_instance(value, "pandas", "DataFrame"):
        texts = {name: cell for name, dtype in value.dtypes.items() if dtype.kind == "O"}
        yield value.to_string(**TABLE, formatters=texts, show_dimensions="truncate")
    elif kind in (str, bytes, bytearray):
        yield repr(value[: frames.VALUE_CHARACTERS])
    elif kind not in BRACKETS or not value:
        yield repr(value)
    elif id(value) in around:
        yield "...".join(BRACKETS[kind])
    else:
        inside = (*around, id(value))
        for number, item in enumerate(value):
            yield ", " if number else BRACKETS[kind][0]
            yield from pieces(item, inside)
            if kind is dict:
                yield ": "
                yield from pieces(value[item], inside)
        yield ",)" if kind is tuple and len(value) == 1 else BRACKETS[kind][1]
