"""Stands in for an identity provider, on this machine only: prints a token for an hour."""

import argparse
import json
import os
import time
import tomllib
from pathlib import Path

from joserfc import jwt
from joserfc.jwk import ECKey

HERE = Path(__file__).parent


def signing_key():
    """Made on first use. Mantlet reads only the public half, from keys.json."""
    private = HERE / "private-key.json"
    if not private.exists():
        key = ECKey.generate_key("P-256", auto_kid=True)
        with open(os.open(private, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            json.dump(key.as_dict(private=True), file)
        (HERE / "keys.json").write_text(json.dumps({"keys": [key.as_dict(private=False)]}))
    return ECKey.import_key(json.loads(private.read_text()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subject")
    parser.add_argument("--team", action="append", default=[])
    parser.add_argument("--scope", action="append", default=[])
    args = parser.parse_args()
    auth = tomllib.loads((HERE / "mantlet.toml").read_text())["auth"]
    claims = {
        "iss": auth["issuer"],
        "aud": auth["audience"],
        "sub": args.subject,
        "exp": int(time.time()) + 3600,
        "groups": args.team,
        "scope": " ".join(args.scope),
    }
    key = signing_key()
    print(jwt.encode({"alg": "ES256", "kid": key.kid}, claims, key))
