"""The thin client behind `mantlet hook`: it hands one event to the helper and prints the answer.

An agent waits for this twice in every tool call. So the usual path imports only modules that are
built into Python (`_socket` rather than `socket`), and all else is imported where it is needed.

Most clients run the tool if a hook crashes or is slow. So the work is done in a thread, and
whatever becomes of it, the main thread answers within `ANSWER_SECONDS`.
"""

import _socket
import _thread
import marshal
import os

from mantlet.hooks.helper import Fault, is_own_peer, is_supported, place_of

WORDS = ("claude-code", "codex", "gemini", "cursor")
ANSWER_SECONDS = 20
_TRIES = 3
"""A helper that is ending, as after an upgrade, hangs up. The next try starts another."""
_BLOCKS = 2
"""The exit status that every client takes for a denial."""


def run_if_plain(words: list[str]) -> None:
    """Runs the hook and ends the process, unless `words` need a parser, as `--help` does."""
    match words:
        case [word] | [word, "-c" | "--config", _] if word in WORDS and not os.isatty(0):
            os._exit(run(word, words[2] if words[1:] else None))


def run(word: str, file: str | None) -> int:
    """Answers the event on standard input, and returns the exit status."""
    exchange = _Exchange(word, file)
    try:
        _write(1, exchange.answer_in_time())
    except BaseException as error:
        return _refuse(word, exchange.event, error)
    return 0


class _Exchange:
    """One event on its way to the helper and back."""

    def __init__(self, word: str, file: str | None) -> None:
        self.event = b""
        self._word, self._file = word, file
        self._connected_to = ""
        self._outcome: bytes | BaseException = Fault(
            f"it had no answer within {ANSWER_SECONDS} seconds. Try again."
        )

    def answer_in_time(self) -> bytes:
        working = _thread.allocate_lock()
        working.acquire()
        _thread.start_new_thread(self._work, (working,))
        if not working.acquire(timeout=ANSWER_SECONDS) and self._connected_to:
            from mantlet.hooks.helper.starting import dismiss

            dismiss(self._connected_to)  # it may be stuck, so the next hook starts another
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome

    def _work(self, working: _thread.LockType) -> None:
        try:
            self.event = _read(0)
            self._outcome = self._answer()
        except BaseException as error:
            self._outcome = error
        working.release()

    def _answer(self) -> bytes:
        file = None if self._file is None else os.path.abspath(os.path.expanduser(self._file))
        if not is_supported():
            from mantlet.hooks.helper.server import answer_here

            return answer_here(file, self._word, self.event)
        folder, name = place_of(file)
        request = marshal.dumps((self._word, self.event, dict(os.environ)))
        for _ in range(_TRIES):
            connection = _connect(folder, name, file)
            self._connected_to = name
            try:
                connection.sendall(request)
                connection.shutdown(_socket.SHUT_WR)
                reply = marshal.loads(_read(connection.fileno()))  # noqa: S302 (our own helper)
            except (OSError, EOFError):
                continue
            finally:
                connection.close()
            if not isinstance(reply, bytes):
                raise Fault(reply)
            return reply
        raise Fault(f"its helper ended without an answer. See {folder}/{name}.log.")


def _connect(folder: str, name: str, file: str | None) -> _socket.socket:
    if not os.path.isdir(folder):
        for missing in (os.path.dirname(folder), folder):
            os.makedirs(missing, mode=0o700, exist_ok=True)
    # A socket's path may have only about 100 bytes, so it is named from inside its folder.
    os.chdir(folder)
    if (found := os.stat(".")).st_uid != os.geteuid() or found.st_mode & 0o077:
        raise Fault(f"{folder} is not yours alone. Remove it, and it is made again.")
    connection = _socket.socket(_socket.AF_UNIX)
    if connection.connect_ex(f"{name}.sock"):
        from mantlet.hooks.helper.starting import start

        connection.close()
        connection = start(folder, name, file)
    if not is_own_peer(connection):
        raise Fault(f"another user listens at {folder}/{name}.sock. Remove that file.")
    return connection


def _refuse(word: str, event: bytes, error: BaseException) -> int:
    reason = "Mantlet could not judge this. Run `mantlet doctor`, or install Mantlet again."
    try:
        from mantlet.hooks.helper import faults

        reason = faults.reason_for(error)
        _write(1, faults.answer(word, event, reason))
    except BaseException:  # the event cannot be read, or Mantlet is half upgraded
        _write(2, f"{reason}\n".encode(errors="replace"))
        return _BLOCKS
    return 0


def _read(descriptor: int) -> bytes:
    return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
