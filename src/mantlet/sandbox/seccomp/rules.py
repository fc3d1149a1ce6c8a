"""The system calls that no sandbox on the host's kernel may make. All others are allowed."""

import errno

from msgspec import Struct

Numbers = tuple[int | None, int | None]
"""A call's number on x86_64 and on aarch64, where it exists."""

NEWEST = 469
"""Later calls are unknown to these tables, so they fail as they would on an older kernel."""

# Ordinary programs never make these. They fail with EPERM, and are reported.
FORBIDDEN: dict[str, Numbers] = {
    # Other processes.
    "ptrace": (101, 117),
    "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271),
    "process_madvise": (440, 440),
    "pidfd_getfd": (438, 438),
    "kcmp": (312, 272),
    # Mounts and namespaces.
    "mount": (165, 40),
    "umount2": (166, 39),
    "pivot_root": (155, 41),
    "chroot": (161, 51),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "move_mount": (429, 429),
    "fsopen": (430, 430),
    "fsconfig": (431, 431),
    "fsmount": (432, 432),
    "fspick": (433, 433),
    "mount_setattr": (442, 442),
    "unshare": (272, 97),
    "setns": (308, 268),
    "open_by_handle_at": (304, 265),
    # Parts of the kernel that are large, or that no namespace divides.
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "fanotify_init": (300, 262),
    "syslog": (103, 116),
    "modify_ldt": (154, None),
    "uselib": (134, None),
    "lookup_dcookie": (212, 18),
    "migrate_pages": (256, 238),
    "move_pages": (279, 239),
    # Running the machine.
    "init_module": (175, 105),
    "finit_module": (313, 273),
    "delete_module": (176, 106),
    "kexec_load": (246, 104),
    "kexec_file_load": (320, 294),
    "reboot": (169, 142),
    "swapon": (167, 224),
    "swapoff": (168, 225),
    "acct": (163, 89),
    "quotactl": (179, 60),
    "quotactl_fd": (443, 443),
    "settimeofday": (164, 170),
    "clock_settime": (227, 112),
    "sethostname": (170, 161),
    "setdomainname": (171, 162),
    "vhangup": (153, 58),
    "iopl": (172, None),
    "ioperm": (173, None),
}

# Ordinary programs try these and do without. They fail with ENOSYS, and are not reported.
ABSENT: dict[str, Numbers] = {
    # A filter cannot read their arguments. Callers fall back to `clone` and `openat`.
    "clone3": (435, 435),
    "openat2": (437, 437),
    # Node tries these at start.
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    # Numeric and system libraries try these.
    "mbind": (237, 235),
    "get_mempolicy": (239, 236),
    "set_mempolicy": (238, 237),
    "set_mempolicy_home_node": (450, 450),
    "name_to_handle_at": (303, 264),
    "personality": (135, 92),
    "vmsplice": (278, 75),
}

# The calls that `CONDITIONAL` judges by their arguments.
INSPECTED: dict[str, Numbers] = {
    "clone": (56, 220),
    "ioctl": (16, 29),
    "seccomp": (317, 277),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "creat": (85, None),
    "open": (2, None),
    "openat": (257, 56),
    "mknod": (133, None),
    "mknodat": (259, 33),
}


class ArgTest(Struct, frozen=True):
    """One test of an argument's low 32 bits, which are all that the kernel reads of these."""

    index: int
    any_bit: int = 0
    one_of: tuple[int, ...] = ()
    none_of: tuple[int, ...] = ()


class CallRule(Struct, frozen=True):
    """Denies a system call, always or for some arguments."""

    call: str
    when: tuple[ArgTest, ...]
    """All of them hold."""
    quietly: int | None = None
    """The error to fail with, unreported. Otherwise it is as for `FORBIDDEN`."""


_NEW_NAMESPACES = 0x7E020000  # mount, cgroup, UTS, IPC, user, pid, network
_TIOCSTI, _TIOCLINUX, _TIOCSETD = 0x5412, 0x541C, 0x5423
_NEW_LISTENER = 8
_UNIX, _INET, _INET6, _NETLINK, _NETLINK_ROUTE = 1, 2, 10, 16, 0
_CREATES = 0o100 | 0o20000000  # O_CREAT, O_TMPFILE
_SETUID = 0o4000

CONDITIONAL = (
    CallRule("clone", (ArgTest(0, any_bit=_NEW_NAMESPACES),)),
    CallRule("ioctl", (ArgTest(1, one_of=(_TIOCSTI, _TIOCLINUX, _TIOCSETD)),)),
    # A listener of the code's own could let a reported call through.
    CallRule("seccomp", (ArgTest(1, any_bit=_NEW_LISTENER),), quietly=errno.EPERM),
    # Some families, such as vsock, reach past a network namespace.
    CallRule("socket", (ArgTest(0, none_of=(_UNIX, _INET, _INET6, _NETLINK)),)),
    CallRule("socketpair", (ArgTest(0, none_of=(_UNIX, _INET, _INET6)),)),
    # Name lookup needs routes. Some builds of bash try the audit protocol.
    CallRule(
        "socket",
        (ArgTest(0, one_of=(_NETLINK,)), ArgTest(2, none_of=(_NETLINK_ROUTE,))),
        quietly=errno.EPROTONOSUPPORT,
    ),
    # A set-user-id file left in a writable folder would run as our user on the host.
    *(
        CallRule(call, (ArgTest(1, any_bit=_SETUID),))
        for call in ("chmod", "fchmod", "creat", "mknod")
    ),
    *(
        CallRule(call, (ArgTest(2, any_bit=_SETUID),))
        for call in ("fchmodat", "fchmodat2", "mknodat")
    ),
    CallRule("open", (ArgTest(1, any_bit=_CREATES), ArgTest(2, any_bit=_SETUID))),
    CallRule("openat", (ArgTest(2, any_bit=_CREATES), ArgTest(3, any_bit=_SETUID))),
)
