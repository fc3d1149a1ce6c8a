"""The HTTP client for Mantlet's own requests to configured servers and providers."""

import contextlib
import socket
from collections.abc import Mapping
from functools import partial

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from mantlet import __version__
from mantlet.system.certificates import tls_context
from mantlet.system.proxies import UnusableProxy, proxy_for

NETWORK_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)

_CONNECT_SECONDS = 30
_IDLE_SECONDS = 4  # Node and uvicorn hang up after 5, and a POST that crosses that is lost
_PROXY_REMEDY = "Check HTTPS_PROXY and HTTP_PROXY, or add the host to NO_PROXY"


def http_client(
    headers: Mapping[str, str] | None = None, *, resolver: AbstractResolver | None = None
) -> aiohttp.ClientSession:
    """Follows the proxy variables, trusts the system's certificates and keeps no cookie.

    Only connecting has a time limit. Pass `allow_redirects=False` with each request.
    A `resolver` that checks addresses is also asked for a host that is reached through a proxy.
    The proxy then looks the name up again, and may get another answer.
    """
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(
            limit=0, keepalive_timeout=_IDLE_SECONDS, ssl=tls_context(), resolver=resolver
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS),
        headers={"user-agent": f"mantlet/{__version__}", **(headers or {})},
        # aiohttp's own `trust_env` would also send logins from .netrc.
        middlewares=(partial(_through_proxy, resolver),),
    )


async def _through_proxy(
    resolver: AbstractResolver | None,
    request: aiohttp.ClientRequest,
    send: aiohttp.ClientHandlerType,
) -> aiohttp.ClientResponse:
    url = request.url
    if proxy := proxy_for(url.scheme, url.raw_host or "", url.port or 0):
        if resolver is not None:
            with contextlib.suppress(OSError):  # often only the proxy can look up outside names
                await resolver.resolve(url.raw_host or "", url.port or 0, socket.AF_UNSPEC)
        address = URL.build(scheme=proxy.scheme, host=proxy.host, port=proxy.port)
        request.update_proxy(address, None, proxy.headers)
        if not request.is_ssl():  # there is no CONNECT to carry the login
            request.headers.update(proxy.headers)
    return await send(request)


def cause_of(error: BaseException) -> str:
    """Why a request failed. The library's own text holds the URL, which may hold a secret."""
    match error:
        case UnusableProxy():
            return str(error)
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}. {_PROXY_REMEDY}"
        case aiohttp.ClientProxyConnectionError():
            return f"the proxy accepts no connection. {_PROXY_REMEDY}"
        case aiohttp.ClientConnectorCertificateError():
            return (
                "TLS failed: its certificate is not trusted. If it is your company's, add the "
                "authority to the system's store or to SSL_CERT_FILE"
            )
        case aiohttp.ClientSSLError():
            return "TLS failed"
        case aiohttp.ClientConnectorDNSError():
            return "its name is unknown"
        case aiohttp.ClientConnectorError():
            return "it accepts no connection"
    return "timed out" if isinstance(error, TimeoutError) else "the connection broke"
