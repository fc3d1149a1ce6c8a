"""What the tests of the `code` server share."""

import base64

from tests.support.configs import audit_records

# Python source for a PNG of one pixel, which needs no package.
PNG = """
import struct, zlib
def png(shade=0, padding=0):
    def chunk(kind, data):
        check = struct.pack(">I", zlib.crc32(kind + data))
        return struct.pack(">I", len(data)) + kind + data + check
    head = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes([0, shade])))
    note = chunk(b"tEXt", b"note\\0" + b" " * padding)
    return b"\\x89PNG\\r\\n\\x1a\\n" + head + note + pixels + chunk(b"IEND", b"")
from pathlib import Path
"""


def code(**settings):
    return {"code": {"builtin": "code", "workers": 1, **settings}}


def results(config=None):
    return [record for record in audit_records(config) if record["event"] == "result"]


def outcome(result):
    assert not result["isError"], result
    return result["structuredContent"]


def notes(result):
    return " ".join(result["structuredContent"].get("notes", ()))


def images(result):
    return [base64.b64decode(one["data"]) for one in result["content"] if one["type"] == "image"]


def links(result):
    return {one["name"]: one for one in result["content"] if one["type"] == "resource_link"}


def read(client, link):
    return client.request("resources/read", {"uri": link["uri"]})


def download(client, link):
    [content] = read(client, link)["result"]["contents"]
    return content["text"].encode() if "text" in content else base64.b64decode(content["blob"])
