"""Each person's own account, through a real gateway. The providers and the servers are mocks."""

import contextlib
import html
import http.client
import re
import secrets
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest

from mantlet.admin import remote_servers
from mantlet.model import SetupError
from tests.support.clients import HttpClient, text_of
from tests.support.configs import audit_records, write_config
from tests.support.oauth_server import oauth_server
from tests.support.processes import announced
from tests.support.programs import MANTLET
from tests.support.tokens import Issuer

pytestmark = pytest.mark.slow

PUBLIC = "https://gateway.example"
MARKUP = "<img src=x onerror=alert(1)>"


def with_sessions(server):
    """Have it open sessions. Returns the method, the session and the key of each request."""
    shown, answer = [], server.answer

    def noting(path, fields, headers):
        status, body, more = answer(path, fields, headers)
        method, session = fields.get("method"), headers["Mcp-Session-Id"]
        if method == "initialize":
            more["Mcp-Session-Id"] = session = secrets.token_hex(8)
        shown.append((method, session, headers["Authorization"].removeprefix("Bearer ")))
        return status, body, more

    server.answer = noting
    return shown


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    with oauth_server() as login, oauth_server() as notes, oauth_server() as crm:
        issuer = Issuer(
            folder, issuer=login.origin, audience=f"{PUBLIC}/mcp", browser={"client_id": "pages"}
        )
        servers = {
            "notes": {"url": notes.url, "account": "oauth"},
            "crm": {"url": crm.url, "account": "api_key"},
            "tenant": {"url": f"{crm.url}?tenant=2", "account": "api_key"},
        }
        everything = "permit (principal, action, resource);"
        config = write_config(
            folder, servers, policy=everything, auth=issuer.settings, state=folder / "state"
        )
        shown = with_sessions(crm)
        with announced([*MANTLET, "serve", "-c", config, "--port", "0"]) as gateway:
            yield SimpleNamespace(**locals())


class Person:
    """Has a browser, for which the gateway's public address leads to loopback."""

    def __init__(self, team):
        self.team, self.name, self.cookie = team, f"user-{secrets.token_hex(3)}", ""

    def client(self, client_id="editor", revision="stateless", capabilities=None, **about):
        token = self.team.issuer.token(self.name, client_id=client_id)
        headers = {"Authorization": f"Bearer {token}"}
        url = self.team.gateway.url
        return HttpClient(url, revision, headers=headers, capabilities=capabilities or {}, **about)

    def says(self, tool, **about):
        """The text of a result or of an error."""
        with self.client(**about) as client:
            reply = client.request("tools/call", {"name": tool, "arguments": {}})
        return text_of(reply["result"]) if "result" in reply else reply["error"]["message"]

    def link(self, server, **about):
        return re.search(r"https://\S+", self.says(f"{server}__read", **about))[0]

    def step(self, url, form=None):
        is_ours, parts = url.startswith(PUBLIC), urlsplit(url)
        target = urlsplit(self.team.gateway.url) if is_ours else parts
        assert target.hostname == "127.0.0.1"
        self.team.login._issue = lambda *_: self.team.issuer.token(self.name, client_id="pages")
        headers = {"Host": parts.netloc, "Cookie": self.cookie} if is_ours else {}
        with contextlib.closing(http.client.HTTPConnection(target.netloc, timeout=30)) as to:
            path = f"{parts.path}?{parts.query}"
            to.request("POST" if form else "GET", path, form and urlencode(form), headers)
            page = to.getresponse()
            page.text, page.url = page.read().decode(), url
        if cookie := page.headers["Set-Cookie"]:
            self.cookie = cookie.partition(";")[0]
        page.location = page.headers["Location"]
        hidden = re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', page.text)
        page.fields = {name: html.unescape(value) for name, value in hidden}
        return page

    def open(self, url, form=None):
        page = self.step(url, form)
        return self.open(page.location) if page.location else page

    def submit(self, url, action, **more):
        return self.open(url, {**self.open(url).fields, "action": action, **more})

    def store_key(self):
        self.team.crm.access[key := secrets.token_hex(12)] = "read"
        assert self.submit(self.link("crm"), "store_key", key=f" {key}\n").status == 200
        return key

    def manage(self, server, action, **more):
        csrf = self.open(f"{PUBLIC}/accounts").fields["csrf"]
        form = {"csrf": csrf, "action": action, **more}
        return self.open(f"{PUBLIC}/accounts/servers/{server}", form)


@pytest.fixture
def ann(team):
    return Person(team)


@pytest.fixture
def bob(team):
    return Person(team)


def test_a_person_connects_and_disconnects_and_both_are_audited(team, ann, bob):
    assert "Connected." in ann.submit(ann.link("notes"), "sign_in").text
    issued = team.notes.issued[-2:]
    assert ann.says("notes__read") == "done"
    assert "has not connected" in bob.says("notes__read")
    assert "Connected." not in ann.manage("notes", "disconnect").text
    assert "has not connected" in ann.says("notes__read")
    assert not {*team.notes.access, *team.notes.refresh} & {*issued}
    records = [record for record in audit_records(team.config) if record["event"] == "account"]
    actions = [record["action"] for record in records if record["caller"]["subject"] == ann.name]
    assert actions == ["connected", "allowed", "disconnected"]
    assert not any(token in team.gateway.stderr + str(records) for token in issued)


@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_all_of_a_persons_traffic_carries_their_own_key(team, ann, bob, revision):
    keys = {ann: ann.store_key(), bob: bob.store_key()}
    for person in (ann, bob, ann):
        with person.client(revision=revision) as client:
            client.open()
            assert "crm__read" in [tool["name"] for tool in client.listed()]
            assert keys[person] not in text_of(client.call("crm__echo"))
        session = [session for method, session, _ in team.shown if method == "tools/call"][-1]
        # Its handshake, its lists and its listening stream are all in that session.
        assert {key for _, within, key in team.shown if within == session} == {keys[person]}
    stored = b"".join(file.read_bytes() for file in team.folder.glob("state/mantlet.*"))
    assert not any(key.encode() in stored for key in keys.values())


def test_a_list_is_not_kept_for_another_person_or_client(ann, bob):
    ann.store_key()
    visits = (ann.client(), True), (bob.client(), False), (ann.client("other"), False)
    for client, may_see in visits:
        with client:
            assert ("crm__read" in [tool["name"] for tool in client.listed()]) == may_see


def test_a_key_is_not_sent_to_a_server_whose_url_differs_by_its_query(ann):
    ann.store_key()
    assert "has not connected" in ann.says("tenant__read")


def test_login_points_to_the_page(team):
    with pytest.raises(SetupError, match=f"{PUBLIC}/accounts"):
        remote_servers.find("notes", str(team.config))


def test_each_client_needs_its_own_consent(ann):
    ann.store_key()
    link = ann.link("crm", client_id="other", name=MARKUP)
    page = ann.open(link)
    assert html.escape(MARKUP) in page.text
    assert MARKUP not in page.text
    assert "has not connected" in ann.says("crm__read", client_id="other")
    ann.submit(link, "allow")
    assert ann.says("crm__read", client_id="other") == "done"
    ann.manage("crm", "withdraw", client="other")
    assert "has not connected" in ann.says("crm__read", client_id="other")
    assert ann.says("crm__read") == "done"


def test_a_client_that_never_asked_cannot_be_allowed(ann):
    ann.store_key()
    ann.manage("crm", "allow", client="stranger")
    assert "has not connected" in ann.says("crm__read", client_id="stranger")


def test_a_link_that_is_passed_on_connects_nothing_for_its_sender(ann, bob):
    link = ann.link("notes")
    page = bob.open(link)
    assert (page.status, "made for someone else" in page.text) == (403, True)
    assert "Connected." in bob.submit(link.partition("&for=")[0], "sign_in").text
    assert "has not connected" in ann.says("notes__read")


def test_only_the_visit_that_agreed_can_finish_and_only_once(team, ann, bob):
    link = ann.link("notes")
    provider = ann.step(link, {**ann.open(link).fields, "action": "sign_in"}).location
    back = bob.step(provider).location
    assert bob.step(back).status == 403
    elsewhere = Person(team)
    elsewhere.name = ann.name
    for other in (bob, elsewhere):
        other.open(f"{PUBLIC}/accounts")
        assert other.step(back).status == 403
    assert ann.step(back.replace("state=", "state=x")).status == 403
    assert "has not connected" in ann.says("notes__read")
    assert [ann.step(back).status for _ in range(2)] == [303, 403]


def test_a_sign_in_to_the_pages_belongs_to_the_browser_that_began_it(ann, bob):
    back = ann.step(ann.step(f"{PUBLIC}/accounts").location).location
    assert bob.step(back).status == 400
    bob.step(f"{PUBLIC}/accounts")
    assert bob.step(back).status == 400
    assert ann.name in ann.open(back).text


def test_the_consent_page_meets_the_checklist(team, ann, bob):
    link = ann.link("notes")
    cookie = ann.step(link).headers["Set-Cookie"]
    assert re.fullmatch(r"__Host-mantlet=\S+; Path=/; HttpOnly; SameSite=Lax; Secure", cookie)
    before, page = len(team.notes.sent_to("/registration")), ann.open(link)
    for shown in ("editor", "read", team.notes.origin, f"{PUBLIC}/accounts/servers/notes/callback"):
        assert f"<code>{shown}</code>" in page.text
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    form = {**page.fields, "action": "sign_in"}
    for csrf in ("", "é", bob.open(f"{PUBLIC}/accounts").fields["csrf"]):
        assert ann.step(link, {**form, "csrf": csrf}).status == 403
    assert ann.step(link, {**form, "scopes": "less"}).status == 409
    assert len(team.notes.sent_to("/registration")) == before


def test_a_step_up_shows_and_asks_for_the_old_scopes_and_the_new(ann):
    ann.submit(link := ann.link("notes"), "sign_in")
    assert link in ann.says("notes__write")
    assert sorted(ann.open(link).fields["scopes"].split()) == ["read", "write"]
    ann.submit(link, "sign_in")
    assert ann.says("notes__write") == "done"


def test_a_call_offers_the_page_and_goes_on_once_the_key_is_stored(team, ann):
    team.crm.access[key := secrets.token_hex(12)] = "read"
    with ann.client(revision="handshake", capabilities={"elicitation": {"url": {}}}) as client:
        client.open()
        call = client.start("tools/call", {"name": "crm__read", "arguments": {}})
        question = client.expect("elicitation/create")
        client.send({"id": question["id"], "result": {"action": "accept"}})
        ann.submit(question["params"]["url"], "store_key", key=key)
        assert text_of(client.reply_to(call)["result"]) == "done"


def test_a_bad_or_refused_key_says_what_to_do(team, ann):
    link = ann.link("crm")
    for key in ("", "a\r\nb: c", "é", "x" * 8193):
        assert ann.submit(link, "store_key", key=key).status == 400
    del team.crm.access[ann.store_key()]
    assert f"refused the user's API key (HTTP 401). Ask the user to open {link}" in ann.says(
        "crm__read"
    )
    assert ann.open(f"{PUBLIC}/accounts/servers/unknown").status == 404
