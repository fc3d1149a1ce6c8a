"""Encrypts what is kept in the state, with AES-GCM. Its callers add their formats' versions."""

import base64
import os

_NONCE_BYTES = 12


class BrokenSeal(ValueError):
    """The text was altered, or was sealed with another key or for another place."""


def seal(key: bytes, plain: bytes, binding: bytes) -> str:
    """It opens only with the same `binding`, so that one row cannot stand in for another."""
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    nonce = os.urandom(_NONCE_BYTES)
    return base64.b64encode(nonce + AESGCM(key).encrypt(nonce, plain, binding)).decode()


def unseal(key: bytes, sealed: str, binding: bytes) -> bytes:
    """What was sealed, or raises `BrokenSeal`."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        data = base64.b64decode(sealed, validate=True)
        return AESGCM(key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], binding)
    except (InvalidTag, ValueError):
        raise BrokenSeal from None
