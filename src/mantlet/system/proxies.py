"""Which proxy, if any, the environment names for a host. No `.netrc` is ever read."""

import base64
import os
from collections.abc import Mapping
from ipaddress import ip_address, ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from msgspec import Struct

_PORTS = {"http": 80, "https": 443}


class UnusableProxy(OSError):
    """The message names the variable, and not its value, which may hold a password."""


class Proxy(Struct, frozen=True):
    """An HTTP proxy."""

    scheme: str
    host: str
    port: int
    headers: Mapping[str, str]
    """Its login, if it has one."""


def proxy_for(
    scheme: str, host: str, port: int, environment: Mapping[str, str] = os.environ
) -> Proxy | None:
    """`None` means a direct connection. Raises `UnusableProxy`."""
    variable = f"{scheme.upper()}_PROXY"
    if not (value := _setting(environment, variable)):
        return None
    host = host.lower().rstrip(".")
    exempt = _setting(environment, "NO_PROXY").lower().replace(",", " ").split()
    if _is_this_machine(host) or any(_covers(entry, host, port) for entry in exempt):
        return None
    try:
        return _parse(value)
    except ValueError:
        raise UnusableProxy(
            f"{variable} is not an http:// or https:// URL. Mend it, or add the host to NO_PROXY"
        ) from None


def _setting(environment: Mapping[str, str], variable: str) -> str:
    """The lower-case name wins, as it does for curl and Python."""
    return environment.get(variable.lower(), environment.get(variable, "")).strip()


def _parse(value: str) -> Proxy:
    url = urlsplit(value if "://" in value else f"http://{value}")
    if url.scheme not in _PORTS or not url.hostname:
        raise ValueError
    headers = {}
    if url.username:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return Proxy(url.scheme, url.hostname, url.port or _PORTS[url.scheme], headers)


def _is_this_machine(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _covers(entry: str, host: str, port: int) -> bool:
    """An entry is `*`, a domain with its subdomains, an address or a range, and maybe a port."""
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port != str(port):
            return False
    try:
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith(f".{entry.lstrip('*').strip('.')}")
