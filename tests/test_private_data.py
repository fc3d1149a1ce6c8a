"""Private data between real servers: the client sees tokens, and the servers see the values."""

import base64
import json
import random
import re
import string
import subprocess
import sys
import time

import psycopg
import pytest
from aiosmtpd.controller import Controller
from mcp import Client, StdioServerParameters, types

from tests.support.clients import rule_of, text_of
from tests.support.configs import audit_records, write_config
from tests.support.processes import free_port
from tests.support.programs import MANTLET, ROOT, node_env, require
from tests.support.vault import hashicorp_vault  # noqa: F401

pytestmark = pytest.mark.slow

CUSTOMERS = [
    ("first.buyer@example.com", "+1 415 867 5309", 4111111111111111),
    ("second.buyer@example.org", "+44 20 7946 0958", 5555555555554444),
]
ADDRESS = CUSTOMERS[0][0]
QUERY = "SELECT email, phone, card FROM customers ORDER BY email"
TOKEN = re.compile(r"<REDACTED_([A-Z]+)_[a-z2-7]{26}>")
CANNOT_ASK = {"capabilities": {}}

on_both_vaults = pytest.mark.parametrize("dlp", ["state", "hashicorp"], indirect=True)


class Inbox:
    def __init__(self):
        self.port = free_port()
        self.recipients = []

    async def handle_DATA(self, server, session, envelope):
        self.recipients += envelope.rcpt_tos
        return "250 OK"


@pytest.fixture
def inbox():
    inbox = Inbox()
    smtp = Controller(inbox, hostname="127.0.0.1", port=inbox.port, server_hostname="localhost")
    smtp.start()
    yield inbox
    smtp.stop()


@pytest.fixture
def shop(postgres, inbox):
    database = postgres.create_database()
    with psycopg.connect(database) as connection:
        connection.execute("CREATE TABLE customers (email text, phone text, card numeric)")
        connection.cursor().executemany("INSERT INTO customers VALUES (%s, %s, %s)", CUSTOMERS)
    return {
        "db": {"builtin": "sql", "database": database},
        "mail": {
            "command": [sys.executable, ROOT / "tests" / "servers" / "mail.py", str(inbox.port)],
            "tools": {"send": {"labels": ["outward"], "args": {"to": {"restore": ["email"]}}}},
        },
    }


@pytest.fixture
def dlp(request, monkeypatch):
    if request.param != "hashicorp":
        return {"vault": request.param}
    server = request.getfixturevalue("hashicorp_vault")
    monkeypatch.setenv("VAULT_TOKEN", server.token)
    return {"vault": "hashicorp", "vault_url": server.url, "vault_token": "${VAULT_TOKEN}"}


def approvals(folder, *words):
    command = [*MANTLET, "approvals", *words, "-c", folder / "mantlet.toml"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def held(result):
    decision = result["_meta"]["mantlet/decision"]
    assert (decision["outcome"], decision["rule"]) == ("hold", "dlp.needs_approval")
    return decision["id"]


def first_address(client):
    return client.call("db__query", sql=QUERY)["structuredContent"]["rows"][0]["email"]


def assert_no_trace(values, state_folder, *clients):
    files = {path: path.read_bytes() for path in state_folder.rglob("*") if path.is_file()}
    records = audit_records()
    assert files
    assert records
    places = {
        **files,
        "audit export": json.dumps(records).encode(),
        "stderr": "".join(client.stderr for client in clients).encode(),
        "stdout": b"".join(line for client in clients for line in client.lines),
    }
    assert [(at, it) for at in places for it in values if str(it).encode() in places[at]] == []


@on_both_vaults
def test_mail_to_a_token_arrives_only_after_approval_and_once(
    gateway, shop, dlp, inbox, tmp_path, state_folder
):
    client = gateway(shop, dlp=dlp, client=CANNOT_ASK)
    other = gateway(shop, "stateless", dlp=dlp, client={**CANNOT_ASK, "name": "other-client"})

    result = client.call("db__query", sql=QUERY)
    rows = result["structuredContent"]["rows"]
    assert json.loads(text_of(result)) == result["structuredContent"]
    kinds = [TOKEN.fullmatch(cell)[1] for row in rows for cell in row.values()]
    assert kinds == ["EMAIL", "PHONE", "CARD"] * 2
    assert first_address(client) == rows[0]["email"] != first_address(other)

    mail = {"to": rows[0]["email"], "body": "Your order has shipped."}
    approval = held(client.call("mail__send", **mail))
    assert held(client.call("mail__send", **mail)) == approval
    assert ADDRESS in approvals(tmp_path, "list", "--json")
    approvals(tmp_path, "approve", approval, "--yes")

    assert held(client.call("mail__send", **mail | {"body": "Changed."})) != approval
    assert held(client.call("mail__send", **mail | {"to": rows[1]["email"]})) != approval
    assert rule_of(other.call("mail__send", **mail)) == "dlp.unknown_token"
    assert held(other.call("mail__send", **mail | {"to": first_address(other)})) != approval
    for misplaced in ({"body": mail["to"]}, {"to": rows[0]["phone"]}):
        assert rule_of(client.call("mail__send", **mail | misplaced)) == "dlp.not_restorable"
    assert inbox.recipients == []

    assert client.call("mail__send", **mail)["structuredContent"] == {"to": mail["to"]}
    assert held(client.call("mail__send", **mail)) != approval
    assert inbox.recipients == [ADDRESS]
    assert_no_trace([it for row in CUSTOMERS for it in row], state_folder, client, other)


@on_both_vaults
def test_an_expired_token_is_refused_like_one_that_never_was(gateway, shop, dlp, inbox):
    client = gateway(shop, dlp=dlp | {"ttl_seconds": 2}, client=CANNOT_ASK)
    client.listed()
    token = first_address(client)
    held(client.call("mail__send", to=token, body="In time."))
    time.sleep(3)

    expired = client.call("mail__send", to=token, body="In time.")
    invented = client.call("mail__send", to=f"<REDACTED_EMAIL_{'a' * 26}>", body="In time.")

    assert rule_of(expired) == "dlp.unknown_token"
    assert text_of(expired) == text_of(invented)
    assert first_address(client) != token
    assert inbox.recipients == []


def test_a_token_goes_back_to_its_database_without_approval(gateway, shop):
    client = gateway({"db": shop["db"]}, client=CANNOT_ASK)
    first = client.call("query", sql=QUERY)["structuredContent"]["rows"][0]

    found = client.call("query", sql=f"SELECT * FROM customers WHERE email = '{first['email']}'")

    assert found["structuredContent"]["rows"] == [first]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_the_official_client_approves_and_validates_the_receipt(shop, inbox, tmp_path, mode):
    questions = []

    async def accept(context, params):
        questions.append((params.message, list(inbox.recipients)))
        answer = dict.fromkeys(params.requested_schema["properties"], True)
        return types.ElicitResult(action="accept", content=answer)

    words = [*MANTLET[1:], "run", "-c", str(write_config(tmp_path, shop))]
    command = StdioServerParameters(command=MANTLET[0], args=words, env=node_env())
    async with Client(command, mode=mode, elicitation_callback=accept) as client:
        rows = (await client.call_tool("db__query", {"sql": QUERY})).structured_content["rows"]
        receipt = await client.call_tool("mail__send", {"to": rows[0]["email"], "body": "Hello."})

    [(question, sent_before)] = questions
    assert ADDRESS in question
    assert (sent_before, inbox.recipients) == ([], [ADDRESS])
    assert receipt.structured_content == {"to": rows[0]["email"]}


def noise(length):
    return "".join(random.Random(length).choices(string.ascii_letters + string.digits, k=length))


ACCESS_TOKEN, PASSWORD, KEY_LINES = "ghp_" + noise(36), noise(18), [noise(64), noise(60)]
SECRETS = [ACCESS_TOKEN, PASSWORD, *KEY_LINES]
BEGIN, END = (f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END"))
KEY = "\n".join([BEGIN, *KEY_LINES, END, ""])
FILES = {
    "settings.txt": (
        f"# Größe, ナレッジ, 🔑, e\u0301\nGITHUB_TOKEN={ACCESS_TOKEN}\nSTAGE=draft\n"
        f'DATABASE_URL=postgresql://app:{PASSWORD}@localhost/shop\npassword = "{PASSWORD}"\n'
    ),
    "windows.txt": f"\ufeffdraft\n{KEY}\ttoken: {ACCESS_TOKEN} ".replace("\n", "\r\n"),
    "account.json": json.dumps({"stage": "draft", "private_key": KEY, "é": 1.50}, indent=3),
    "manual.md": f"A draft: <REDACTED_EMAIL_{'a' * 26}>, <REDACTED_CARD_MASKED>, {ACCESS_TOKEN}\n",
}


@pytest.fixture
def project(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name, text in FILES.items():
        (folder / name).write_bytes(text.encode())
    return folder


@pytest.fixture
def files(gateway, project):
    server = {"command": [require("mcp-server-filesystem"), project]}
    return gateway({"files": server}, client={**CANNOT_ASK, "env": node_env()})


def test_read_edit_and_write_leaves_every_other_byte(files, project, state_folder):
    for name, original in FILES.items():
        read = files.call("read_text_file", path=name)
        assert "<REDACTED_SECRET_" in text_of(read)
        assert read["structuredContent"] == {"content": text_of(read)}
        if name.endswith(".json"):
            assert json.loads(text_of(read))["stage"] == "draft"

        files.call("write_file", path=name, content=text_of(read).replace("draft", "final"))

        assert (project / name).read_bytes() == original.replace("draft", "final").encode()
    assert_no_trace(SECRETS, state_folder, files)


def test_an_edit_may_quote_a_token(files, project, state_folder):
    line = text_of(files.call("read_text_file", path="settings.txt")).splitlines()[1]

    edit = {"oldText": line, "newText": f"export {line}"}
    difference = text_of(files.call("edit_file", path="settings.txt", edits=[edit]))

    assert f"+export {line}" in difference
    expected = FILES["settings.txt"].replace("GITHUB", "export GITHUB")
    assert (project / "settings.txt").read_bytes() == expected.encode()
    assert_no_trace(SECRETS, state_folder, files)


def test_a_placeholder_that_cannot_be_restored_is_never_written(files, project):
    for placeholder in ("<REDACTED_SECRET_MASKED>", f"<REDACTED_SECRET_{'b' * 26}>"):
        for text in (placeholder, f"postgresql://app:x9{placeholder}@localhost/shop"):
            refused = files.call("write_file", path="new.txt", content=text)
            assert rule_of(refused) == "dlp.unknown_token"
    assert not (project / "new.txt").exists()


def test_a_text_file_read_as_media_is_tokenized_too(files):
    result = files.call("read_media_file", path="settings.txt")

    copies = re.findall(r'"(?:blob|data)": "([^"]+)"', json.dumps(result))
    assert copies
    for text in (base64.b64decode(copy).decode() for copy in copies):
        assert "STAGE=draft" in text
        assert ACCESS_TOKEN not in text
