"""A program that holds one WebAssembly instance, and speaks the agent's frames for it.

The instance gets clocks, random numbers, two output streams and `Host.ask`. It gets no folder,
address or variable. This process opens no file for it either: requests go up to `Grants`.
It is a process of its own so that it can be killed, which alone interrupts a sleeping instance.
"""

import io
import json
import os
import sys
import threading
import time
from functools import partial
from typing import Any, NoReturn

from wasmtime import Engine, Store, WasiConfig, WasmtimeError
from wasmtime.component import Component, Linker

READY, STDOUT, STDERR, ENDED, FILE = b"Y", b"O", b"E", b"X", b"F"
OUTPUTS = {"result": b"R", "value": b"V", "note": b"N"}
ABORTED, KILLED, OUT_OF_CPU = 134, 137, 152
NOBODY = 65534
WATCH_SECONDS = 0.05
PIECE_BYTES = 65536
SNAPSHOT_MB = 32

if sys.platform == "win32":
    import ctypes

    def peak_memory() -> int:
        # PROCESS_MEMORY_COUNTERS: two 32-bit words, and then PeakWorkingSetSize.
        counters = (ctypes.c_uint64 * 9)()
        ask = ctypes.WinDLL("kernel32").K32GetProcessMemoryInfo
        ask(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters))
        return int(counters[1])

    def drop_privileges() -> None:
        """Windows has no other user to become."""

else:
    import resource

    def peak_memory() -> int:
        if sys.platform == "darwin":
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        # Elsewhere `ru_maxrss` starts at the size of whichever process started us.
        try:
            with open("/proc/self/status", "rb") as status:
                return int(status.read().partition(b"VmHWM:")[2].split()[0]) * 1024
        except (OSError, IndexError):
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    def drop_privileges() -> None:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if os.geteuid() == 0:
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)


class WasmHost:
    """The functions that the instance can call."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.is_ready = False
        self._is_running = False
        self._cpu_before = 0.0
        self._memory_before = 0
        self._input = io.TextIOWrapper(sys.stdin.buffer, "utf-8", newline="\n")
        self._sending = threading.Lock()

    def ask(self, _store: object, topic: str, text: str) -> str:
        """All that the instance can ask of us. Its words are not trusted, here or above."""
        if topic == "job" and not self.is_ready:
            self.is_ready = True
            self._memory_before = peak_memory()
            threading.Thread(target=self._watch, daemon=True).start()
            self.send(READY, b"")
            job = self._receive(PIECE_BYTES)
            self._cpu_before, self._is_running = time.process_time(), True
            return job
        if topic == "job":
            return self._receive(PIECE_BYTES)
        if topic == "file" and len(text) <= PIECE_BYTES // 4:
            self.send(FILE, text.encode())
            return self._receive()
        if topic == "file":
            return '{"error": "ENAMETOOLONG"}'
        if topic in OUTPUTS:
            self.output(OUTPUTS[topic], text.encode())
            return ""
        match json.loads(text) if topic == "end" else None:
            case [int(exit_code), None | "memory" | "disk" as limit]:
                self.end(exit_code & 255, limit)
        raise ValueError("the code made a request that does not exist")

    def output(self, kind: bytes, data: bytes) -> None:
        if self.is_ready:
            for start in range(0, len(data), PIECE_BYTES):
                self.send(kind, data[start : start + PIECE_BYTES])
        elif kind == STDERR:  # why the instance did not start, for the operator
            os.write(2, data)

    def send(self, kind: bytes, data: bytes) -> None:
        with self._sending:
            sys.stdout.buffer.write(kind + len(data).to_bytes(4, "big") + data)
            sys.stdout.buffer.flush()

    def end(self, exit_code: int, limit: str | None) -> NoReturn:
        ended = {"exit_code": exit_code, "limit": limit, "cpu": self._cpu(), "peak": peak_memory()}
        self.send(ENDED, json.dumps(ended).encode())
        if limit is None:
            self._receive()  # taking this process apart can wait until the result is delivered
        os._exit(0)

    def abort(self, cause: str) -> NoReturn:
        """A trap does not say whether a failed allocation led to it, so judge by what is held."""
        self.output(STDERR, f"Python was aborted: {cause}\n".encode())
        room = (self.settings["memory_mb"] - SNAPSHOT_MB) << 20
        self.end(ABORTED, "memory" if peak_memory() - self._memory_before > 0.9 * room else None)

    def _receive(self, most: int = -1) -> str:
        return self._input.readline(most) or os._exit(0)

    def _cpu(self) -> float:
        return time.process_time() - self._cpu_before

    def _watch(self) -> None:
        """Wasmtime caps the instance's memory, but not what it makes this process hold."""
        most = self._memory_before + (self.settings["host_memory_mb"] << 20)
        while True:
            time.sleep(WATCH_SECONDS)
            if not self._is_running:  # waking this thread for the job would delay the job
                continue
            if self._cpu() >= self.settings["cpu_seconds"]:
                self.end(OUT_OF_CPU, "cpu")
            if peak_memory() > most:
                self.end(KILLED, "memory")


def main() -> None:
    settings = json.loads(sys.stdin.buffer.readline())
    host, engine = WasmHost(settings), Engine()
    component = Component.deserialize_file(engine, settings["compiled"])
    drop_privileges()

    wasi = WasiConfig()  # which allows no address and no name lookup unless it is told to
    wasi.stdout_custom = partial(host.output, STDOUT)
    wasi.stderr_custom = partial(host.output, STDERR)
    store = Store(engine)
    store.set_wasi(wasi)
    store.set_limits(memory_size=settings["memory_mb"] << 20)
    linker = Linker(engine)
    linker.add_wasip2()
    with linker.root() as root:
        root.add_func("ask", host.ask)
    try:
        boot = linker.instantiate(store, component).get_func(store, "boot")
        if boot:
            boot(store, json.dumps(settings["guest"]))
    except (WasmtimeError, ValueError, RecursionError) as error:
        cause = str(error).strip().splitlines()[-1].strip()
        if not host.is_ready:
            sys.exit(cause)
        host.abort(cause)


if __name__ == "__main__":
    main()
