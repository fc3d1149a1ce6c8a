import urllib.request

import pytest
from prometheus_client.parser import text_string_to_metric_families

from mantlet import config
from mantlet.mcp_calls import new_request
from mantlet.model import Caller
from mantlet.telemetry.meter import MAX_NAMES, Ending, Meter
from mantlet.telemetry.prometheus import render
from tests.support.clients import HttpClient
from tests.support.configs import scripted, write_config
from tests.support.processes import serving

SERVERS = {"one": scripted("handshake")}
POLICY = """
permit (principal, action, resource);
forbid (principal, action, resource == Tool::"one/inspect") unless { context.approved };
"""


def total(text, name, **labels):
    return sum(
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )


@pytest.mark.slow
def test_a_gateway_counts_its_calls(tmp_path):
    path = write_config(tmp_path, SERVERS, policy=POLICY)
    with serving(path) as url, HttpClient(url, "stateless", name="canary") as client:
        client.open()
        client.call("echo", text="canary")
        client.call("echo")
        client.call("canary")
        assert client.call("inspect")["resultType"] == "input_required"
        client.request("resources/read", {"uri": "test://canary"})
        with urllib.request.urlopen(url.replace("/mcp", "/metrics")) as response:
            text = response.read().decode()
    assert total(text, "mantlet_calls_total", server="one", tool="echo", outcome="allow") == 2
    assert total(text, "mantlet_calls_total", outcome="deny", rule="schema.unknown_tool") == 1
    assert total(text, "mantlet_calls_total", tool="inspect", outcome="hold") == 1
    assert total(text, "mantlet_call_duration_seconds_count", method="tools/call") == 4
    assert 'mantlet_calls_in_flight{server="one"} 0.0' in text
    assert "canary" not in text


def test_labels_are_bounded_and_calls_are_in_flight_until_they_end(tmp_path):
    meter = Meter(config.load(write_config(tmp_path, SERVERS)).settings)
    calls = [
        new_request(Caller("", ""), "one", method, f'tool"{n}', {}, {})
        for n in range(MAX_NAMES + 5)
        for method in ("tools/call", f"made/up{n}")
    ]
    targets = [meter.begin(call) for call in calls]
    assert total(render(meter).decode(), "mantlet_calls_in_flight") == len(calls)
    for call, target in zip(calls, targets, strict=True):
        meter.end(call, target, Ending("allow"))
    text = render(meter).decode()
    assert len(meter.series) == MAX_NAMES + 2
    assert total(text, "mantlet_calls_total", tool="_OTHER") == 5
    assert total(text, "mantlet_calls_total", tool='tool"0') == 1
    assert total(text, "mantlet_call_duration_seconds_bucket", le="+Inf") == len(calls)
