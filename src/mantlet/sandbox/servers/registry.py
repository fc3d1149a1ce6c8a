"""Where the user's packages come from, by the settings of npm, uv and pip.

Only the settings in the tables here reach an install. The rest of those files never does.
Defaults are asked of the tools and registries themselves, so that we name no host of our own.
"""

import configparser
import contextlib
import logging
import os
import re
import ssl
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from mantlet.guards.url.guard import UrlGuard
from mantlet.model import Refused
from mantlet.sandbox.servers.grants import is_under, text_of
from mantlet.sandbox.servers.launchers import Wanted
from mantlet.sandbox.servers.program import CannotConfine

log = logging.getLogger("mantlet")

_NPM_SETTING = re.compile(
    r"(@[^:\s]+:)?registry|cafile|strict-ssl|ignore-scripts|before|min-release-age|legacy-peer-deps"
)
_NPM_LOGIN = re.compile(r"//([^/\s]+)/\S*:(_authToken|_auth|username|_password)")
# uv's settings, each of which is also a variable: `exclude-newer` is UV_EXCLUDE_NEWER.
_UV_SETTINGS = ("exclude-newer", "index-strategy", "prerelease", "native-tls", "system-certs")
_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "cert", "find-links", "no-index")
_PORTS = {"http": 80, "https": 443}
_ASK_SECONDS = 30
_PAGE_BYTES = 64 * 1024
_FILE_LINK = re.compile(rb'"(https://[^/"]+)/[^"]*\.(?:whl|tar\.gz)[#"]')


class Registry(Struct, frozen=True):
    """Where an install may fetch from, and with which settings."""

    places: tuple[str, ...]
    """URLs without their logins, and folders."""
    settings: dict[str, str]
    """For npm the lines of an `.npmrc`, and for uv variables."""
    logins: dict[str, str]
    """More of the same, which no package's own code may see."""

    @property
    def hosts(self) -> list[str]:
        return list(
            dict.fromkeys(_host_of(place) for place in self.places if not place.startswith("/"))
        )

    @property
    def files(self) -> list[str]:
        certificates = (self.settings.get(key) for key in ("cafile", "SSL_CERT_FILE"))
        return [path for path in (*self.places, *certificates) if path and path.startswith("/")]


def npm_registry(
    wanted: Wanted,
    env: Mapping[str, str],
    prefix: Path,
    cwd: str,
    roots: Iterable[str],
    default: Callable[[], str],
) -> Registry:
    """`prefix` is where Node is installed. `default` gives the registry if no setting does."""
    is_pnpm = wanted.launcher in ("pnpm", "pnpx")
    prefixes = ("npm_config_", "pnpm_config_") if is_pnpm else ("npm_config_",)
    pnpm = f"{env.get('XDG_CONFIG_HOME') or '~/.config'}/pnpm"
    given = {
        key if key.startswith("//") else re.sub(r"(?<!^)_", "-", key.lower()): value
        for name, value in env.items()
        if value and name.lower().startswith(prefixes) and (key := name.split("_", 2)[2])
    }
    folders = (Path(cwd), *Path(cwd).parents)
    project = next(
        (folder for folder in folders if (folder / "package.json").is_file()), folders[0]
    )
    files = (
        given.get("globalconfig", prefix / "etc/npmrc"),
        *((f"{pnpm}/rc", f"{pnpm}/auth.ini") if is_pnpm else ()),
        given.get("userconfig", "~/.npmrc"),
        project / ".npmrc",
    )
    found: dict[str, str] = {}
    for text in _texts(files, roots):
        for key, value in re.findall(r"(?m)^[ \t]*([^#;=\s]+)[ \t]*=(.*)$", text):
            value = value.strip().strip("\"'")
            found[key] = re.sub(r"\$\{(\w+)\??\}", lambda match: env.get(match[1], ""), value)
    found |= given | {key: values[-1] for key, values in wanted.settings.items()}
    found["registry"] = found.get("registry") or default()

    settings = {key: value for key, value in found.items() if _NPM_SETTING.fullmatch(key)}
    if cafile := settings.get("cafile"):
        settings["cafile"] = os.path.join(cwd, os.path.expanduser(cafile))
    urls = {key: url for key, url in settings.items() if key.endswith("registry")}
    settings |= {key: _without_login(url) for key, url in urls.items()}
    logins = {key: url for key, url in urls.items() if url != settings[key]}
    authorities = {urlsplit(settings[key]).netloc for key in urls}
    for key, value in found.items():
        if (login := _NPM_LOGIN.fullmatch(key)) and login[1] in authorities:
            logins[key] = value
    return Registry(tuple(settings[key] for key in urls), settings, logins)


def uv_registry(
    wanted: Wanted, env: Mapping[str, str], roots: Iterable[str], default: Callable[[], str]
) -> Registry:
    """uv does not read pip's settings. Here they count where uv's own name no index."""
    user = env.get("XDG_CONFIG_HOME") or "~/.config"
    chosen = env.get("UV_CONFIG_FILE")
    files = [chosen] if chosen else ["/etc/uv/uv.toml", f"{user}/uv/uv.toml"]
    pip = pip_settings(env, user, roots)
    found: dict[str, Any] = {"index-url": pip.get("index-url")}
    extra: list[str] = []
    for text in _texts(files, roots):
        try:
            table = tomllib.loads(text)
            found |= table
            listed = list(table.get("extra-index-url", []))
            for index in table.get("index", []):
                named = f"{index['name']}={index['url']}" if "name" in index else index["url"]
                if index.get("default"):
                    found["index-url"] = named
                elif not index.get("explicit"):
                    listed.append(named)
            extra[:0] = listed
        except (ValueError, KeyError, TypeError, AttributeError):
            raise CannotConfine("uv.toml is not valid. Run uv to see why.") from None
    found |= {key: env[_variable(key)] for key in _UV_SETTINGS if _variable(key) in env}
    found["index-url"] = (
        env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL") or found["index-url"]
    )
    found |= {key: values[-1] for key, values in wanted.settings.items()}
    extra[:0] = f"{env.get('UV_INDEX', '')} {env.get('UV_EXTRA_INDEX_URL', '')}".split()
    extra[:0] = wanted.settings.get("extra-index-url", [])

    settings = {
        _variable(key): str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in found.items()
        if key in _UV_SETTINGS
    }
    if "cert" in pip and "SSL_CERT_FILE" not in env:
        settings["SSL_CERT_FILE"] = os.path.expanduser(pip["cert"])
    indexes = {
        "UV_DEFAULT_INDEX": str(found["index-url"] or default()),
        "UV_INDEX": " ".join(map(str, extra)),
    }
    places: list[str] = []
    logins: dict[str, str] = {}
    for variable, entries in indexes.items():
        for entry in entries.split():
            name, url = re.findall(r"^(?:([\w.-]+)=)?(.*)", entry)[0]
            places.append(place := _place_of(url))
            (settings if place[0] == "/" or place == url else logins)[variable] = entries
            for part in ("username", "password"):
                if (login := _variable(f"index-{name}-{part}")) in env:
                    logins[login] = env[login]
    settings = {key: value for key, value in settings.items() if key not in logins}
    return Registry(tuple(places), settings, logins)


def pip_names_an_index(env: Mapping[str, str], roots: Iterable[str]) -> bool:
    found = pip_settings(env, env.get("XDG_CONFIG_HOME") or "~/.config", roots)
    return any(map(found.get, ("index-url", "extra-index-url")))


def pip_registry(wanted: Wanted, env: Mapping[str, str], roots: Iterable[str]) -> Registry:
    """For pipx, which installs with pip's settings."""
    found = pip_settings(env, env.get("XDG_CONFIG_HOME") or "~/.config", roots)
    found |= {key: " ".join(values) for key, values in wanted.settings.items()}
    indexes = {
        "PIP_INDEX_URL": found.get("index-url") or _any_pip_default(env),
        "PIP_EXTRA_INDEX_URL": found.get("extra-index-url", ""),
    }
    places = {url: _place_of(url) for urls in indexes.values() for url in urls.split()}
    settings = {"PIP_TRUSTED_HOST": found.get("trusted-host", "")}
    if "cert" in found:
        settings |= dict.fromkeys(("PIP_CERT", "SSL_CERT_FILE"), os.path.expanduser(found["cert"]))
    has_login = any(url != place and place[0] != "/" for url, place in places.items())
    if has_login:
        return Registry(tuple(places.values()), settings, indexes)
    return Registry(tuple(places.values()), settings | indexes, {})


def _any_pip_default(env: Mapping[str, str]) -> str:
    homes = (env.get("PIPX_HOME"), "~/.local/share/pipx", "~/.local/pipx")
    shared = (os.path.expanduser(f"{home}/shared/bin/python") for home in homes if home)
    for python in (sys.executable, *shared):
        with contextlib.suppress(CannotConfine):
            return pip_default([python, "-I", "-m", "pip"], env)
    return pip_default(["pip3"], env)


def pip_settings(env: Mapping[str, str], user: str, roots: Iterable[str]) -> dict[str, str]:
    files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf", f"{user}/pip/pip.conf"]
    named = env.get("PIP_CONFIG_FILE")
    parser = configparser.RawConfigParser(strict=False)
    for text in _texts([] if named == os.devnull else filter(None, [*files, named]), roots):
        with contextlib.suppress(configparser.Error):
            parser.read_string(text)
    sections = [parser[name] for name in ("global", "install") if name in parser]
    found = {key.replace("_", "-"): value for section in sections for key, value in section.items()}
    given = {key: env.get(_variable(key, "PIP")) for key in _PIP_SETTINGS}
    return found | {key: value for key, value in given.items() if value}


def _texts(files: Iterable[str | Path], roots: Iterable[str]) -> Iterator[str]:
    """A server that could choose its registry could have our variables sent to any host."""
    for file in map(os.path.expanduser, files):
        beside = os.path.realpath(os.path.dirname(file))
        if not (is_under(beside, roots) or is_under(os.path.realpath(file), roots)):
            yield text_of(file)
        elif os.path.exists(file):
            log.warning("%s is ignored, because the sandboxed server can write it.", file)


def _variable(setting: str, tool: str = "UV") -> str:
    return f"{tool}_" + re.sub(r"\W", "_", setting).upper()


def _place_of(url: str) -> str:
    local = unquote(url.removeprefix("file://"))
    return local if local.startswith("/") else _without_login(url)


def _without_login(url: str) -> str:
    _host_of(url)
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in _PORTS and (host := parts.hostname) and "*" not in host:
            return f"{f'[{host}]' if ':' in host else host}:{parts.port or _PORTS[parts.scheme]}"
    except ValueError:
        pass
    raise CannotConfine("a registry in its settings is not an http or https URL. Correct it.")


def npm_default(npm: str, env: Mapping[str, str]) -> str:
    unset = [f"--userconfig={os.devnull}", f"--globalconfig={os.devnull}/none"]
    return _ask([npm, "config", "get", "registry", *unset], env, r"(https?://\S+)")


def uv_default(uv: str, env: Mapping[str, str]) -> str:
    return _ask([uv, "pip", "install", "--help"], env, r"(?s)--default-index.*?<(https://[^>]+)>")


def pip_default(pip: list[str], env: Mapping[str, str]) -> str:
    return _ask([*pip, "install", "--help"], env, r"(?s)--index-url.*?default\s+(https?://[^\s)]+)")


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
