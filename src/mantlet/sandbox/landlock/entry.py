"""Confines its own process, and then becomes the command. If any step fails, nothing is run.

This text is passed to Python, and imports little, because every start pays for it.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import ctypes
import marshal
import os
import stat
import struct
import sys

CREATE_RULESET, ADD_RULE, RESTRICT_SELF, PATH_BENEATH = 444, 445, 446, 1
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
MAKE_DEVICES, TRUNCATE, USE_DEVICE = 1 << 6 | 1 << 11, 1 << 14, 1 << 15
FOR_FILES = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | USE_DEVICE
RIGHTS = {
    "list": READ_DIR,
    "read": EXECUTE | READ_FILE | READ_DIR,
    "device": READ_FILE | WRITE_FILE | TRUNCATE | USE_DEVICE,
    "write": (USE_DEVICE - 1) & ~MAKE_DEVICES,
}
PR_SET_PDEATHSIG, PR_SET_NO_NEW_PRIVS, CAPABILITIES_VERSION = 1, 38, 0x20080522
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 8, 32
CANNOT_RUN = 127

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, step: str) -> int:
    if result < 0:
        sys.exit(f"{step} failed: {os.strerror(ctypes.get_errno())}")
    return result


def drop_privileges() -> None:
    """Root keeps its id, but has no capability, and gets none back by starting a program."""
    checked(libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "giving up privileges")
    header = ctypes.create_string_buffer(struct.pack("Ii", CAPABILITIES_VERSION, 0))
    checked(libc.capset(header, bytes(24)), "giving up capabilities")
    libc.prctl(PR_SET_PDEATHSIG, _signal.SIGKILL, 0, 0, 0)


def apply_landlock(governed: tuple[int, int, int], grants: list[tuple[str, str]]) -> None:
    ruleset = struct.pack("3Q", *governed)
    rules = checked(libc.syscall(CREATE_RULESET, ruleset, len(ruleset), 0), "Landlock")
    for path, access in [*grants, (os.path.realpath("/proc/self"), "read")]:
        try:
            fd = os.open(path, os.O_PATH)
        except OSError:  # what has gone, or is closed to the user, is not granted
            continue
        if os.readlink(f"/proc/self/fd/{fd}") != path:
            sys.exit(f"{path} has been replaced by a link. Put it back, or name the real path.")
        possible = governed[0] if stat.S_ISDIR(os.fstat(fd).st_mode) else governed[0] & FOR_FILES
        rule = struct.pack("=Qi", RIGHTS[access] & possible, fd)
        checked(libc.syscall(ADD_RULE, rules, PATH_BENEATH, rule, 0), f"granting {path}")
        os.close(fd)
    checked(libc.syscall(RESTRICT_SELF, rules, 0), "Landlock")


def apply_filter(seccomp: int, program: bytes, host: int) -> None:
    instructions = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    listener = checked(
        libc.syscall(seccomp, SET_MODE_FILTER, NEW_LISTENER | WAIT_KILLABLE, described),
        "adding a seccomp listener (WSL and some containers hold the only one)",
    )
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))
    _socket.socket(fileno=host).sendmsg([b"L"], [rights])


def apply_seatbelt(profile: bytes) -> None:
    error = ctypes.c_char_p()
    if libc.sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(error)):
        sys.exit(f"Seatbelt refused its profile: {os.fsdecode(error.value or b'')}")


def main() -> None:
    with open(int(sys.argv[1]), "rb") as file:
        orders = marshal.load(file)  # noqa: S302 - written by the host
    os.setsid()  # away from the terminal, and from the keeper's process group
    os.chdir(orders["cwd"])
    if sys.platform == "darwin":
        apply_seatbelt(orders["profile"])
    else:
        drop_privileges()
        apply_landlock(orders["governed"], orders["grants"])
        apply_filter(orders["seccomp"], orders["filter"], orders["host"])
    os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)
    for number in (_signal.SIGINT, _signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    command = orders["command"]
    try:
        os.execvpe(command[0], command, orders["env"])  # noqa: S606
    except OSError as error:
        print(f"{command[0]} cannot be run in the sandbox: {error.strerror}", file=sys.stderr)
        sys.exit(CANNOT_RUN)


if __name__ == "__main__":
    main()
