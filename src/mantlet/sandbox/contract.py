"""What every sandbox tier promises, and the words for asking it to run something."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Literal

from msgspec import Struct

from mantlet.model import Refused, SetupError

Limit = Literal["memory", "cpu", "processes", "output", "time", "disk"]
Kind = Literal["python", "shell", "transform"]

SCRATCH = "/tmp"  # noqa: S108 - the sandbox's own, where code starts and can write
SHARED_MEMORY = "/dev/shm"  # noqa: S108 - its own too
INSTALLED = "/mantlet-packages"
"""Where a sandbox finds its packages. Their place on the host is among the protected files."""
ENVIRONMENT = {
    "HOME": SCRATCH,
    "LANG": "C.UTF-8",
    "USER": "sandbox",
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    # A numeric library would reserve memory for a thread on each of the host's cores.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


class Limits(Struct, frozen=True, kw_only=True):
    """What one job may use."""

    memory_mb: int = 256
    cpu_seconds: float = 10
    processes: int = 64
    output_bytes: int = 1024 * 1024
    """For stdout, stderr and a result together."""
    timeout_seconds: float = 10
    """From the moment that a ready worker is given its job."""
    disk_mb: int = 64
    cpu_cores: float = 0.5
    files_mb: int = 32
    """For the files that come back, and again for the pictures. The rest is left out."""


class Spec(Struct, frozen=True, kw_only=True):
    """How a tier's workers are set up."""

    limits: Limits = Limits()
    inputs: tuple[str, ...] = ()
    """Host folders that code may read, each at its own path."""
    python: str | None = None
    """The interpreter of the environment to run in. By default ours, with no packages."""
    installed: str | None = None
    """The host folder that holds `packages` once they are installed, to show at `INSTALLED`."""
    protected: tuple[str, ...] = ()
    """Our own files, which stay out of sight even inside a granted folder."""
    options: dict[str, str] = {}
    """Settings that only one tier has."""
    packages: tuple[str, ...] = ()
    """The Python packages that were asked for."""
    preload: str = ""
    """Python that each worker runs ahead of its job, such as slow imports. It may fail."""


class Job(Struct, frozen=True):
    """Code to run once."""

    kind: Kind
    code: str
    input_data: Any = None
    """For a transform: the JSON value of its variable `input_data`."""
    files: dict[str, bytes] = {}
    """What to put into the working folder first, by relative path."""


class Image(Struct, frozen=True):
    """A picture that has the structure of its media type."""

    data: bytes
    media_type: Literal["image/png", "image/jpeg"]
    name: str | None = None
    """Its name in `Run.files`, if the code wrote it as a file."""


class Run(Struct, kw_only=True):
    """How a job ended. The code can make up all but `limit` and what is said of its session."""

    stdout: str = ""
    stderr: str = ""
    exit_code: int = 0
    """As a shell gives it: 128 plus the number of a fatal signal."""
    result: Any = None
    """For a transform: the JSON value of its variable `result`."""
    limit: Limit | None = None
    """The limit that ended it."""
    peak_memory_bytes: int = 0
    cpu_seconds: float = 0
    syscalls: dict[str, int] = {}
    """Denied or unexpected system calls, and how often each was made."""
    value: str | None = None
    """The text of the last expression's value, as a notebook shows it."""
    images: list[Image] = []
    """The figures that it showed or left open, and the pictures among its `files`."""
    files: dict[str, bytes] = {}
    """The regular files that it made or changed in the working folder, except hidden ones."""
    background: str = ""
    """What was printed meanwhile by whatever the session's earlier calls left running."""
    notes: list[str] = []
    """Sentences that say what was left out and why, or what else could mislead."""
    is_new_session: bool = False
    """Whether this was the first run of its session, which therefore began empty."""
    session_ended: str | None = None
    """If its session ended with this run, why."""


class Unavailable(SetupError):
    """The tier cannot be had on this host. The message says how to get it."""


class SandboxFailed(Refused):
    """The sandbox broke, through no fault of the code."""

    def __init__(self, detail: str) -> None:
        message = (
            "the sandbox failed, which is not the code's fault. Try again, or tell the operator."
        )
        super().__init__("sandbox.failed", message, detail)


class Worker(ABC):
    """A sandbox that is ready for one job, or for the jobs of one session in turn."""

    is_busy = False
    """Whether a job is running."""

    @property
    @abstractmethod
    def is_alive(self) -> bool: ...

    @abstractmethod
    async def run(self, job: Job, *, keep: bool = False) -> Run:
        """Return as soon as the outcome is known, or raise `SandboxFailed`.

        With `keep`, a worker that is still alive afterwards takes another job in the same state.
        """

    def limit_between_jobs(self) -> Limit | None:
        """The limit that a kept worker has broken since its last job. Asked again and again."""
        return None

    @abstractmethod
    async def discard(self) -> None:
        """End it, and leave nothing. Always called, whether or not it ran; twice does no harm."""


class Tier(ABC):
    """One way to isolate code. It is prepared once, and then starts workers."""

    kinds: ClassVar[frozenset[Kind]] = frozenset({"python", "shell", "transform"})
    has_sessions: ClassVar[bool] = True
    has_files: ClassVar[bool] = True
    """Whether files go in, and files and pictures come out."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.unenforced: list[str] = []
        """The fields of `Limits` that this host cannot enforce. Known after `prepare`."""
        self.warm: Tier | None = None
        """After `prepare`, it may start workers that have imported heavy modules as well."""

    @property
    def progress(self) -> str:
        """A sentence for a caller on how far `prepare` has come, or why it failed. Often none."""
        return ""

    def wants_warm(self, job: Job, *, in_session: bool) -> bool:
        """Whether a worker of `warm` would be of use to this job, or to the session it begins."""
        return False

    def check(self) -> str:
        """Raise `Unavailable` for what is plainly wrong, without starting or building anything.

        Return the slow work that `prepare` is known to have ahead of it, if any, as a sentence.
        """
        return ""

    @abstractmethod
    async def prepare(self) -> None:
        """Do what all workers share, such as building an image, or raise `Unavailable`."""

    @abstractmethod
    async def start(self) -> Worker:
        """Return a worker that is ready, or raise `SandboxFailed`. If cancelled, leave nothing."""

    @abstractmethod
    async def close(self) -> None:
        """Undo `prepare`. Every worker has been discarded."""
