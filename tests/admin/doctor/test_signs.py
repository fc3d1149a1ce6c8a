"""The two heuristics: unpinned versions, and plaintext secrets."""

import shlex

import pytest

from mantlet.admin.doctor.entries import check_secrets
from mantlet.admin.doctor.versions import check_versions

UNPINNED = {
    "npx -y @scope/server dir": "@scope/server@VERSION",
    "npx server@latest": "server@VERSION",
    "npx server@^1.2.3": "server@VERSION",
    "npx server@1.2": "server@VERSION",
    "npx -p a@1.0.0 --package=b run-it": "b@VERSION",
    "cmd /c npx.cmd -y server": "server@VERSION",
    "/usr/bin/env A=1 npx server": "server@VERSION",
    "bash -c 'cd x && npx -y server'": "server@VERSION",
    "npm exec server -- --flag": "server@VERSION",
    "pnpm dlx server": "server@VERSION",
    "bunx server": "server@VERSION",
    "npx github:org/server": "REPOSITORY#COMMIT",
    "uvx server": "server==VERSION",
    "uvx server@latest": "server==VERSION",
    "uvx 'server[all]>=1.2'": "server[all]==VERSION",
    "uvx server==1.*": "server==VERSION",
    "uvx --from package server": "package==VERSION",
    "uvx --with extra server==1.0": "extra==VERSION",
    "uvx --from git+https://example.com/a.git@main server": "REPOSITORY@COMMIT",
    "uv run --with mcp server.py": "mcp==VERSION",
    "uv tool run server": "server==VERSION",
    "pipx run server": "server==VERSION",
    "docker run -i --rm -e TOKEN -v a:b example.com/img --flag": "example.com/img@sha256:DIGEST",
    "podman run -it --name x example.com:5000/img:latest": "example.com:5000/img@sha256:DIGEST",
    "docker run -ie TOKEN img:1": "img@sha256:DIGEST",
    "deno run -A npm:server": "npm:server@VERSION",
    "go run example.com/server@latest": "example.com/server@VERSION",
}
PINNED = [
    "npx -y @scope/server@1.2.3 other@latest",
    "npx server@2025.1.0-beta.1",
    "npx -p a@1.0.0 run-it",
    "npx --no-install server",
    "npx ./server",
    "npx server@${VERSION}",
    f"npx github:org/server#{'a1' * 20}",
    "npm start",
    "pnpm exec server",
    "uvx server==1.2",
    "uvx --python 3.12 server@1.2.0",
    "uvx --from package==1.0 server",
    "uvx --from . server",
    "uv --directory project run server",
    "pipx run --spec package==1.0 server",
    "docker run -i --rm -e A img:v1.2.3",
    f"docker run img@sha256:{'0' * 64}",
    "docker run --pull=never img",
    "docker exec -i box server",
    "node server.js",
    "python -m server",
    "go run ./cmd/server",
    "sh -c ./server",
    "npx",
    "",
]


@pytest.mark.parametrize(("command", "exact"), UNPINNED.items())
def test_unpinned(command, exact):
    assert [it.lines for it in check_versions(shlex.split(command))] == [(exact,)]


@pytest.mark.parametrize("command", PINNED)
def test_pinned_or_local(command):
    assert list(check_versions(shlex.split(command))) == []


VALUE = "q7" + "Zx81" * 5
SHAPED = "gh" + "p_" + "aB3dE6gH9jK2" * 3
SECRETS = [
    ({"env": {"ANYTHING": SHAPED}}, "env.ANYTHING"),
    ({"env": {"SERVICE_API_KEY": VALUE}}, "env.SERVICE_API_KEY"),
    ({"env": {"PGPASSWORD": "pear" * 2}}, "env.PGPASSWORD"),
    ({"env": {"accessToken": VALUE}}, "env.accessToken"),
    ({"env": {"TOKEN": f"${{TOKEN:-{VALUE}}}"}}, "env.TOKEN"),
    ({"env": {"HEADERS": f'{{"x-api-key": "{VALUE}"}}'}}, "env.HEADERS"),
    ({"headers": {"Authorization": f"Bearer {VALUE}"}}, "headers.Authorization"),
    ({"args": ["--api-key", VALUE]}, "args[1]"),
    ({"args": [f"--token={VALUE}"]}, "args[0]"),
    ({"args": ["-e", f"DB_PASSWORD={VALUE}"]}, "args[1]"),
    ({"args": ["--header", f"X-Api-Key: {VALUE}"]}, "args[1]"),
    ({"args": [f"postgresql://reader:{VALUE}@db.example.com/shop"]}, "args[0]"),
    ({"command": f"server --token {VALUE}"}, "command"),
    ({"url": f"https://example.com/mcp?a=1&apiKey={VALUE}"}, "url"),
    ({"oauth": {"client_secret": VALUE}}, "oauth.client_secret"),
]
NO_SECRETS = [
    {"env": {"TOKEN": "${TOKEN}", "A_KEY": "${env:A}", "PASSWORD": "${input:p}", "PAT": "$PAT"}},
    {"env": {"TOKEN": "", "API_KEY": "<YOUR_KEY_1>", "SECRET": "your-secret-here"}},
    {"env": {"TOKEN_FILE": "token1.txt", "GOOGLE_CREDENTIALS": "/srv/keys/account-1.json"}},
    {"env": {"MAX_TOKENS": 4096, "SORT_KEY": "created_at", "AUTH": "oauth", "PWD": "/srv/a"}},
    {"env": {"PASSWORD": "op://vault/item/field", "TOKEN_URL": "https://example.com/token"}},
    {"headers": {"Authorization": "Bearer ${TOKEN}"}, "bearer_token_env_var": "SERVICE_TOKEN_1"},
    {"env_http_headers": {"Authorization": "SERVICE_AUTHORIZATION_HEADER"}},
    {"args": ["-e", "GITHUB_TOKEN", "--no-auth", "server@1.2.3", "--token", "--verbose"]},
    {"args": ["--header", "Authorization:${AUTH}", "--header", "Authorization: env:HEADER_1"]},
    {
        "args": [
            "postgresql://reader:${PASSWORD}@db.example.com/shop",
            "https://example.com:8443/@a",
        ]
    },
    {"url": "https://example.com/mcp?key=${KEY}&project=website", "dlp": {"secret": "allow"}},
]


@pytest.mark.parametrize(("written", "place"), SECRETS, ids=[it[1] for it in SECRETS])
def test_a_secret_is_named_by_its_place(written, place):
    [finding] = check_secrets(written)
    assert finding.message == f"{place} holds a secret in plain text."


@pytest.mark.parametrize("written", NO_SECRETS)
def test_references_and_settings_are_no_secrets(written):
    assert list(check_secrets(written)) == []
