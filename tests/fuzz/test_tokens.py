"""Access tokens, DPoP proofs and audit exports: a change is never accepted, and never a crash."""

import json
import time
from contextlib import closing

import pytest

from mantlet.audit.record import CHECKPOINT, START, VERSION, seal
from mantlet.audit.signing import Signer
from mantlet.audit.verify import Tampered, verify
from mantlet.config.auth import AuthSettings, resolve
from mantlet.config.decoding import decode
from mantlet.identity.bearer import Authenticator, Challenge
from mantlet.model import SetupError
from mantlet.store import open_store
from tests.fuzz.generators import altered, mutated, seeds
from tests.support.tokens import AUDIENCE, ISSUER, DpopKey, Issuer, b64, sign

NOISE = [*"AQgw_-.=+/, \n\0é", ".."]
CLAIMS = ["ES256", "PS256", "EdDSA", "none", "RSA", "EC", "OKP", "oct", "P-384", "X25519", "Ed448"]
CLAIMS += ["AA", "AQAB", "http://[", "https://mcp.example.com:x/mcp", "http://℀/", float("nan")]


@pytest.fixture
def issuer(tmp_path):
    return Issuer(tmp_path)


@pytest.fixture
async def caller(issuer, tmp_path, state_folder):
    """The caller that these headers show, or None."""

    async def caller(headers):
        try:
            return await auth.authenticate("POST", headers)
        except Challenge as challenge:
            assert all(it.isascii() and it.isprintable() for it in challenge.headers.values())  # noqa: PT017
        return None

    with closing(open_store(str(state_folder))) as store:
        auth = Authenticator(resolve(decode(issuer.settings, AuthSettings), str(tmp_path)), store)
        yield caller
        await auth.close()


def damaged(rng, text):
    return mutated(rng, text, NOISE) if rng.random() < 0.8 else text[:-1] + rng.choice("ABRhx0_")


async def test_no_changed_token_or_proof_is_accepted(issuer, caller):
    holder = DpopKey()
    plain, bound = issuer.token("u"), issuer.bound_token("u", holder)
    assert await caller({"authorization": f"Bearer {plain}"})
    proof = holder.proof(bound)
    for rng in seeds(500):
        if (text := damaged(rng, plain)).strip(" ") != plain:
            assert not await caller({"authorization": f"Bearer {text}"}), text
        if (text := damaged(rng, proof)) != proof:
            assert not await caller({"authorization": f"DPoP {bound}", "dpop": text}), text
    assert await caller(holder.headers(bound))


async def test_signed_claims_of_any_shape_give_their_own_subject_or_a_challenge(issuer, caller):
    usual = {"iss": ISSUER, "aud": [AUDIENCE], "sub": "u", "exp": time.time() + 3600, "nbf": 1}
    usual |= {"groups": ["a"], "scope": "a b", "act": {"sub": "v"}, "azp": "c"}
    header = {"alg": "ES256", "kid": issuer.key.kid, "typ": "at+jwt"}
    accepted = 0
    for rng in seeds(500):
        claims, more = altered(rng, usual, CLAIMS), altered(rng, header, CLAIMS)
        if isinstance(claims, dict) and isinstance(more, dict):
            token = sign(rng.choice([header, more]) | {"alg": "ES256"}, claims, issuer.key)
            if found := await caller({"authorization": f"Bearer {token}"}):
                assert (claims["iss"], claims["sub"]) == (ISSUER, found.subject)
                assert AUDIENCE in claims["aud"]
                assert claims["exp"] > time.time()
                accepted += 1
    assert accepted > 30


@pytest.mark.parametrize("alg", ["ES256", "PS256", "EdDSA"])
async def test_a_proof_with_any_key_in_its_header_is_refused_cleanly(issuer, caller, alg):
    holder = DpopKey(alg)
    token = issuer.bound_token("u", holder)
    _, rest = holder.proof(token).split(".", 1)
    key = holder.key.as_dict(private=False) | {"use": "sig", "key_ops": ["verify"], "alg": alg}
    for rng in seeds(200):
        header = altered(rng, {"typ": "dpop+jwt", "alg": alg, "jwk": key}, CLAIMS)
        if rng.random() < 0.7:
            header = {"typ": "dpop+jwt", "alg": alg, "jwk": altered(rng, key, CLAIMS)}
        proof = f"{b64(json.dumps(header).encode())}.{rest}"
        assert not await caller({"authorization": f"DPoP {token}", "dpop": proof}), header


async def test_a_signed_proof_with_a_changed_claim_is_refused(issuer, caller):
    holder = DpopKey()
    token = issuer.bound_token("u", holder)
    for rng in seeds(200):
        change = {rng.choice(["htm", "htu", "iat", "ath"]): altered(rng, None, CLAIMS)}
        assert not await caller(holder.headers(token, **change)), change


def export(signer):
    """Two chains, each ending in a checkpoint."""
    lines, heads = [], {}
    for chain, event in zip("ababab", ["decision"] * 4 + [CHECKPOINT] * 2, strict=True):
        last = heads.get(chain, {"seq": 0, "hash": START})
        record = {"v": VERSION, "chain": chain, "seq": last["seq"] + 1, "prev": last["hash"]}
        record |= {"time": "2020", "event": event, "tool": "é", "count": 1}
        if event == CHECKPOINT:
            record = signer.sign(record | {"heads": {k: v for k, v in heads.items() if k != chain}})
        digest, line = seal(record)
        heads[chain] = {"seq": record["seq"], "hash": digest}
        lines.append(line)
    return lines


def test_an_export_verifies_only_if_it_holds_the_same_records():
    signer = Signer(bytes(32))
    lines, keys, accepted = export(signer), [signer.public()], 0

    def records(lines):
        return sorted(json.dumps(json.loads(it), sort_keys=True) for it in lines if it.strip())

    def rehashed(rng, line):
        record = altered(rng, json.loads(line), ["a", "b", CHECKPOINT, START, 1, 2, 3, 4])
        if not isinstance(record, dict) or "\\ud800" in json.dumps(record):
            return json.dumps(record).encode()
        return seal({k: v for k, v in record.items() if k != "hash"})[1]

    for rng in seeds(500):
        changed, at = list(lines), rng.randrange(len(lines))
        match rng.randrange(3):
            case 0:
                changed = mutated(rng, lines, [[it] for it in lines])
            case 1:
                changed[at] = mutated(rng, lines[at], [bytes([it]) for it in b'{}",:\\ 0.e\xff'])
            case 2:
                changed[at] = rehashed(rng, lines[at])
        for trusted, kept in ((None, changed[-1:]), (None, []), (keys, lines[-1:])):
            try:
                verify(changed, trusted, kept)
            except (Tampered, SetupError):
                continue
            if trusted:
                assert records(changed) == records(lines), changed
                accepted += 1
    assert accepted > 5
