"""Collects what a sandbox says of one job, within limits that are ours and not the agent's."""

from collections import Counter

from mantlet.sandbox.agent import frames
from mantlet.sandbox.contract import Image, Limits, Run
from mantlet.sandbox.files import is_plain_name
from mantlet.sandbox.images import as_image

# The agent sends only the key, so these words are our own.
_NOTES = {
    "irregular": "Links, pipes and devices do not come back.",
    "bad_name": "A file with a control character, a backslash or the like in its name does not "
    "come back. Rename it.",
    "large_file": "At most {files_mb} MB of files come back from one run. Compress or split them.",
    "many_files": f"At most {frames.MOST_FILES} files come back from one run. Make an archive.",
    "crowded": "The working folder holds too many files to look through, so some that changed may "
    "be missing. Delete some, or move them into a hidden folder.",
    "unreadable": "What cannot be read does not come back.",
    "late": "The time limit left no time to send every file.",
    "many_images": f"At most {frames.MOST_IMAGES} pictures, of {{files_mb}} MB in all, are shown "
    "from one run.",
    "large_image": f"A picture over {frames.IMAGE_BYTES / 1e6:g} MB is not shown. Make it smaller.",
    "bad_image": "A picture is shown only if it is a sound PNG or JPEG of at most "
    f"{frames.IMAGE_BYTES / 1e6:g} MB and {frames.IMAGE_SIDE} pixels a side.",
    "no_files": "Files do not come back from the wasm sandbox. Print what you need.",
    "undrawn": "A figure could not be drawn.",
    "company": "Threads or tasks of an earlier call were still running, so some of this output "
    "may be theirs.",
    "shell_state": "The variables and the folder that this command set were not kept, as happens "
    "after `exec` or with a trap on EXIT.",
}
_NAMES_IN_NOTE = 5
_TEXT_BYTES = 4 * frames.VALUE_CHARACTERS
_PICTURE_FILES = (".png", ".jpg", ".jpeg")


class Outputs:
    """Only too much of stdout, stderr and a result ends a job. Any other excess is left out."""

    def __init__(self, limits: Limits) -> None:
        self.streams = {kind: bytearray() for kind in (frames.STDOUT, frames.STDERR, frames.RESULT)}
        self.room = limits.output_bytes
        """What is left for `streams`. Below zero, they were cut off."""
        self._limits = limits
        self._texts = {frames.VALUE: b"", frames.BACKGROUND: b""}
        self._pieces = {frames.FILE_PIECE: bytearray(), frames.IMAGE_PIECE: bytearray()}
        self._piece_room = dict.fromkeys(self._pieces, limits.files_mb << 20)
        self._files: dict[str, bytes] = {}
        self._pictures: list[bytes] = []
        self._noted: Counter[str] = Counter()
        self._names: dict[str, list[str]] = {}

    def add(self, kind: bytes, data: bytes) -> bool:
        """Return whether there is such a kind of frame."""
        if kind in self.streams:
            self.streams[kind] += data[: self.room]
            self.room -= len(data)
        elif kind in self._texts:
            self._texts[kind] = (self._texts[kind] + data)[:_TEXT_BYTES]
        elif kind in self._pieces:
            self._piece_room[kind] -= len(data)
            if self._piece_room[kind] >= 0:
                self._pieces[kind] += data
        elif kind == frames.FILE:
            self._close_file(data.decode(errors="surrogateescape"))
        elif kind == frames.IMAGE:
            self._close_picture()
        elif kind == frames.NOTE:
            self._note(*data.decode(errors="replace").split(" ", 1))
        else:
            return False
        return True

    def as_run(self) -> Run:
        """All but how the job ended."""
        images = self._images()
        return Run(
            stdout=self.streams[frames.STDOUT].decode(errors="replace"),
            stderr=self.streams[frames.STDERR].decode(errors="replace"),
            value=self._text(frames.VALUE) or None,
            background=self._text(frames.BACKGROUND),
            files=dict(sorted(self._files.items())),
            images=images,
            notes=[self._sentence(key) for key in self._noted],
        )

    def _text(self, kind: bytes) -> str:
        text, most = self._texts[kind], self._limits.output_bytes
        return text[:most].decode(errors="replace") + ("..." if len(text) > most else "")

    def _take(self, kind: bytes) -> bytes | None:
        """The pieces so far, unless some were dropped."""
        whole = bytes(self._pieces[kind]) if self._piece_room[kind] >= 0 else None
        self._pieces[kind].clear()
        return whole

    def _close_file(self, name: str) -> None:
        content = self._take(frames.FILE_PIECE)
        if not name:  # the agent gave up on it
            return
        if not is_plain_name(name):
            self._note("bad_name", name)
        elif content is None:
            self._note("large_file", name)
        elif len(self._files) >= frames.MOST_FILES:
            self._note("many_files", name)
        else:
            self._files[name] = content

    def _close_picture(self) -> None:
        picture = self._take(frames.IMAGE_PIECE)
        if picture is None or len(self._pictures) >= frames.MOST_IMAGES:
            self._note("many_images")
        else:
            self._pictures.append(picture)

    def _images(self) -> list[Image]:
        """A picture that is also a file comes once, under the file's name."""
        found: dict[bytes, str | None] = dict.fromkeys(self._pictures)
        for name, content in sorted(self._files.items()):
            if name.lower().endswith(_PICTURE_FILES):
                found[content] = found.get(content) or name
        images: list[Image] = []
        for content, label in found.items():
            if len(images) >= frames.MOST_IMAGES:
                self._note("many_images", label or "")
            elif image := as_image(content, label):
                images.append(image)
            else:
                self._note("bad_image", label or "")
        return images

    def _note(self, key: str, name: str = "") -> None:
        if key in _NOTES:
            self._noted[key] += bool(name)
            names = self._names.setdefault(key, [])
            if name and len(names) < _NAMES_IN_NOTE:
                names.append(repr(frames.cut(name, frames.NAME_CHARACTERS)))

    def _sentence(self, key: str) -> str:
        sentence, names = _NOTES[key].format(files_mb=self._limits.files_mb), self._names[key]
        more = f" and {rest} more" if (rest := self._noted[key] - len(names)) else ""
        return f"{sentence} This concerns {', '.join(names)}{more}." if names else sentence
