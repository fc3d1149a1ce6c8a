"""The host's checks on the files that go into a sandbox, and on the names that come out."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from mantlet.model import Refused
from mantlet.sandbox.contract import Limits

MOST_FILES_IN = 1000
_NAME_BYTES, _PART_BYTES = 1024, 255


def is_plain_name(name: object) -> bool:
    """Whether it is a relative path that stays in its folder, and that reads as what it is."""
    if not (isinstance(name, str) and name.isprintable()) or "\\" in name or name[1:2] == ":":
        return False
    encoded = name.encode()
    return len(encoded) <= _NAME_BYTES and all(
        part not in (b"", b".", b"..") and len(part) <= _PART_BYTES for part in encoded.split(b"/")
    )


def check_files(files: Mapping[str, bytes], limits: Limits) -> None:
    """Raise `Refused` unless all of them can be put into a working folder."""
    if len(files) > MOST_FILES_IN:
        raise unplaced(f"a run takes at most {MOST_FILES_IN} files. Pack them into an archive.")
    for name, content in files.items():
        if not is_plain_name(name):
            raise unplaced(
                f"{name!r:.80} cannot name a file. Use a short relative path such as "
                "data/sales.csv, with no `..`, backslash or control character."
            )
        if not isinstance(content, bytes):
            raise unplaced(f"the content of {name!r} must be text or bytes.")
        if any(str(folder) in files for folder in PurePosixPath(name).parents):
            raise unplaced(f"{name!r} is inside another of the files. Rename one of them.")
    if sum(map(len, files.values())) > limits.disk_mb << 20:
        raise unplaced(
            f"the files are larger than the working folder's {limits.disk_mb} MB. Send less, or "
            "have the operator raise disk_mb."
        )


def unplaced(problem: str) -> Refused:
    """The refusal of a job whose files did not reach its working folder."""
    return Refused("sandbox.files", f"{problem} Nothing was run.")
