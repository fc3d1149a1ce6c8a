"""A real gateway exports to a loopback OTLP endpoint, which decodes the protobuf."""

import asyncio
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import mantlet.telemetry
from mantlet import config
from mantlet.middleware import protect
from mantlet.model import SetupError
from tests.support.clients import StdioClient, eventually
from tests.support.configs import scripted, write_config

TRACE, PARENT = "ab" * 16, "cd" * 8
META = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "k=canary"}
SERVERS = {"one": scripted("handshake")}


@pytest.fixture
def collector():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.posts.append((self.path, self.headers, body))
            self.send_response(200)
            self.send_header("content-length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def spans_at(collector):
    return {
        span.name: span
        for path, _, body in collector.posts
        if path == "/v1/traces"
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }


def attributes(item):
    return {it.key: it.value.string_value for it in item.attributes}


def meta_at_server(client, meta):
    reply = client.request("tools/call", {"name": "inspect", "_meta": meta})
    return reply["result"]["structuredContent"]["params"]["_meta"]


@pytest.mark.slow
@pytest.mark.parametrize("revision", ["handshake", "stateless"])
def test_calls_are_exported_without_what_they_said(tmp_path, collector, revision):
    telemetry = {"otlp_endpoint": collector.url, "headers": {"x-team": "a"}, "log_format": "json"}
    path = write_config(tmp_path, {"one": scripted(revision)}, telemetry=telemetry)
    with StdioClient(["-c", path], revision) as client:
        client.open()
        seen = meta_at_server(client, META)
        client.call("echo", text="canary")
        client.request("resources/read", {"uri": "test://canary"})
        refused = client.request("tools/call", {"name": "canary", "_meta": META})["result"]
        eventually(lambda: "schema.unknown_tool" in client.stderr)
        lines = [json.loads(line) for line in client.stderr.splitlines()]

    spans = spans_at(collector)
    ours = spans["tools/call inspect"]
    assert (ours.trace_id.hex(), ours.parent_span_id.hex()) == (TRACE, PARENT)
    assert ours.kind == ours.SPAN_KIND_SERVER
    assert seen["traceparent"] == f"00-{TRACE}-{ours.span_id.hex()}-01"
    assert seen["tracestate"] == META["tracestate"]
    assert attributes(ours)["gen_ai.tool.name"] == "inspect"
    assert not spans["tools/call echo"].parent_span_id
    assert "resources/read" in spans
    assert attributes(spans["tools/call"]) == {
        "mcp.method.name": "tools/call",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "_OTHER",
        "error.type": "refused",
        "mantlet.server": "one",
        "mantlet.decision.id": refused["_meta"]["mantlet/decision"]["id"],
        "mantlet.decision.outcome": "deny",
        "mantlet.decision.rule": "schema.unknown_tool",
    }
    assert [it["trace_id"] for it in lines if "unknown_tool" in it["message"]] == [TRACE]

    *_, body = (body for path, _, body in collector.posts if path == "/v1/metrics")
    [resource] = ExportMetricsServiceRequest.FromString(body).resource_metrics
    [metric] = resource.scope_metrics[0].metrics
    assert (metric.name, metric.unit) == ("mcp.server.operation.duration", "s")
    points = {attributes(it).get("gen_ai.tool.name"): it for it in metric.histogram.data_points}
    assert points["echo"].count == 1
    for _, headers, body in collector.posts:
        assert headers["x-team"] == "a"
        assert b"canary" not in body


@pytest.mark.slow
def test_a_malformed_parent_starts_a_new_trace(gateway, collector):
    client = gateway(SERVERS, telemetry={"otlp_endpoint": collector.url})
    for parent in ("nonsense", 7):
        assert len(meta_at_server(client, {"traceparent": parent})["traceparent"]) == 55


@pytest.mark.slow
def test_the_middleware_is_traced(tmp_path, collector):
    from mcp import Client
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("notes")

    @server.tool()
    def fail() -> str:
        raise ValueError("canary")

    servers = {"notes": {"command": ["never-started"]}}
    protect(server, write_config(tmp_path, servers, telemetry={"otlp_endpoint": collector.url}))

    async def main():
        async with Client(server) as client:
            await client.call_tool("fail", {})

    asyncio.run(main())
    assert attributes(spans_at(collector)["tools/call fail"])["error.type"] == "tool_error"
    assert not any(b"canary" in body for _, _, body in collector.posts)


@pytest.mark.slow
def test_a_silent_collector_stops_neither_calls_nor_the_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        telemetry = {"otlp_endpoint": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with StdioClient(["-c", write_config(tmp_path, SERVERS, telemetry=telemetry)]) as client:
            client.open()
            assert client.call("echo", a=1)["structuredContent"] == {"a": 1}
    assert client.process.returncode == 0


def test_off_it_imports_nothing_and_changes_nothing(gateway):
    client = gateway(SERVERS, client={"env": {"PYTHONPROFILEIMPORTTIME": "1"}})
    assert META.items() <= meta_at_server(client, META).items()
    assert "mantlet.telemetry.meter" in client.stderr
    assert "opentelemetry" not in client.stderr
    assert "prometheus" not in client.stderr


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    """The extra is installed here, so its import is made to fail."""
    monkeypatch.delattr(mantlet.telemetry, "tracing", raising=False)
    monkeypatch.delitem(sys.modules, "mantlet.telemetry.tracing", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    path = write_config(tmp_path, SERVERS, telemetry={"otlp_endpoint": "http://127.0.0.1:4318"})
    with pytest.raises(SetupError, match=r"mantlet\[otel\]"):
        mantlet.telemetry.Telemetry(config.load(path).settings)


@pytest.mark.parametrize(
    "telemetry",
    [
        {"otlp_endpoint": "127.0.0.1:4318"},
        {"otlp_endpoint": "http://user:word@127.0.0.1"},
        {"otlp_endpoint": "http://127.0.0.1/v1/traces"},
        {"headers": {"a": "b\nc"}},
        {"log_format": "xml"},
    ],
)
def test_a_mistake_names_its_key(tmp_path, telemetry):
    with pytest.raises(SetupError, match=next(iter(telemetry))):
        config.load(write_config(tmp_path, SERVERS, telemetry=telemetry))
