"""What to send to a server in a path's place, and which files the server may reach by it.

A path goes on as it was spelt, since its real form can mean something else: a link's target is not
the link, and to git `.` is not the folder's name. Each way to read the spelling is judged instead.
"""

import glob
import os
import re

from mantlet.guards import totals
from mantlet.guards.path import rules
from mantlet.guards.path.guard import Access, PathJail, _in_git_folder, _text
from mantlet.guards.path.repository import is_ignored
from mantlet.guards.path.resolve import ResolvedPath
from mantlet.model import Refused

Forwarded = tuple[str, list[str]]

_PLAIN_START = re.compile(r"[\w.]")  # so no option, home folder or variable
_MAGIC = re.compile(r":(?:\([^)]*\)|[/!^]*:?)")
_EXCLUDES = re.compile(r"[!^]|\bexclude\b")
_WILDCARD = re.compile(r"[*?[]")
_EVERYTHING = ("*", "./*", "**")
_IN_A_PATTERN = (
    ' This is about what the pattern matches on disk, even if git ignores it. Send "." or a list '
    "of names in the pattern's place."
)


class ForwardingJail(PathJail):
    """`use` is an argument's `access`. Work inside a folder leaves the folder itself in place."""

    def allowing(self, paths: frozenset[str]) -> "ForwardingJail":
        """Let exactly these paths pass, unless they are protected or special."""
        self._allowed = paths
        return self

    def forward(
        self, path: object, use: str, *, exact: bool = False, follows: bool = False
    ) -> Forwarded:
        """A tool may take a link for itself if it is `exact`, or writes and never `follows` one."""
        access: Access = "write" if use == "write" else "read"
        exact = exact or use == "write"
        target = self._target(text := _text(path), access)
        # The server may have another working folder or home than ours, so it gets neither to use.
        spelt = self._roots[0] if text == "." else self._absolute(text)
        if target.aliases and self._root_of(os.path.abspath(spelt)) is None:
            spelt = self._from_real_root(spelt)
        if spelt == target.path:
            return spelt, [spelt]
        plain = os.path.abspath(spelt)
        if os.name == "nt":
            spelt = plain
        readings = {spelt: target}
        if ".." in spelt.split(os.sep):  # some servers remove it before they follow links
            readings[plain] = self._target(plain, access)
        files = [reading.path for reading in readings.values()]
        links = [link for reading in readings.values() for link in reading.links]
        if any(reading.respelt for reading in readings.values()):
            if links or not exact or self._root_of(plain) is None:
                return target.path, [target.path]
            files.append(plain)  # the server may not take the one name for the other
        if any(map(rules.KERNEL_FOLDER.match, links)):  # these lead each process elsewhere
            return target.path, [target.path]
        if "path.ambiguous" not in self._lifted and self._can_be_misread(spelt, access):
            raise rules.refusal("path.ambiguous", text)
        if exact and not follows:
            for spelling, reading in readings.items():
                files += self._link_at(spelling, reading, access)
        return spelt, list(dict.fromkeys(files))

    def forward_start(self, path: object, use: str) -> Forwarded:
        """A folder where other arguments start. They are judged from its one real path."""
        _, files = self.forward(path, use)
        if len(files) > 1 and ".." in str(path) and "path.ambiguous" not in self._lifted:
            raise rules.refusal("path.ambiguous", str(path))
        return files[0], files

    def forward_in(self, folder: str, path: object, use: str, *, exact: bool = False) -> Forwarded:
        """The server is told `folder`, so a relative path can stay relative."""
        joined = os.path.join(folder, text := _text(path))
        spelt, files = self.forward(joined, use, exact=exact)
        is_plain = _PLAIN_START.match(text) and not rules.NOT_PLAIN.search(text)
        return text if is_plain and spelt in (joined, os.path.abspath(joined)) else spelt, files

    def forward_to_git(self, folder: str, path: object, use: str) -> Forwarded:
        """A pathspec. Whatever git makes of it lies in `folder`, which is judged as a whole."""
        joined = os.path.join(folder, text := _text(path))
        spelt, files = self.forward(joined, use, exact=True)
        if spelt not in (joined, os.path.abspath(joined)):
            text = spelt
        magic = _MAGIC.match(text)
        pattern = text[magic.end() :] if magic else text
        if magic and pattern and not _EXCLUDES.search(magic[0]):
            files += self.forward(os.path.join(folder, pattern), use, exact=True)[1]
        for spelling in {text} if magic and _EXCLUDES.search(magic[0]) else {text, pattern}:
            if _WILDCARD.search(spelling):
                try:
                    files += self._matches(folder, spelling, use)
                except Refused as refused:
                    raise Refused(
                        refused.rule, refused.message + _IN_A_PATTERN, refused.detail
                    ) from None
        # Given a repository's `.git`, the server starts at the working tree and not at `folder`.
        is_top = os.path.lexists(os.path.join(folder, ".git"))
        return text if is_top and not text.startswith("-") else spelt, list(dict.fromkeys(files))

    def everything_for_git(self, folder: str, path: object) -> object:
        """For a call's only pathspec. If `*` matches credentials that git ignores, it becomes `.`.

        Git takes the two alike, and even an older server leaves ignored files out of `.`.
        """
        if path not in _EVERYTHING:
            return path
        refused = []
        for name in glob.glob("*", root_dir=folder):
            try:
                self.forward(match := os.path.join(folder, name), "read", exact=True)
            except Refused:
                refused.append(match)
        return "." if refused and all(map(is_ignored, refused)) else path

    def _matches(self, folder: str, pattern: str, use: str) -> list[str]:
        """Older servers expand a pattern themselves, through links and past `.gitignore`."""
        found, files = [os.sep if os.path.isabs(pattern) else folder], []
        *folders, last = pattern.rstrip("/").split("/")
        with totals.counted_together():
            for name in [*(f"{step}/" for step in folders if step), last]:
                found = [
                    os.path.join(at, entry)
                    for at in found
                    for entry in glob.glob(name, root_dir=at)
                ]
                totals.count(len(found))
                # Folders on the way are judged too, so that nothing outside the roots is listed.
                judged = [match for match in found if name == last or not self._is_above(match)]
                files = [
                    file for match in judged for file in self.forward(match, use, exact=True)[1]
                ]
        return sorted(files)

    def _from_real_root(self, spelt: str) -> str:
        """A root may be named through a link, while the server is told of it by its real path."""
        for end in re.finditer(r"(?<=.)(?=[/\\]|\Z)", spelt):
            if (real := os.path.realpath(spelt[: end.start()])) in self._roots:
                return real + spelt[end.start() :]
        return spelt

    def _is_above(self, folder: str) -> bool:
        real = os.path.realpath(folder)
        return self._is_known(real) and self._root_of(real) is None

    def _link_at(self, spelt: str, target: ResolvedPath, access: Access) -> list[str]:
        """The link that the path ends in, if any. Its name has been judged with its target's."""
        if not target.aliases:
            return []
        folder, name = os.path.split(re.sub(r"(?:/\.?)+\Z", "", spelt))
        link = os.path.join(os.path.realpath(folder), name)
        if not os.path.islink(link):
            return []
        if (root := self._root_of(link)) is None:
            if target.path in self._roots:
                return []
            raise self._outside(link)
        is_checked = access == "write" and "path.git_internals" not in self._lifted
        if is_checked and _in_git_folder(os.path.dirname(link), root):
            raise rules.refusal("path.git_internals", link)
        return [link]
