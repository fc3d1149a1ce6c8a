import contextlib
import re
import socket

import aiohttp
import pytest

from mantlet.admin.console.server import serving
from mantlet.admin.console.verification import Verification
from mantlet.audit import AuditLog
from mantlet.known_clients import CLIENTS
from mantlet.store import open_store
from tests.hooks.agent import make_home


class Visitor:
    """A client that sends what a browser would, unless it is told otherwise."""

    def __init__(self, access, http):
        self.access, self.http = access, http
        self.origin = f"http://{access.hosts[0]}"
        self.home, self.cookie, self.csrf = "/", None, ""

    async def send(self, method, path, data=None, headers=()):
        usual = {"Cookie": self.cookie, "Origin": self.origin, "Sec-Fetch-Site": "same-origin"}
        sent = {name: value for name, value in (usual | dict(headers)).items() if value}
        url = self.origin + (path if path.startswith("/") else self.home + path)
        response = await self.http.request(
            method, url, data=data, headers=sent, allow_redirects=False
        )
        response.page = await response.text()
        return response

    async def sign_in(self):
        response = await self.send("POST", "/", {"link": self.access.new_link()})
        self.home = response.headers["Location"]
        self.cookie = response.headers["Set-Cookie"].partition(";")[0]
        [self.csrf] = await self.fields("callers", "csrf", count=1)
        return response

    def become(self, person):
        """Go on as somebody who has signed in at a team's provider."""
        name, _, cookie = self.cookie.partition("=")
        self.access.session(name, {name: cookie}).person = person

    async def read(self, path):
        response = await self.send("GET", path)
        assert response.status == 200, response.page
        return response.page

    async def fields(self, path, name, count=None):
        return re.findall(f'name="{name}" value="([^"]*)"', await self.read(path))[:count]

    async def form(self, path):
        """The hidden fields of a page that has one card, as they are now."""
        return dict(re.findall(r'hidden" name="([^"]*)" value="([^"]*)"', await self.read(path)))

    async def submit(self, path, **form):
        """The page that a change leads to."""
        response = await self.send("POST", path, {"csrf": self.csrf, **form})
        assert response.status == 303, response.page
        return await self.read(response.headers["Location"])


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The first page reads the clients' configs in the home folder, and in this one."""
    for client in CLIENTS:
        monkeypatch.delenv(client.moved_by[0], raising=False)
    monkeypatch.chdir(folder := make_home(tmp_path, monkeypatch))
    return folder


@pytest.fixture
async def visit(monkeypatch):
    """Start a console in this process, and sign in. Verifying takes a process, so it is opt-in."""
    async with contextlib.AsyncExitStack() as stack:

        async def visit(config=None, *, verify=False):
            if not verify:
                monkeypatch.setattr(Verification, "keep_verifying", _nothing)
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            access = await stack.enter_async_context(serving(config and str(config), listener))
            http = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
            visitor = Visitor(access, await stack.enter_async_context(http))
            await visitor.sign_in()
            return visitor

        yield visit


async def _nothing(_):
    pass


@pytest.fixture
def store(state_folder):
    with contextlib.closing(open_store(str(state_folder))) as store:
        yield store


@pytest.fixture
async def log(store):
    return await AuditLog.open(store)
