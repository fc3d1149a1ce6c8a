"""Values that belong to nobody: reserved for examples, or published for tests."""

import re
from functools import cache

_RESERVED = (
    b"example.com",
    b"example.net",
    b"example.org",
    b"example",
    b"test",
    b"invalid",
    b"localhost",
)
_ADDRESS = rf"[^\s@,;]+(?:@|%40)(?:[\w-]+\.)*(?:{b'|'.join(map(re.escape, _RESERVED)).decode()})"
_PHONE = (
    r"(?:(?:00)?1)?(?:(?:\d{3})?55501\d\d|555\d{7}|500555\d{4})"  # North America
    r"|(?:(?:00)?440?|0)(?:7700900|2079460|1632960|(?:11[3-8]|1[2-6]1)4960|1914980"  # Britain
    r"|2896496|2920180|8081570|9098790|3069990)\d{3}"
    r"|(?:(?:00)?610?|0)(?:[2378](?:5550|7010)\d{4}|491570(?:006|15[6-9]|110))"  # Australia
    r"|(?:(?:00)?330?|0)(?:19900|26191|35301|46571|53649|63998)\d{4}"  # France
    r"|(?:(?:00)?490?|0)(?:3023125|6990009|4066969|2214710|8999998)\d{3}"  # Germany
    r"|1?(?:1234567890|1234567)"
)
_CARDS = """
    4111111111111111 4242424242424242 4012888888881881 4222222222222 4444333322221111
    4000056655665556 4005519200000004 4009348888881881 4012000033330026 4012000077777777
    4217651111111119 4500600000000061 4917610000000000 4007000000027 4000000000000002
    5555555555554444 5105105105105100 5200828282828210 5454545454545454 5500000000000004
    5424000000000015 5555341244441115 2223003122003222 2223000048400011 2221000000000009
    378282246310005 371449635398431 378734493671000 370000000000002 340000000000009
    6011111111111117 6011000990139424 6011000000000004 6011000000000012 6011981111111113
    30569309025904 38520000023237 36227206271667 3056930009020004 3530111333300000
    3566002020360505 6200000000000005 5610591081018250
"""
_CARD = "|".join([*_CARDS.split(), r"400000\d{3}000\d{4}"])  # the last are Stripe's other cases
_IBAN = (
    "de89370400440532013000|gb82west12345698765432|gb29nwbk60161331926819|gb33bukb20201555555555"
    "|fr1420041010050500013m02606|nl91abna0417164300|at611904300234573201|be68539007547034"
    "|ch9300762011623852957|es9121000418450200051332|it60x0542811101000000123456"
)
_FOR_TESTS = (
    "postgres(?:ql)?|mysql|mariadb|mongo(?:db)?|redis|rabbit(?:mq)?|minio|elastic|neo4j|grafana"
    "|keycloak|airflow|wordpress|clickhouse|influxdb|oracle|docker|localstack|vagrant"
    "|test(?:ing)?|dev(?:elopment)?|local|demo|example|sample|dummy|fake|change_?(?:me|it|this)"
)
_COMMON = "root|admin|guest|user|app|db|pg|my|pass(?:word|wd)?|pwd?|secret|key|token|only|foo|bar"
_SECRET = (
    rf"(?:(?:{_FOR_TESTS}|{_COMMON})_?){{1,4}}"
    rf"|(?:{_FOR_TESTS})_?(?:(?:{_COMMON})_?)?(?:1|123|1234|12345|123456)"
    r"|akiaiosfodnn7example|wjalrxutnfemi/k7mdeng/bpxrficyexamplekey"  # from AWS's manual
)

_PATTERNS = {
    "email": _ADDRESS,
    "phone": rf"(?:{_PHONE})(?:(?:x|ext)\d+)?",
    "card": _CARD,
    "iban": _IBAN,
    "ssn": "123456789|078051120|219099999|98765432\\d",
    "secret": _SECRET,
}
_LONGEST = 320


def is_example(kind: str, value: bytes) -> bool:
    """Whether this value is one of its kind's well-known examples."""
    if kind not in _PATTERNS or len(value) > _LONGEST:
        return False
    value = value.lower()
    if kind == "secret":
        value = value.replace(b"-", b"_")
    elif kind != "email":
        value = value.translate(None, b" .-/()+")
    elif not value.endswith(_RESERVED):  # far quicker than the pattern
        return False
    return _compiled(kind).fullmatch(value) is not None


@cache
def _compiled(kind: str) -> re.Pattern[bytes]:
    return re.compile(_PATTERNS[kind].encode())
