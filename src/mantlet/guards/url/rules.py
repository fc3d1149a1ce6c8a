"""What the URL guard refuses, and the words it uses."""

from mantlet.model import Refused

MAX_URL_LENGTH = 8192
DEFAULT_PORTS = {"http": 80, "https": 443}

MESSAGES = {
    "url.invalid": (
        "this is not a valid absolute URL. Send one URL as text, such as https://example.com/page."
    ),
    "url.too_long": (
        f"the URL is longer than {MAX_URL_LENGTH} characters once encoded. Use a shorter one."
    ),
    "url.scheme": "only http and https are allowed. Start the URL with https:// or http://.",
    "url.credentials": "the URL holds a user name or password. Remove the part before the @.",
    "url.invalid_host": (
        "the host is not a valid DNS name. Use up to 253 letters, digits, - and _, with single "
        "dots between parts of up to 63."
    ),
    "url.denied_host": "the operator has blocked this host or its address. Use another host.",
    "url.host_not_allowed": "this host and port are not on the allowed list. Allowed: {allowed}.",
    "url.private_host": (
        "the host is, or leads to, a loopback, private or reserved address. Use a public host, or "
        "ask the operator to allow this one by its exact name or its address range."
    ),
    "url.metadata": (
        "the host is, or leads to, a cloud metadata service, which hands out credentials. Use a "
        "public host."
    ),
    "url.host_mismatch": "the Host header differs from the URL's host. Make them the same.",
}
# The rules on hosts are relaxed one host at a time, in `allow_hosts`.
LIFTABLE = frozenset({"url.credentials"})


def refusal(rule: str, detail: str = "", **facts: object) -> Refused:
    """`detail` never holds a whole URL, whose password or query can be a secret."""
    return Refused(rule, MESSAGES[rule].format(**facts), ascii(detail[:300]) if detail else "")
