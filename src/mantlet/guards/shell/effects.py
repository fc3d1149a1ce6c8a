"""From the meanings of a command's arguments to its effects. No I/O.

The kinds that `data/effects.toml` uses are the keys of `_FILE_KINDS` and `SCRIPTS`, the cases in
`Effects.add`, and those that run a command, which `reader` follows.
"""

import posixpath
import re
from collections.abc import Callable, Iterator
from urllib.parse import unquote

from mantlet.guards.shell.expand import BELOW, HOME, STAR, is_pattern, is_untold, pattern, plain
from mantlet.guards.shell.reading import UNKNOWN, Action, Effect
from mantlet.guards.shell.scripts import SCRIPTS
from mantlet.guards.shell.usage import Usage

_FILE_KINDS: dict[str, tuple[Action, ...]] = {
    "read": ("read",),
    "contents": ("read",),
    "search": ("read",),
    "link": ("read",),
    "upload": ("read",),
    "program": ("read",),
    "names": ("read",),
    "urls": ("read",),
    "list": ("list",),
    "write": ("write",),
    "edit": ("read", "write"),
    "move": ("read", "delete"),
    "compress": ("read", "delete"),
    "delete": ("delete",),
}
_COPIED = ("read", "move", "link", "source", "download")
_NO_FILE = re.compile(r"/dev/(?:null|zero|u?random|tty|std(?:in|out|err)|fd/[0-9]+)")
_SOCKET = re.compile(r"/dev/(?:tcp|udp)/([^/]*+)")
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*+)://([^/?#]*+)")
_HOST_AND_PATH = re.compile(r"(?:[^/:@]*+@)?(\[[^\]/]*+\]|[^/:]++):")
_SSH_REDIRECTS = re.compile(r"(?i)proxy|hostname|command|forward|include")
_PATCHED = re.compile(
    r"^(?:\*\*\* (?:(Delete|Add|Update) File|Move to): |(?:\+\+\+|---) (?:[ab]/)?|rename \w+ )"
    r"([^\t\n]++)",
    re.MULTILINE,
)
_PATH_IN_CODE = re.compile(r"""(?<![^\s'"`=<>@:,(|;])[\w~$./{}+%*-]++""")
_HOME_IN_CODE = re.compile(r"(?:~|\$HOME|\$\{HOME\})(?=/|\Z)")
_LITERAL = re.compile(r"""(?<=['"`:])[\w~$./{}+%*-]++(?=['"`?])""")
_STARTS_PROGRAMS = re.compile(r"system|[Pp]open|subprocess|exec|spawn|child_process")
_FINDS_HOME = re.compile(r"home\(|homedir|expanduser|HOME")
_JOINT = re.compile(r"""['"]\s*+[,/+]\s*+['"]/?""")
_DOT_PATH = re.compile(r"""['"`}]/?(\.\w[\w./-]*+)""")
_REQUEST_IN_CODE = re.compile(
    r"\b(?:urlopen|urlretrieve|Request|fetch|(?:requests|httpx|axios|https?)\.[a-z]++)"
    r"""\(\s*+f?['"`](https?://[^\s'"`]++)"""
)
_WRITES_TEXT = re.compile(r"\.write(?:_text|File|FileSync)?\(")
"""A script that edits a file may only be quoting a request."""
_SEPARATORS = re.compile(r"[=,:@]")
_MAX_PATH = 4096


class Effects:
    """Collects the effects and mentions of one command."""

    def __init__(
        self, cwd: str, home: str, spend: Callable[[int], None], stdin: str | None = None
    ) -> None:
        self.cwd, self._home, self._spend, self._stdin = cwd, home, spend, stdin
        self._folders = [cwd]  # Each that an option such as -C has chosen.
        self.found: list[Effect] = []
        self.links: list[tuple[str, str]] = []  # Each new link, and what it may lead to.
        self.is_opaque = self.sends = False
        self._code: list[str] = []
        self._quotes_paths = False  # Its code is in a language in which a path is a string.
        self._words: list[str] = []
        self._input_is_prose = False

    def path(self, argument: str) -> str:
        """The absolute form, still with its marks."""
        self._spend(len(self.cwd) + len(argument))
        steps = _under(self.cwd, argument.replace(HOME, self._home)).split("/")
        return "/".join([steps[0], *(step for step in steps[1:] if step not in ("", "."))]) or "/"

    def file(self, action: Action, argument: str, *, recursive: bool = False) -> None:
        if argument.endswith(BELOW):
            argument, recursive = argument[:-1], True
        path = self.path(argument)
        if not argument or (_NO_FILE.fullmatch(path) and action != "delete"):
            return
        if is_untold(path):
            self.found.append(Effect(action, None, recursive, partial=plain(path)))
        elif is_pattern(path):
            self.found.append(Effect(action, pattern(path), recursive, is_glob=True))
        else:
            self.found.append(Effect(action, path, recursive))

    def redirect(self, operator: str, target: str) -> None:
        if socket := _SOCKET.match(target):
            self.host(socket[1])
            return
        if is_untold(target) and "/dev/tcp/".startswith(plain(target).partition(UNKNOWN)[0][:5]):
            self.is_opaque = True  # it could be a connection
        if "<" in operator:
            self.file("read", target)
        if ">" in operator:
            self.file("write", target)

    def connect(self, target: str | None, partial: str = "", *, sends: bool = False) -> None:
        self.found.append(Effect("connect", target, sends=sends, partial=plain(partial)))

    def host(self, argument: str) -> None:
        url = _URL.match(argument)
        name = (url[2] if url else argument).rpartition("@")[2]
        name = name if name.count(":") > 1 else name.partition(":")[0]
        is_told = name and not (is_untold(argument) or is_pattern(name))
        self.connect(name if is_told else None, "" if is_told else argument, sends=True)

    def url(self, argument: str) -> None:
        whole = argument if _URL.match(argument) else "http://" + argument
        scheme, authority = found.groups() if (found := _URL.match(whole)) else ("", "")
        if argument.lower().startswith("file:"):
            self.file("read", unquote(re.sub(r"(?i)\Afile:(?://[^/]*)?", "", argument)))
        elif is_untold(authority) or is_pattern(authority) or "{" in authority:
            self.connect(None, argument, sends=True)
        elif is_untold(whole):
            self.connect(f"{scheme}://{authority}/", whole, sends=True)
        else:
            self.connect(plain(whole), sends=scheme.lower() not in ("http", "https"))

    def add(self, usage: Usage, kind: str, argument: str) -> None:
        """Take in one argument."""
        recursive = usage.table.recursive
        self._input_is_prose |= argument == "-" and usage.name.startswith(("git commit", "gh"))
        for action in _FILE_KINDS.get(kind, ()) if argument != "-" else ():
            # Each -C of tar holds only for the operands after it.
            for folder in self._folders if usage.table.bundles_first else [""]:
                path = _under(folder, argument)
                self.file(action, path, recursive=recursive and kind not in ("program", "names"))
        match kind:
            case "word" | "parameter":
                self._words.append(argument)
            case "code" | "program":
                self.is_opaque = True
                self._code.append(argument)
                if usage.name in ("python", "node"):
                    self._quotes_paths = True
                    self._requests((self._stdin or "") if argument == "-" else argument)
            case "folder":
                self.cwd = self.path(argument)
                self._folders.append(self.cwd)
            case "names":  # a file that lists more files
                self.add(usage, usage.table.operands, UNKNOWN)
            case "revision":
                for path in {argument: 0, argument.rpartition(":")[2]: 0}:
                    self.file("read", path, recursive=recursive)
            case "into":
                self._into(usage, argument)
            case "unpack":
                self.file("write", argument, recursive=True)
            case "compress":
                stem, _ = posixpath.splitext(argument)
                is_packed = re.search(r"\.(?:gz|bz2|xz|zst)\Z", argument)
                self.file("write", stem if is_packed else f"{argument}.{STAR}", recursive=recursive)
            case "archive" if _HOST_AND_PATH.match(argument):
                self.remote(argument)
            case "archive" if argument != "-":
                path = _under(self._folders[0], argument)
                self.file("write" if usage.table.creates else "read", path)
            case "dd" if argument.startswith(("if=", "of=")):
                self.file("read" if argument[0] == "i" else "write", argument[3:])
            case "patch":
                self._patch(self._stdin if argument == "-" else argument, usage)
            case _ if kind in SCRIPTS:
                if is_untold(argument) or not SCRIPTS[kind][0](plain(argument)):
                    self.add(usage, "code" if kind in ("sed", "awk", "jq") else "text", argument)
            case _:
                self._network(usage, kind, argument)

    def _requests(self, code: str) -> None:
        """The web requests that a short script spells out."""
        self._spend(len(code))
        for url in () if _WRITES_TEXT.search(code) else _REQUEST_IN_CODE.findall(code):
            self.url(url)

    def _network(self, usage: Usage, kind: str, argument: str) -> None:
        match kind:
            case "url" | "download":
                self.url(argument)
                if kind == "download":
                    self.file("write", _last_step(argument.partition("?")[0]) or "index.html")
            case "package" if "://" in argument:
                self.url(argument[max(argument.find("http"), 0) :])
            case "package":
                self._words.append(argument)
            case "host":
                self.host(argument)
            case "elsewhere" | "urls":
                self.connect(None, sends=True)
            case "ssh" if _SSH_REDIRECTS.search(argument) or is_untold(argument):
                self.add(usage, "code", argument)
                self.connect(None, sends=True)
            case "service":
                self.connect(None, usage.name.partition(" ")[0], sends=True)
            case "method":
                self.sends |= argument not in ("GET", "HEAD")
            case "upload":
                self.sends = True
            case "data":  # `@FILE`, `name@FILE`, `name=@FILE;type=...` or `name=<FILE`
                self.sends = True
                if named := re.match(r"(?:[^=@:\s]*+@|[^=]*+=[@<])\"?([^;\"]*+)", argument):
                    self.add(usage, "read", named[1])
                elif is_untold(argument[:1]):
                    self.file("read", argument)
            case "image" if re.match(r"(?:[^/.:]*+[.:][^/]*+|localhost)/", argument):
                self.host(argument.partition("/")[0])
            case "image" if usage.name != "gh":
                self.connect(None, argument, sends=True)
            case "remote" | "source" | "destination" | "mirror":
                self._either_side(usage, kind, argument)

    def _either_side(self, usage: Usage, kind: str, argument: str) -> None:
        """An argument that may be on this machine or on another."""
        if _URL.match(argument) or _HOST_AND_PATH.match(argument):
            self.remote(argument)
        elif kind == "remote" and not argument.startswith(("/", ".")):
            self.connect(None, argument.strip(UNKNOWN))
        elif kind == "remote":
            self.file("write" if usage.table.sends else "read", argument, recursive=True)
        else:
            self.add(usage, "read" if kind == "source" else "into", argument)
            if kind == "mirror":
                self.file("delete", argument, recursive=True)
            if is_untold(argument.partition("/")[0]):
                self.connect(None, argument, sends=True)

    def remote(self, argument: str) -> None:
        if not _URL.match(argument) and (found := _HOST_AND_PATH.match(argument)):
            self.host(found[1].strip("[]"))
        elif argument.lower().startswith(("http:", "https:", "file:")):
            self.url(argument)
        else:
            self.host(argument)

    def _into(self, usage: Usage, target: str) -> None:
        """The target may be a folder that takes the sources, or the new name of the only one."""
        sources, recursive = usage.all(*_COPIED), usage.table.recursive
        self._spend(len(usage.meanings))
        path = self.path(target)
        is_folder = (
            len(sources) > 1
            or target.endswith(("/", "/.", ".."))
            or any(f"{known}/".startswith(f"{path}/") for known in (self.cwd, self._home, "/tmp"))  # noqa: S108
        )
        fills = not usage.seen.isdisjoint({"-T", "--no-target-directory", "--parents"}) or any(
            source.endswith("/" if usage.name == "rsync" else "/.") or source == "."
            for source in sources
        )
        self.file("write", target, recursive=recursive and (fills or not is_folder))
        for source in sources:
            inside = f"{target}/{_last_step(source)}"
            self.file("write", inside, recursive=recursive)
            if usage.table.operands == "link":  # a relative source starts at the link's folder
                for link in (path, self.path(inside)):
                    beside = posixpath.join(posixpath.dirname(link), source)
                    self.links += [(link, self.path(source)), (link, self.path(beside))]

    def _patch(self, text: str | None, usage: Usage) -> None:
        self._spend(len(text or "") + len(usage.meanings))
        for verb, name in _PATCHED.findall(text or ""):
            self.file("delete" if verb == "Delete" else "write", name)
        if is_untold(text or "") or (text is None and len(usage.all("patch")) == 1):
            self.is_opaque = True
            self.file("write", ".")

    def mentions(self) -> Iterator[str]:
        """Whatever could be a path in the arguments that no table explains, and in code."""
        names: list[str] = []
        for word in map(plain, self._words):
            if not re.search(r"\s", word):
                names += [word, *_SEPARATORS.split(word)] if "://" not in word else []
                names += re.findall(r"\A-[A-Za-z]++([/~.].*+)", word)
        texts = [*self._code, *(word for word in self._words if re.search(r"\s", word))]
        for text in map(plain, texts if self._input_is_prose else [*texts, self._stdin or ""]):
            self._spend(len(text))
            names += _paths_in_code(text, quotes_paths=self._quotes_paths)
        for name in dict.fromkeys(name.replace(UNKNOWN, "") for name in names):
            if name and name[0] != "-" and len(name) < _MAX_PATH:
                at_home = _HOME_IN_CODE.match(name)
                path = self.path(HOME + name[at_home.end() :] if at_home else name)
                yield "/" + plain(path).rpartition(UNKNOWN)[2].lstrip("/")


def _paths_in_code(text: str, *, quotes_paths: bool) -> Iterator[str]:
    """In Python or JavaScript that starts no program, a name inside a sentence is only prose."""
    is_plain = quotes_paths and _LITERAL.search(text) and not _STARTS_PROGRAMS.search(text)
    for found in (_LITERAL if is_plain else _PATH_IN_CODE).finditer(text.replace(UNKNOWN, " ")):
        is_quoted = text[found.start() - 1 : found.start()] in ("'", '"')
        if found[0].strip("./*") and (is_quoted or re.search(r"/|\A[.~]", found[0])):
            yield found[0]
    if _FINDS_HOME.search(text):  # as in Path.home() / ".ssh" / "id_rsa"
        yield from ("~/" + path for path in _DOT_PATH.findall(f"{text} {_JOINT.sub('/', text)}"))


def _under(folder: str, path: str) -> str:
    """A path that starts with what cannot be told may be absolute."""
    return path if is_untold(path[:1]) else posixpath.join(folder, path)


def _last_step(path: str) -> str:
    return re.split("[/:]", path.rstrip("/"))[-1].replace(BELOW, UNKNOWN)
