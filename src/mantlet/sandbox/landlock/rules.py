"""What a sandbox without namespaces is denied, beyond the tables of `seccomp/rules.py`.

It shares the host's network, processes and IPC, of which Landlock governs only a part. A rule
without `quietly` holds the call up for `supervisor.py`.
"""

import errno

from mantlet.sandbox.seccomp.filter import Filter
from mantlet.sandbox.seccomp.rules import ArgTest, CallRule, Numbers

OLDEST, WITH_PORTS, WITH_DEVICES, WITH_SCOPES = 3, 4, 5, 6
"""Versions of Landlock, from Linux 6.2, 6.7, 6.10 and 6.12. Older ones let any file be emptied."""

# The user's other programs can be reached through these.
_SHARED_IPC: dict[str, Numbers] = {
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "semtimedop": (220, 192),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "mq_open": (240, 180),
    "mq_unlink": (241, 181),
}
# Landlock lets these change any of the user's files, and an access control list is one of them.
_ATTRIBUTES: dict[str, Numbers] = {
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
}
# The first argument of each of these names a process.
SIGNALS: dict[str, Numbers] = {
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
}
ADJUSTMENTS: dict[str, Numbers] = {
    "prlimit64": (302, 261),
    "sched_setaffinity": (203, 122),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setattr": (314, 274),
}
_OTHERS: dict[str, Numbers] = {
    "connect": (42, 203),
    "listen": (50, 201),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "setpriority": (141, 140),
    "ioprio_set": (251, 30),
    "pidfd_send_signal": (424, 424),
    "fcntl": (72, 25),
}
MODE_CHANGES = ("chmod", "fchmod", "fchmodat", "fchmodat2")

_UNIX, _INTERNET, _TCP = (1,), (2, 10), (0, 6)
_FLAGS = (0, 0o4000, 0o2000000, 0o2004000)  # SOCK_NONBLOCK, SOCK_CLOEXEC
_STREAM, _PACKETS = (tuple(kind | flags for flags in _FLAGS) for kind in (1, 5))
_FAST_OPEN = 0x20000000
_SET_OWNER, _SET_SOCKET_OWNER = (8, 15), (0x8901, 0x8902)


def _refused(call: str, *when: ArgTest) -> CallRule:
    return CallRule(call, when, quietly=errno.EACCES)


_ALWAYS = (
    # No UDP, raw or multipath sockets, and no Unix socket but the two ends of a pair. A pair for
    # datagrams could still send to any address.
    _refused("socket", ArgTest(0, one_of=_UNIX)),
    _refused("socket", ArgTest(0, one_of=_INTERNET), ArgTest(1, none_of=_STREAM)),
    _refused("socket", ArgTest(0, one_of=_INTERNET), ArgTest(2, none_of=_TCP)),
    _refused("socketpair", ArgTest(1, none_of=_STREAM + _PACKETS)),
    # Landlock knows ports but not hosts, so a sandbox makes no connection itself.
    CallRule("connect", ()),
    _refused("listen"),
    _refused("sendto", ArgTest(3, any_bit=_FAST_OPEN)),
    _refused("sendmsg", ArgTest(2, any_bit=_FAST_OPEN)),
    _refused("sendmmsg", ArgTest(3, any_bit=_FAST_OPEN)),
    *(CallRule(call, (), quietly=errno.ENOSYS) for call in _SHARED_IPC),
    *(CallRule(call, (), quietly=errno.ENOTSUP) for call in _ATTRIBUTES),
    *(CallRule(call, ()) for call in MODE_CHANGES),
    *(CallRule(call, (ArgTest(0, none_of=(0,)),)) for call in ADJUSTMENTS),
    # A process may change only its own priority.
    _refused("setpriority", ArgTest(0, none_of=(0,))),
    _refused("setpriority", ArgTest(1, none_of=(0,))),
    _refused("ioprio_set", ArgTest(0, none_of=(1,))),
    _refused("ioprio_set", ArgTest(1, none_of=(0,))),
)
_WITHOUT_SCOPES = (
    *(CallRule(call, (ArgTest(0, none_of=(0,)),)) for call in SIGNALS),
    CallRule("pidfd_send_signal", (), quietly=errno.ENOSYS),
    # The owner of a descriptor gets a signal when it is ready.
    _refused("fcntl", ArgTest(1, one_of=_SET_OWNER)),
    _refused("ioctl", ArgTest(1, one_of=_SET_SOCKET_OWNER)),
)


def filter_for(machine: str, version: int) -> Filter:
    """The filter that completes this version of Landlock."""
    calls = _SHARED_IPC | _ATTRIBUTES | SIGNALS | ADJUSTMENTS | _OTHERS
    return Filter(machine, calls, _ALWAYS + (_WITHOUT_SCOPES if version < WITH_SCOPES else ()))
