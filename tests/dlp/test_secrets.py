"""Every secret here is made at run time, from a seed."""

import json
import random
import string

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from mantlet.dlp import find
from mantlet.dlp.secret_rules import is_secret_field, is_secret_value

HEX = "0123456789abcdef"


def made_up(length, alphabet=string.ascii_letters + string.digits):
    return "".join(random.Random(length).choices(alphabet, k=length - 1)) + "7"


def secrets_in(text):
    return [text[it.start : it.end] for it in find(text) if it.kind == "secret"]


KEYS = {
    **dict.fromkeys(["AKIA", "ASIA"], made_up(16, string.ascii_uppercase)),
    **dict.fromkeys(["ghp_", "ghs_", "npm_", "hf_", "r8_", "gsk_", "ntn_"], made_up(36)),
    **dict.fromkeys(["sk_live_", "rk_test_", "whsec_", "hvs.", "glpat-", "GOCSPX-"], made_up(24)),
    **dict.fromkeys(["sk-", "sk-proj-", "sk-ant-api03-", "pypi-AgE", "ya29."], made_up(90)),
    **dict.fromkeys(["ABSK", "ATATT3", "dckr_pat_", "dp.st.dev.", "glsa_", "sntrys_"], made_up(44)),
    **dict.fromkeys(["SK", "dapi", "shpat_", "dop_v1_", "rubygems_", "sbp_"], made_up(32, HEX)),
    **dict.fromkeys(["AIza", "xoxb-12-34-", "xapp-1-", "abc8Q~", "123456789:AA"], made_up(35)),
    **dict.fromkeys(["AGE-SECRET-KEY-1", "tskey-auth-"], made_up(58).upper()),
    "github_pat_": f"{made_up(22)}_{made_up(59)}",
    "SG.": f"{made_up(22)}.{made_up(43)}",
    "eyJ": f"{made_up(17)}.eyJ{made_up(40)}.{made_up(43)}",
}


@pytest.mark.parametrize("prefix", KEYS)
def test_a_key_is_found_by_its_shape(prefix):
    key = prefix + KEYS[prefix]
    assert secrets_in(f"use {key}, or ({key}).") == [key, key]
    assert secrets_in(f"keys begin with {prefix} or {prefix}{'X' * 36}") == []


PASSWORD_PLACES = [
    "DB_PASSWORD=@@\nDB_PORT=5432",
    "export PGPASSWORD='@@'",
    "db:\n  password: @@\n  port: 5432",
    "  password: @@  # rotate\r\n",
    'password = "@@"',
    "[db]\npassword = @@\n",
    "spring.datasource.password=@@",
    '{"user": "app", "clientSecret": "@@"}',
    "connect(user='app', password='@@')",
    'password: str = "@@"',
    "Server=db;User Id=app;Password=@@;Encrypt=true",
    "host=db password=@@ dbname=shop",
    "mysql --password=@@ shop",
    "postgresql://app:@@@localhost:5432/shop",
    "redis://:@@@localhost",
    "<password>@@</password>",
]


@pytest.mark.parametrize("place", PASSWORD_PLACES)
@pytest.mark.parametrize(
    "password", [made_up(7), made_up(20), made_up(5) + "!" + made_up(4), "tall-green-door"]
)
def test_a_password_is_found_by_where_it_stands(place, password):
    assert secrets_in(place.replace("@@", password, 1)) == [password]


@pytest.mark.parametrize("place", PASSWORD_PLACES)
@pytest.mark.parametrize("stand_in", ["${DB_PASS}", "$DB_PASS", "<your-key>", "None", "****", ""])
def test_a_placeholder_is_left_alone(place, stand_in):
    assert secrets_in(place.replace("@@", stand_in, 1)) == []


@pytest.mark.parametrize(
    "place",
    [
        "Authorization: Bearer @@",
        "curl -H 'X-Api-Key: @@'",
        "aws_secret_access_key = @@",
        "AccountName=shop;AccountKey=@@;EndpointSuffix=example",
        "CI_JOB_TOKEN=@@",
        "//registry.example/:_authToken=@@",
        "https://example.com/a?access_token=@@&page=2",
        "https://example.com/a?sv=1&sig=@@",
        "https://hooks.slack.com/services/@@",
    ],
)
def test_a_key_is_found_by_where_it_stands(place):
    assert secrets_in(place.replace("@@", made_up(40))) == [made_up(40)]
    assert secrets_in(place.replace("@@", "YOUR_KEY")) == []


def test_a_private_key_is_found_whole_escaped_and_cut_short():
    key = ec.generate_private_key(ec.SECP256R1())
    pem = serialization.Encoding.PEM
    for form, encryption in [
        (serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
        (serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()),
        (
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.BestAvailableEncryption(b"x"),
        ),
    ]:
        block = key.private_bytes(pem, form, encryption).decode().strip()
        cut = block[: block.rindex("\n")][:-1].strip()
        for text in (block, block.replace("\n", "\r\n  "), json.dumps(block)[1:-1], cut):
            assert secrets_in(f'before "{text}" after') == [text]
        assert secrets_in(f'if line == "{block.splitlines()[0]}":') == []
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    assert secrets_in(public.decode()) == []


@pytest.mark.parametrize(
    "code",
    [
        "password = get_password()",
        "password = args.password",
        'password = os.environ["DB_PASSWORD"]',
        "connect(user=user, password=password, secret=other)",
        "    password=db_pass,",
        "token: str",
        "private_key: Ed25519PrivateKey",
        "token = records[0].key",
        "def load(keyfile=None, password=None):",
        "password: SecretStr",
        "password: Optional[str]",
        "password: string;",
        "secret: Uint8Array",
        "if password == other:",
        'getpass("Password: ") + "x"',
        'PASSWORD = "password"',
        '{"password": "Enter your password"}',
        'f"postgresql://{user}:{password}@{host}"',
        "password: ${{ secrets.DB }}",
        "token = tokens[0]",
        "max_tokens = 40960000",
        "Send a Bearer token in the header.",
        "hf_hub_download_with_progress_and_retries",
        "sk-spinner-double-bounce-large",
        f'"nextPageToken": "{made_up(40)}"',
        f'"integrity": "sha512-{made_up(86)}=="',
        f"--hash=sha256:{made_up(64, HEX)}",
        '"js-tokens": "^4.0.0"',
    ],
)
def test_ordinary_code_is_left_alone(code):
    assert secrets_in(code) == []


def test_fields():
    secret = "password DB_PASSWORD password_hash apiKey X-API-Key clientSecret access_token token"
    plain = "nextPageToken max_tokens token_count primary_key key has_password secret_name pwd"
    assert [name for name in secret.split() if not is_secret_field(name)] == []
    assert [name for name in plain.split() if is_secret_field(name)] == []


def test_values():
    assert all(map(is_secret_value, [made_up(8), "four plain words here2", "1234", made_up(500)]))
    assert not any(map(is_secret_value, ["", "null", "********", "${VAR}", "<your-key>", "string"]))


def test_under_a_telling_key_the_whole_value_is_the_secret():
    value = f"Basic {made_up(40)}"
    assert secrets_in(f'{{"authorization": "{value}"}}') == [value]
