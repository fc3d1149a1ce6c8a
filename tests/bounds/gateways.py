"""Real gateways for the probes."""

import asyncio
import contextlib
import socket
from pathlib import Path

from mantlet import config
from mantlet.gateway import setup
from mantlet.gateway.http.server import HttpServer
from mantlet.identity.bearer import Authenticator
from mantlet.model import Refused
from tests.support.clients import StdioClient, rule_of
from tests.support.configs import scripted, write_config
from tests.support.tokens import Issuer


def accepted(reply):
    if "error" in reply or reply["result"].get("isError"):
        raise Refused(rule_of(reply), str(reply)[:500])
    return True


@contextlib.contextmanager
def over_stdio(server=None, **settings):
    servers = {"one": server or scripted("handshake")}
    file = write_config(Path.cwd(), servers, state="state", **settings)
    with StdioClient(["-c", file]) as client:
        client.open()
        yield client


@contextlib.asynccontextmanager
async def over_http():
    """In this process, so that a lowered constant holds. Gives the port and the token issuer."""
    issuer, servers = Issuer(Path.cwd()), {"one": scripted("handshake")}
    policy = "permit (principal, action, resource);"
    file = write_config(Path.cwd(), servers, state="state", policy=policy, auth=issuer.settings)
    loaded = config.load(str(file))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with setup.running(loaded, one_client=False) as running:
            auth = Authenticator(loaded.settings.auth, running.store)
            http_server = HttpServer(running.gateway, loaded.settings, auth, running.is_ready)
            serving = asyncio.create_task(http_server.serve(listener))
            try:
                yield listener.getsockname()[1], issuer
            finally:
                serving.cancel()
                await asyncio.wait([serving])
                await auth.close()
