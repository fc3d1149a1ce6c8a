"""An issuer of access tokens, and a client's DPoP key. Every key is made at run time."""

import base64
import hashlib
import json
import secrets
import time
from pathlib import Path

from joserfc.jwk import JWKRegistry
from joserfc.jws import JWSRegistry

ISSUER = "https://id.example.com"
AUDIENCE = "https://mcp.example.com/mcp"

_KINDS = {"ES256": ("EC", "P-256"), "ES384": ("EC", "P-384"), "ES512": ("EC", "P-521")}
_KINDS |= dict.fromkeys(("EdDSA", "Ed25519"), ("OKP", "Ed25519"))


def new_key(alg="ES256"):
    return JWKRegistry.generate_key(*_KINDS.get(alg, ("RSA", 2048)), auto_kid=True)


def b64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def sign(header, claims, key):
    """A compact JWS. Members that are `None` are left out; the alg "none" is left unsigned."""
    parts = ({k: v for k, v in part.items() if v is not None} for part in (header, claims))
    message = ".".join(b64(json.dumps(part).encode()) for part in parts)
    return f"{message}.{b64(JWSRegistry.algorithms[header['alg']].sign(message.encode(), key))}"


class Issuer:
    """`settings` is for `write_config(auth=...)`. Other keywords are added to it."""

    def __init__(self, folder, *, issuer=ISSUER, audience=AUDIENCE, alg="ES256", **settings):
        self.issuer, self.audience, self.alg = issuer, audience, alg
        self.file = Path(folder) / "keys.json"
        self.settings = {"issuer": issuer, "audience": audience, "jwks_file": str(self.file)}
        self.settings |= settings
        self.keys = []
        self.rotate()

    @property
    def jwks(self):
        return {"keys": [key.as_dict(private=False) for key in self.keys]}

    def rotate(self, *, keep=False):
        """Sign with a new key from now on, and withdraw the old ones unless `keep`."""
        self.key = new_key(self.alg)
        self.keys = [*self.keys, self.key] if keep else [self.key]
        draft = self.file.with_suffix(".new")
        draft.write_text(json.dumps(self.jwks))
        draft.replace(self.file)

    def token(self, sub, *, teams=(), scopes=(), header=None, key=None, **claims):
        """Good for an hour. A claim given as `None` is left out."""
        usual = {"iss": self.issuer, "aud": self.audience, "sub": sub}
        usual |= {"exp": int(time.time()) + 3600}
        usual |= {"groups": list(teams) or None, "scope": " ".join(scopes) or None}
        header = {"alg": self.alg, "kid": self.key.kid, **(header or {})}
        return sign(header, usual | claims, key or self.key)

    def headers(self, sub, **options):
        return {"authorization": f"Bearer {self.token(sub, **options)}"}

    def bound_token(self, sub, holder, **options):
        return self.token(sub, cnf={"jkt": holder.thumbprint}, **options)


class DpopKey:
    """`holder.headers(issuer.bound_token("sales-user", holder))` is good for one request."""

    def __init__(self, alg="ES256"):
        self.alg, self.key = alg, new_key(alg)
        self.thumbprint = self.key.thumbprint()

    def proof(self, token, method="POST", url=AUDIENCE, *, header=None, **claims):
        usual = {"jti": secrets.token_urlsafe(), "htm": method, "htu": url, "iat": int(time.time())}
        usual["ath"] = b64(hashlib.sha256(token.encode()).digest())
        first = {"typ": "dpop+jwt", "alg": self.alg, "jwk": self.key.as_dict(private=False)}
        return sign(first | (header or {}), usual | claims, self.key)

    def headers(self, token, method="POST", url=AUDIENCE, **options):
        return {"authorization": f"DPoP {token}", "dpop": self.proof(token, method, url, **options)}
