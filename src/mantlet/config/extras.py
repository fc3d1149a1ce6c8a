"""Which of Mantlet's optional extras a config needs, and whether they are installed."""

from collections.abc import Iterator, Mapping
from importlib.util import find_spec

from mantlet.config import profiles, sandbox
from mantlet.config.loading import Config
from mantlet.model import SetupError

MODULES = {
    "wasm": ("wasmtime", "componentize_py"),
    "names": ("presidio_analyzer", "spacy"),
    "vault": ("hvac",),
    "otel": ("opentelemetry.sdk", "opentelemetry.exporter.otlp.proto.http"),
    "s3": ("boto3",),
    "postgres": ("psycopg",),
}
_POSTGRES = ("postgresql://", "postgres://")


def require(config: Config) -> None:
    """Raise a `SetupError` that names every missing extra, with the keys that need it."""
    missing = [(extra, key) for extra, key in needed(config) if not _is_installed(extra)]
    if missing:
        extras = ",".join(dict.fromkeys(extra for extra, _ in missing))
        lines = [f"{key} needs the `{extra}` extra." for extra, key in missing]
        raise SetupError("\n".join([*lines, f"Install it with: pip install 'mantlet[{extras}]'"]))


def needed(config: Config) -> Iterator[tuple[str, str]]:
    """Each extra, with a key that calls for it."""
    settings, dlp = config.settings, config.settings.dlp
    databases = {"state": config.state}
    databases |= {f"records.{name}": kind.database or "" for name, kind in settings.records.items()}
    if settings.telemetry.otlp_endpoint is not None:
        yield "otel", "telemetry.otlp_endpoint"
    if settings.audit.s3 is not None:
        yield "s3", "audit.s3"
    if dlp.vault == "hashicorp":
        yield "vault", "dlp.vault"
    if not settings.servers and _finds_names(dlp.all_actions):
        yield "names", "finding names or places"
    for name, server in settings.servers.items():
        databases[f"servers.{name}.database"] = server.database or ""
        if server.builtin == "code" and "wasm" in sandbox.tiers_of(server).values():
            yield "wasm", f"the sandbox of servers.{name}"
        if _finds_names(
            {**dlp.all_actions, **profiles.dlp_of(server), **dlp.actions, **server.dlp}
        ):
            yield "names", f"finding names or places for servers.{name}"
    yield from (("postgres", key) for key, url in databases.items() if url.startswith(_POSTGRES))


def _finds_names(actions: Mapping[str, str]) -> bool:
    return any(actions.get(kind, "allow") != "allow" for kind in ("name", "place"))


def _is_installed(extra: str) -> bool:
    try:
        return all(find_spec(module) for module in MODULES[extra])
    except ImportError:  # the package above it is missing
        return False
