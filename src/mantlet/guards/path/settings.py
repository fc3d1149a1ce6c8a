"""The path guard's keys in a config, and how it is fitted to a call."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from mantlet.guards.contract import (
    Check,
    Checked,
    GuardSettings,
    Hold,
    ServerScope,
    Values,
    exact_paths,
    noted_hold,
    refusing,
)
from mantlet.guards.path.rules import MAX_PATHS
from mantlet.guards.totals import add_up
from mantlet.model import Json, Resource

if TYPE_CHECKING:
    from mantlet.guards.path.forward import ForwardingJail

_RUNS_LATER = "agent.runs_later"


class PathArgument(GuardSettings, frozen=True, kw_only=True, tag="path"):
    """The path guard keeps a file's path inside the server's `roots`, and away from credentials."""

    access: Literal["list", "read", "write", "write_inside"] = "write"
    """What the tool does with the path. `"list"` shows a folder's names, `"read"` reads, and
    `"write"` also covers moving and deleting. `"write_inside"` changes things in a folder but never
    moves the folder."""
    cwd_argument: str = ""
    """The name of another argument of the tool, which gives the folder where a relative path
    starts."""
    anywhere: bool = False
    """Whether the server needs no `roots`, though it is kept to any that it has. Credentials and
    Mantlet's own files are still refused, and a write to what is run later is held. Text that is
    no local file, such as an API route, passes."""
    allow_paths: tuple[str, ...] = ()
    """The paths that pass although they are outside the roots, look like credentials, are Git's own
    or are run later. Each is one full path, with no link and no wildcard in it."""

    def build(self, scope: ServerScope, max_bytes: int | None = None) -> "ForwardingJail":
        from mantlet.guards.path.forward import ForwardingJail
        from mantlet.guards.path.guard import MAX_BYTES, RemovableRoot
        from mantlet.guards.path.repository import served_roots

        roots = served_roots(scope) if scope.profile == "git" else scope.roots
        lift = [rule for rule in self.lift if rule != _RUNS_LATER]
        jail = ForwardingJail(
            map(RemovableRoot, roots),
            protected=scope.protected,
            lift=lift,
            max_bytes=max_bytes or MAX_BYTES,
        )
        return jail.allowing(exact_paths(self.allow_paths))

    def validate(self, scope: ServerScope) -> None:
        if not (scope.roots or self.anywhere):
            raise ValueError('a path guard needs roots. Add roots = ["FOLDER"] to the server.')
        self.checker(scope)

    def checker(self, scope: ServerScope, *, is_start: bool = False) -> Check:
        """`is_start` says that the path is the folder where other arguments start."""
        if self.anywhere:
            return self._checker_for_anywhere(scope)
        if not scope.roots:
            return refusing(
                "path.no_roots",
                "no folder has been opened to this server. The operator must name one, with "
                "--root DIR or with `roots` in the config.",
            )
        jail = self.build(scope)
        forward_in = jail.forward_to_git if scope.profile == "git" else jail.forward_in
        follows = scope.profile == "filesystem"  # that server resolves every path first
        writes = "write" in self.access

        def check(path: Any, beside: Json) -> Checked:
            add_up("path.invalid", "paths", 1, MAX_PATHS)
            if is_start:
                path, files = jail.forward_start(path, self.access)
            elif type(folder := beside.get(self.cwd_argument)) is str:
                if scope.profile == "git" and [path] in beside.values():
                    path = jail.everything_for_git(folder, path)
                path, files = forward_in(folder, path, self.access)
            else:
                path, files = jail.forward(path, self.access, follows=follows)
            return path, [Resource("file", file, "write" if writes else "read") for file in files]

        return check

    def _checker_for_anywhere(self, scope: ServerScope) -> Check:
        from mantlet.guards.path.anywhere import AnyPath

        guard = AnyPath(scope, self.access, self.lift, exact_paths(self.allow_paths))

        def check(path: Any, beside: Json) -> Checked:
            add_up("path.invalid", "paths", 1, MAX_PATHS)
            return path, guard.check(path, beside.get(self.cwd_argument))

        return check

    def hold(self, scope: ServerScope, siblings: Sequence[GuardSettings]) -> Hold | None:
        if "write" not in self.access:
            return noted_hold if self.anywhere else None
        from mantlet.guards.path import client_files

        # A tool that needs two paths may well put the one in the other's place.
        paths = sum(isinstance(other, PathArgument) and not other.optional for other in siblings)
        settings = partial(client_files.hold, scope.roots, paths > 1 and self.access == "write")
        if self.anywhere:
            return lambda *call: noted_hold(*call) or settings(*call)
        if not scope.infer or _RUNS_LATER in self.lift:
            return settings
        from mantlet.guards.command.files import hold_what_runs_later
        from mantlet.guards.command.places import Places

        later = partial(hold_what_runs_later, Places(()), exact_paths(self.allow_paths))
        return lambda *call: settings(*call) or later(*call)

    def may_add_labels(self, scope: ServerScope) -> bool:
        return self.anywhere or scope.builtin == "code"

    def labels(self, scope: ServerScope, value: Any, beside: Json) -> frozenset[str]:
        if scope.builtin == "code" and value:  # the code can print the file that it is given
            return frozenset({"private"})
        if not self.anywhere:
            return frozenset()
        from mantlet.guards.path.anywhere import labels_of

        return labels_of(value)

    def look_again(self, scope: ServerScope, values: Values) -> list[Resource]:
        from mantlet.guards.path.protected import UnconfinedPaths

        paths = UnconfinedPaths(scope)
        pending = list(values)
        for path, beside in pending:
            if type(path) is list:
                pending += [(item, beside) for item in path]
            paths.look_at(path, [beside.get(self.cwd_argument)], moves=self.access == "write")
        return paths.written() if "write" in self.access else []
