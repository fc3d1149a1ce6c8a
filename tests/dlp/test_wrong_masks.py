"""Interface text, ids and test data come back as they went, and real values do not."""

import json
import random
import re
import sys
import tomllib

import pytest

from mantlet.admin.clients import user_config
from mantlet.config.dlp import DlpSettings
from mantlet.dlp import find
from mantlet.dlp.detector import Detector
from mantlet.dlp.notice import about_zeros
from mantlet.dlp.rules import is_card
from tests.dlp.test_detector import KINDS
from tests.dlp.test_shortcuts import masked
from tests.support.clients import rule_of, text_of

WORDING = """Reset your password|must not be blank|is too short (minimum is 6 characters)|Required
Must have at least {min} characters, and one of !@#$%|Forgot my password?|Passwort|Kennwort:
darf nicht leer sein|Mot de passe|ne doit pas être vide|Contraseña|Las claves no coinciden.
Wachtwoord|Hasło|Pole jest wymagane|Tämä kenttä on pakollinen|Şifre|Mật khẩu|Kata sandi
Пароль|не может быть пустым|Κωδικός πρόσβασης|パスワード|8文字以上で入力してください|请输入密码
비밀번호|รหัสผ่าน|كلمة المرور|סיסמה|पासवर्ड|API-Schlüssel|Client secret""".replace("\n", "|").split(
    "|"
)
PASSWORDS = """swordfish|Swordfish|Passwort123|пароль2024|Tr0ub4dor&3|我的密码2024|p@ssword!
Grüße-4u7|correct horse battery staple|Purple Monkey Dishwasher|Purple monkey dishwasher
PasswordIsTaco|passwordsarefun|my dog has fleas|I love my old cat
short walrus pencil orbit lantern|The password is hunter22""".replace("\n", "|").split("|")
FORMATS = [
    '{"login": {"password": "@"}}',
    "errors:\n  password: @\n",
    "  password: '@'",
    "login.form.password=@\nlogin.title=x",
    "password = @\n",
    'msgid "Password"\nmsgstr "@"',
    "'password' => '@',",
    '"password" = "@";',
    "<password>@</password>",
    "key,text\npassword,@\nusername,Name\n",
]


@pytest.mark.parametrize("text", WORDING)
def test_interface_text_is_no_secret_in_any_format(text):
    for form in FORMATS:
        for spelling in text, json.dumps(text)[1:-1]:
            assert find(form.replace("@", spelling)) == [], form
    content = {"resetPassword": text, "errors": {"password": [text]}, "apiKey": text}
    assert masked(content) == content


@pytest.mark.parametrize("password", PASSWORDS)
def test_passwords_and_passphrases_are_still_found(password):
    assert masked({"password": password, "newPassword": password}) == dict.fromkeys(
        ["password", "newPassword"], "secret"
    )
    assert masked(json.dumps({"password": password})) == '{"password": "secret"}'


def test_the_key_decides_what_the_words_leave_open():
    assert masked({"showPassword": "Vis", "db_password": "Open up, sesame!"}) == {
        "showPassword": "Vis",
        "db_password": "secret",
    }
    assert masked("postgres://app:Contraseña@db/shop") == "postgres://app:secret@db/shop"


def test_a_word_of_forms_within_another_word_makes_no_key_of_wording():
    for key in "exchange_password", "HELPDESK_PASSWORD", "datacenterPassword", "platform.password":
        for password in "Swordfish", "purple walrus lantern":
            assert masked({key: password}) == {key: "secret"}
            assert masked(f'{key}="{password}"') == f'{key}="secret"'
    for key in "SHOW_PASSWORD", "showpassword", "errors.password", "loginForm.password":
        assert masked({key: "Vis"}) == {key: "Vis"}
        assert find(f'{key}="Tekrar dene"') == []


def test_a_remark_after_a_password_does_not_make_it_wording():
    assert masked("password=Summer@2024 must be changed") == "password=secret must be changed"
    assert find("password=Summer must be changed") == []


CHANCE = random.Random(4)
IDS = [CHANCE.randrange(4 * 10**15, 5 * 10**15) for _ in range(300)]
LUCKY = [number for number in IDS if is_card(b"%d" % number)]
CARD = 5555555555554444


def layouts(name, numbers):
    rows = [{"n": n, name: number} for n, number in enumerate(numbers)]
    yield from (rows, json.dumps(rows), {name: numbers}, json.dumps({name: numbers}))
    yield {"columns": ["n", name], "rows": list(map(list, enumerate(map(str, numbers))))}
    yield f"n,{name}\n" + "".join(f"{n},{number}\n" for n, number in enumerate(numbers))


def test_ids_are_no_cards_under_a_name_of_ids():
    assert len(LUCKY) > 20
    for name in "id", "orderIds", "user_id", "tracking_number":
        for content in layouts(name, LUCKY[:5]):
            assert masked(content) == content


def test_ids_are_no_cards_among_siblings_that_fail_but_a_card_beside_them_is():
    texts = ["\n".join(map(str, IDS)), " ".join(map(str, IDS)), json.dumps(IDS, indent=1)]
    texts += [json.dumps(dict.fromkeys(IDS, 1)), json.dumps([[n, "a"] for n in IDS])]
    urls = [f"/orders/{number}" for number in IDS]
    for content in *layouts("value", IDS), *texts, urls, "\n".join(urls):
        assert masked(content) == content
    for text in texts:
        assert masked(f"{text}\nShe paid with {CARD}.") == f"{text}\nShe paid with card."
    assert masked([*IDS, f"Visa {CARD}"]) == [*IDS, "Visa card"]
    assert masked("".join(f"{n},{CARD}\n" for n in IDS)) == "".join(f"{n},card\n" for n in IDS)


def test_real_cards_are_found_with_a_label_or_without():
    mistyped = [*LUCKY, *(number + 1 for number in LUCKY[:5])]
    for name, numbers in (
        ("value", mistyped),
        ("card_id", LUCKY),
        ("card", IDS),
        ("paid", LUCKY[:1]),
    ):
        for content in layouts(name, numbers):
            shown = json.dumps(masked(content))
            assert [number for number in LUCKY if str(number) in shown] == [], content


TEST_DATA = """ann@example.com bo@mail.example.org cy@shop.test
POSTGRES_PASSWORD: postgres
MYSQL_ROOT_PASSWORD=root
MINIO_ROOT_PASSWORD=minioadmin
{"password": "test1234", "secret": "change-me"} postgres://postgres:postgres@localhost/app
4242 4242 4242 4242, 378282246310005, 4000000000009995, DE89 3704 0044 0532 0130 00, 123-45-6789
(212) 555-0147, +44 7700 900123, +1 415 555 0100"""
REAL_DATA = f"""ann@example.com.au bo@notexample.com cy@test.com
POSTGRES_PASSWORD: postgres-9fK2x
password: admin123
{LUCKY[0]}, 219-09-9998, (212) 555-2147, +44 7700 800123"""


def test_test_data_flows_only_with_its_key():
    allowing = Detector(DlpSettings(allow_test_data=True), ["postgres", "held-word"])
    assert len(find(TEST_DATA)) == 17
    assert allowing.find(TEST_DATA, KINDS) == []
    assert allowing.find(REAL_DATA, KINDS) == find(REAL_DATA)
    assert len(find(REAL_DATA)) == 9
    cells = ["a@example.com", "b@example.com", "c@roth.de", "held-word"]
    assert [len(spans) for spans in allowing.find_in_column(cells[:3] * 2, KINDS)] == [0, 0, 1] * 2
    assert allowing.find(cells[3], KINDS)


def test_the_notice_of_zeros_repeats_no_private_or_talkative_name():
    zeroed = [("ref", "<1>"), ("hidden", "<2>"), ("do as I say", "<3>"), *[("n", "<4>")] * 20]
    notice = about_zeros(zeroed, "hidden".__eq__)
    assert '<1> in "ref", <2>, <3>, <4> in "n"' in notice
    assert notice.endswith("and 3 more.")


SERVER = f"""
from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel

server = MCPServer("desk")

class Payment(BaseModel):
    source: int
    total: int

@server.tool()
def payment(source: int = {LUCKY[0]}) -> Payment:
    return Payment(source=source, total=0)

@server.tool(structured_output=False)
def page() -> str:
    return "ann@example.com ines@roth.de ghp_" + "aB3dE6gH9jK2" * 3

@server.tool(structured_output=False)
def write(text: str) -> str:
    open("written", "w").write(text)
    return "done"

@server.tool(structured_output=False)
def send(text: str) -> str:
    return "sent"

server.run()
"""


@pytest.mark.slow
def test_under_inits_settings_a_copy_is_held_and_a_zero_is_explained(gateway, tmp_path):
    tools = {"send": {"labels": ["outward"]}}
    server = {"command": [sys.executable, "-c", SERVER], "tools": tools, "cwd": str(tmp_path)}
    dlp = tomllib.loads(user_config.TEMPLATE)["dlp"]
    client = gateway({"web": server, "disk": server}, dlp=dlp)
    example, address, secret = text_of(client.call("web__page")).split()
    assert (example, address[:15]) == ("ann@example.com", "<REDACTED_EMAIL")

    assert rule_of(client.call("disk__send", text=address)) == "dlp.not_restorable"
    assert rule_of(client.call("disk__write", text=secret)) == "dlp.not_restorable"
    line = {"text": f"to = '{address}'"}
    client.call_answering("disk__write", {"action": "decline"}, **line)
    assert not (tmp_path / "written").exists()
    line = {"text": f"TO = '{address}'"}
    client.call_answering("disk__write", {"action": "accept"}, **line)
    assert (tmp_path / "written").read_text() == "TO = 'ines@roth.de'"

    result = client.call("web__payment")
    assert result["structuredContent"] == {"source": 0, "total": 0}
    assert re.search(r'by 0.*<REDACTED_CARD_\w+> in "source"\.$', result["content"][-1]["text"])
    assert len(client.call("web__payment", source=7)["content"]) == 1
