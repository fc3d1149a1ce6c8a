"""The time of one echo call over HTTP with a token already seen, beside one without [auth]."""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

from harness.clients import HANDSHAKE, STATELESS, HttpClient, WrongAnswer
from harness.programs import serving
from harness.timing import interleave, latency_table, machine, percentile
from joserfc import jwt
from joserfc.jwk import KeySet, RSAKey
from relay import POLICY, WARM_UP, check_audited, check_one_server_took_all, echoing, write_config

ISSUER, AUDIENCE = "https://issuer.example", "https://mcp.example/mcp"
PLAIN, BEARER = "Without [auth]", "Token already seen"
TARGET = 1.2


def add_auth(config):
    """Make the config ask for tokens, and return the header that carries one."""
    key = RSAKey.generate_key(2048, auto_kid=True)
    config.with_name("keys.json").write_text(json.dumps(KeySet([key]).as_dict(private=False)))
    table = f'[auth]\nissuer = "{ISSUER}"\naudience = "{AUDIENCE}"\njwks_file = "keys.json"'
    config.write_text(f"{config.read_text()}\n{table}\n")
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "sales-user", "exp": int(time.time()) + 3600}
    claims |= {"groups": ["sales"], "scope": "docs:read docs:write"}
    return {"Authorization": f"Bearer {jwt.encode({'alg': 'RS256', 'kid': key.kid}, claims, key)}"}


def check_token_needed(url, revision):
    try:
        with HttpClient(url, revision):
            pass
    except WrongAnswer as refusal:
        if "'auth." in str(refusal):
            return
    raise WrongAnswer("the gateway with [auth] did not ask for a token")


def measure(revision, rounds, calls, folder):
    configs = {PLAIN: write_config(folder / "plain", POLICY)}
    configs[BEARER] = write_config(folder / "auth", POLICY)
    headers = {PLAIN: {}, BEARER: add_auth(configs[BEARER])}
    total = WARM_UP + rounds * calls

    with contextlib.ExitStack() as stack:
        urls = {name: stack.enter_context(serving(config)) for name, config in configs.items()}
        check_token_needed(urls[BEARER], revision)
        clients = {
            name: stack.enter_context(HttpClient(url, revision, headers[name]))
            for name, url in urls.items()
        }
        contenders = {name: echoing(client) for name, client in clients.items()}
        samples = interleave(contenders, rounds=rounds, calls=calls, warm_up=WARM_UP)
        for name, client in clients.items():
            check_one_server_took_all(name, client, total)
    for config in configs.values():
        check_audited(config, total)
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--calls", type=int, default=20, help="for each path in each round")
    options = parser.parse_args()
    if min(options.rounds, options.calls) < 1:
        parser.error("--rounds and --calls must be at least 1")

    print(machine())
    ratios = []
    for revision in (HANDSHAKE, STATELESS):
        with tempfile.TemporaryDirectory() as folder:
            samples = measure(revision, options.rounds, options.calls, Path(folder))
        print(f"\nRevision {revision}, {options.rounds} rounds of {options.calls} calls\n")
        print(latency_table(samples, baseline=PLAIN))
        ratios.append(percentile(samples[BEARER], 50) / percentile(samples[PLAIN], 50))
    if max(ratios) > TARGET:
        sys.exit(f"The ratio is over the target of {TARGET}.")


if __name__ == "__main__":
    main()
