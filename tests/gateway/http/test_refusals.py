"""The audit of what never reaches the engine, and the address that it names."""

import asyncio

import pytest

from mantlet import config
from mantlet.config.http import HttpSettings
from mantlet.gateway.http import refusals
from mantlet.gateway.http.refusals import RECORDS_A_PERIOD, RECORDS_A_SOURCE, RefusalLog
from mantlet.gateway.http.source import SourceFinder
from mantlet.model import SetupError
from tests.support.configs import scripted, write_config

PROXY, CLIENT, CLAIMED = "10.0.0.5", "203.0.113.7", "198.51.100.1"


@pytest.mark.parametrize(
    ("peer", "header", "value", "source"),
    [
        (PROXY, "x-forwarded-for", CLIENT, CLIENT),
        (CLIENT, "x-forwarded-for", CLAIMED, CLIENT),
        (PROXY, "x-forwarded-for", f"{CLAIMED}, {CLIENT}", CLIENT),
        (PROXY, "x-forwarded-for", f"{CLAIMED}, {CLIENT}:4711,10.0.0.6", CLIENT),
        (f"::ffff:{PROXY}", "x-forwarded-for", "[2001:DB8::1]:443", "2001:db8::1"),
        (PROXY, "x-forwarded-for", "fe80::1%any words", "fe80::1"),
        (PROXY, "x-forwarded-for", f"{CLAIMED}, unknown", PROXY),
        (PROXY, "x-forwarded-for", "", PROXY),
        (PROXY, "x-real-ip", CLIENT, CLIENT),
        (PROXY, "forwarded", f'for={CLAIMED}, proto=https;For="[2001:db8::1]:1"', "2001:db8::1"),
        (PROXY, "forwarded", f'for="{CLAIMED}, for={CLIENT};proto=https', CLIENT),
        (PROXY, "forwarded", f"for={CLAIMED}, for=_hidden", PROXY),
    ],
)
def test_a_header_is_believed_only_as_far_as_trusted_proxies_wrote_it(peer, header, value, source):
    finder = SourceFinder(HttpSettings(trusted_proxies=("10.0.0.0/24",), proxy_header=header))
    headers = {"x-forwarded-for": CLAIMED, "forwarded": f"for={CLAIMED}", header: value}
    assert finder.find(peer, headers) == source
    assert SourceFinder(HttpSettings()).find(peer, headers) == peer


@pytest.mark.parametrize(
    ("http", "words"),
    [
        ({"trusted_proxies": ["proxy.example.com"]}, "not an address"),
        ({"trusted_proxies": ["0.0.0.0/0"]}, "every client"),
        ({"metrics_token": ""}, "16 or more"),
    ],
)
def test_a_setting_that_would_protect_nothing_is_a_mistake(tmp_path, http, words):
    with pytest.raises(SetupError, match=words):
        config.load(str(write_config(tmp_path, {"s": scripted("handshake")}, http=http)))


class Notes:
    def __init__(self):
        self.now, self.is_up = 0, True
        self.written = {"refusal": [], "refusals_omitted": []}
        self.log = RefusalLog(self.note, lambda: self.now)

    async def note(self, event, fields):
        if self.is_up:
            self.written[event].append(fields)
        return self.is_up


async def test_a_flood_gets_few_records_and_the_rest_is_counted():
    notes = Notes()
    for n in range(5000):
        notes.log.add("auth.invalid_token", f"source {n}", {"message": "x" * 10_000})
    notes.now += refusals.PERIOD_SECONDS
    notes.log.add("auth.expired", "later", {})
    await notes.log.close()
    *flood, later = notes.written["refusal"]
    assert (len(flood), later["source"]) == (RECORDS_A_PERIOD, "later")
    [summary] = notes.written["refusals_omitted"]
    assert summary["rules"] == {"auth.invalid_token": 5000 - RECORDS_A_PERIOD}
    assert max(len(str(record)) for record in (*flood, summary)) < 500


async def test_one_noisy_source_does_not_hide_another():
    notes = Notes()
    for source in ["noisy"] * 500 + ["quiet"]:
        notes.log.add("auth.expired", source, {})
    await notes.log.close()
    sources = [record["source"] for record in notes.written["refusal"]]
    assert sources == ["noisy"] * RECORDS_A_SOURCE + ["quiet"]
    assert notes.written["refusals_omitted"][0]["sources"] == {"noisy": 500 - RECORDS_A_SOURCE}


async def test_what_the_state_could_not_take_is_counted_once_it_is_back(monkeypatch):
    monkeypatch.setattr(refusals, "SUMMARY_SECONDS", 0.01)
    notes = Notes()
    notes.is_up = False
    notes.log.add("auth.expired", "one", {})
    await asyncio.sleep(0.05)
    notes.is_up = True
    while not notes.written["refusals_omitted"]:
        await asyncio.sleep(0.01)
    await notes.log.close()
    assert [summary["count"] for summary in notes.written["refusals_omitted"]] == [1]
