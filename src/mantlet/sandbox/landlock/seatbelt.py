"""Writes the grants as a profile for Seatbelt, the sandbox of macOS. It has not been run there."""

from collections.abc import Iterable

from mantlet.sandbox.landlock.access import Access, Grant

_BASE = """\
(version 1)
(deny default)
(allow process-fork)
(allow signal (target same-sandbox))
(allow process-info* (target same-sandbox))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read-data file-write-data (subpath "/dev/fd"))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
  (sysctl-name-prefix "kern.os") (sysctl-name "kern.argmax" "kern.boottime" "kern.hostname"
  "kern.maxfilesperproc" "kern.usrstack64" "kern.version" "vm.loadavg"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
"""
_RULES: dict[Access, str] = {
    "list": "(allow file-read-data (literal {}))",
    "read": "(allow file-read* file-map-executable process-exec (subpath {}))",
    "device": "(allow file-read* file-write-data (literal {}))",
    "write": "(allow file-read* file-write* file-map-executable process-exec (subpath {}))",
}


def profile(grants: Iterable[Grant], proxy_port: int | None) -> str:
    """All is denied but the grants and, if there is a proxy, connections to its port."""
    rules = [_RULES[access].format(_quoted(path)) for path, access in grants]
    if proxy_port:
        rules.append(f'(allow network-outbound (remote tcp "localhost:{proxy_port}"))')
    return _BASE + "\n".join([*rules, "(deny file-write-setugid)"])


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
