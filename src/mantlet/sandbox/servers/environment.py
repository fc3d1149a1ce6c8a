"""The variables of a sandboxed program, before its own are added."""

import os
from collections.abc import Mapping

from mantlet.sandbox.contract import SCRATCH
from mantlet.sandbox.servers.grants import Grants

_LOCALE = ("LANG", "LC_ALL", "LC_CTYPE", "TZ")
# Each names certificates to trust, which the program must then be able to read.
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
)


def base_environment(grants: Grants, own: Mapping[str, str]) -> dict[str, str]:
    """`own` is the server's `env`, of which only the locale and the certificates are taken."""
    given = {**os.environ, **own}
    env = {name: given[name] for name in (*_LOCALE, *_CERTIFICATES) if name in given}
    for name in _CERTIFICATES:
        for path in filter(os.path.isabs, env.get(name, "").split(":")):
            grants.show(path)
    return {"HOME": SCRATCH, "TMPDIR": SCRATCH, "LANG": "C.UTF-8", **env}
