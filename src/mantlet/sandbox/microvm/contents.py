"""What is on the guest's two disks: the part of the view that code needs, and the inputs."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import BinaryIO

from mantlet.sandbox.contract import ENVIRONMENT, SCRATCH, Spec, Unavailable
from mantlet.sandbox.microvm import host
from mantlet.sandbox.microvm.disk import Disk
from mantlet.sandbox.view import View, outermost

# Those of them that the host has.
_TOOLS = """
[ awk base64 basename bash bc bzip2 cat chmod cksum cmp column comm cp csplit cut date dd df diff
dirname du echo egrep env expand expr false fgrep find fmt fold free grep gunzip gzip head hexdump
id join jq kill ln ls md5sum mkdir mkfifo mktemp mv nl nproc numfmt od paste patch printenv printf
ps pwd readlink realpath rev rm rmdir sed seq sh sha1sum sha256sum sha512sum shuf sleep sort split
stat tac tail tar tee test timeout touch tr true truncate tsort uname uniq unzip wc which xargs xz
yes zcat zip
"""
_DATA = ("/etc/ld.so.cache", "/usr/lib/locale/C.utf8", "/usr/share/zoneinfo")
_MOUNT_POINTS = ("/dev", "/proc", SCRATCH)
# Parts of a Python installation that running code has no use for.
_UNUSED = re.compile(r"/python3[.\dt]*/(test|idlelib|ensurepip|config-[^/]*)$|\.opt-\d\.pyc$")
_PACKAGES = re.compile(r"/(site|dist)-packages$")
_SHARED_OBJECT = re.compile(r"\.so(\.[\d.]+)?$")
_LIBRARY = re.compile(r"^\t(?:\S+ => )?(/.*) \(0x[0-9a-f]+\)$", re.MULTILINE)
_ASK = "import json, sys; print(json.dumps([sys.prefix + '/pyvenv.cfg', *sys.path]))"


class GuestFiles:
    """Lists the host's files when it is made, and so blocks."""

    def __init__(self, spec: Spec, view: View) -> None:
        self._view = view
        self._hidden = (*spec.protected, str(host.cache_folder()))
        self._system = Disk(self._hidden)
        self.setpriv = host.program("setpriv", "util-linux", host.SYSTEM_PATH)
        self._programs = [self.setpriv, view.python, *_tools()]
        for path in (*self._programs, *_DATA, "/bin/sh", "/bin/bash"):
            self._system.add(path)
        self._add_python(with_packages=spec.python is not None)
        for path in _MOUNT_POINTS:
            self._system.add_folder(path)
        self.inputs = {
            self._mount_point(folder): os.path.realpath(folder) for folder in outermost(spec.inputs)
        }
        """The guest's path of each granted folder, and the host's. The nth is /n on their disk."""
        self.under_scratch = [
            path
            for path in view.paths
            if path.startswith(f"{SCRATCH}/") and path in self._system.entries
        ]
        """Folders of the system disk that the guest's own /tmp would cover."""

    def system_disk(self) -> BinaryIO:
        # An upgrade of any library renews /etc/ld.so.cache, which is among the entries.
        return host.cached("system", self._system.entries, self._write_system)

    def list_inputs(self) -> Disk:
        disk = Disk(self._hidden)
        for number, source in enumerate(self.inputs.values()):
            disk.add_folder(f"/{number}")
            disk.add_copy(source, f"/{number}")
        return disk

    def _add_python(self, *, with_packages: bool) -> None:
        def is_unused(path: str) -> bool:
            return bool(_UNUSED.search(path) or _PACKAGES.search(path))

        python = self._view.python
        for path in json.loads(host.output_of(python, "-I", "-c", _ASK)):
            if self._is_in_view(path) and (with_packages or not _PACKAGES.search(path)):
                self._system.add(path, is_unused)
        for name in ("python", "python3"):
            self._system.add(os.path.join(os.path.dirname(python), name))

    def _is_in_view(self, path: str) -> bool:
        return any(
            Path(path).is_relative_to(shown) for shown in (*self._view.paths, *self._view.links)
        )

    def _mount_point(self, granted: str) -> str:
        if not os.path.isdir(granted):
            raise Unavailable(f"the input {granted} is not a folder. Grant one that exists.")
        for path in (os.path.abspath(granted), os.path.realpath(granted)):
            if any(Path(own).is_relative_to(path) for own in _MOUNT_POINTS):
                break
            # Those under /tmp are made at boot, so that they do not call for another system disk.
            if Path(path).is_relative_to(SCRATCH) or self._system.add_folder(path):
                return path
        raise Unavailable(f"the input {granted} would cover the guest's own. Grant a folder in it.")

    def _write_system(self, image: Path) -> None:
        objects = [
            file.source for file in self._system.files() if _SHARED_OBJECT.search(file.source)
        ]
        ldd = host.program("ldd", "libc-bin")
        # It fails for a script, and still answers for the rest.
        listed = os.fsdecode(host.output_of(ldd, *self._programs, *objects, check=False))
        for library in sorted(set(_LIBRARY.findall(listed))):
            if self._is_in_view(library):
                self._system.add(library)
                if library.endswith("/libc.so.6"):  # which loads this one when a thread exits
                    self._system.add(library.replace("libc.so.6", "libgcc_s.so.1"))
        self._system.write(image)


def _tools() -> list[str]:
    found = (shutil.which(name, path=ENVIRONMENT["PATH"]) for name in _TOOLS.split())
    return [path for path in found if path]
