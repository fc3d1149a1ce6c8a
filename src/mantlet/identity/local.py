"""Without a token, the caller is the OS user together with the client's name."""

import getpass
import os
import sys
from functools import cache, lru_cache

from mantlet.model import Caller


@lru_cache(256)
def local_caller(client: str) -> Caller:
    return Caller(f"local:{_user()}:{client}", _user(), client)


@cache
def _user() -> str:
    if sys.platform == "win32":
        return getpass.getuser()
    import pwd

    # Not from the environment, which whoever starts us can set at will.
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())
