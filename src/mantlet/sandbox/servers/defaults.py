"""What we ask the package tools and registries themselves, so that we name no host of our own."""

import contextlib
import os
import re
import ssl
import subprocess
from collections.abc import Mapping

from mantlet.guards.url.guard import UrlGuard
from mantlet.model import Refused
from mantlet.sandbox.servers.program import CannotConfine
from mantlet.sandbox.servers.registry import Registry

_ASK_SECONDS = 30
_PAGE_BYTES = 64 * 1024
_FILE_LINK = re.compile(rb'"(https://[^/"]+)/[^"]*\.(?:whl|tar\.gz)[#"]')


def npm_default(npm: str, env: Mapping[str, str]) -> str:
    unset = [f"--userconfig={os.devnull}", f"--globalconfig={os.devnull}/none"]
    return _ask([npm, "config", "get", "registry", *unset], env, r"(https?://\S+)")


def uv_default(uv: str, env: Mapping[str, str]) -> str:
    return _ask([uv, "pip", "install", "--help"], env, r"(?s)--default-index.*?<(https://[^>]+)>")


def _ask(command: list[str], env: Mapping[str, str], answer: str) -> str:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        path = {"PATH": env.get("PATH", os.defpath)}
        said = subprocess.run(command, env=path, cwd="/", capture_output=True, timeout=_ASK_SECONDS)
        if found := re.search(answer, said.stdout.decode(errors="replace")):
            return found[1]
    raise CannotConfine(f"{command[0]} did not name its default registry. Configure one for it.")


async def file_hosts(registry: Registry, package: str) -> list[str]:
    """A Python index may keep its files on another host, which its page for a package shows."""
    import aiohttp

    tls = ssl.create_default_context(cafile=registry.settings.get("SSL_CERT_FILE"))
    name, hosts = re.sub(r"[-_.]+", "-", package).lower(), []
    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_ASK_SECONDS)) as http:
        for index in (place for place in registry.places if not place.startswith("/")):
            with contextlib.suppress(aiohttp.ClientError, TimeoutError):
                url = f"{index.rstrip('/')}/{name}/"
                async with http.get(url, ssl=tls, allow_redirects=False) as reply:
                    page = b""
                    while len(page) < _PAGE_BYTES and (more := await reply.content.readany()):
                        page += more
                hosts += linked_hosts(page)
    return hosts


def linked_hosts(page: bytes) -> list[str]:
    """Public hosts only: an index cannot open the way to anything private."""
    hosts = []
    for origin in dict.fromkeys(_FILE_LINK.findall(page)):
        with contextlib.suppress(Refused, ValueError):
            [host] = UrlGuard().check(origin.decode())
            hosts += [f"{host.name}:443"] if re.fullmatch(r"[a-z0-9.-]+", host.name) else []
    return hosts
