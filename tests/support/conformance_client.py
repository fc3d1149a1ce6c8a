"""What the conformance suite runs: a client behind `mantlet run`, whose person agrees to all.

It knows nothing of OAuth. It opens each page that Mantlet offers, and calls every tool.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from tests.support.clients import StdioClient
from tests.support.configs import write_config
from tests.support.oauth_server import consent

DOCUMENT = "https://conformance-test.local/client-metadata.json"


def call(client, tool):
    """Whether it worked."""
    params = {"name": tool, "arguments": {}}
    while True:
        request = client.start("tools/call", params)
        while "method" in (message := client.expect(lambda message: "id" in message)):
            if not agrees(message["params"]):
                return False
            client.send({"id": message["id"], "result": {"action": "accept"}})
        assert message["id"] == request
        result = message["result"]
        if "inputRequests" not in result:
            print(result)
            return not result.get("isError")
        [(key, question)] = result["inputRequests"].items()
        if not agrees(question["params"]):
            return False
        params["inputResponses"] = {key: {"action": "accept"}}
        params["requestState"] = result["requestState"]


def agrees(question):
    print(page := consent(question["url"]))
    return "is signed in" in page


def main(folder):
    given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    oauth = {key: given[key] for key in ("client_id", "client_secret") if key in given}
    oauth |= {"grant": "authorization_code", "client_metadata_url": DOCUMENT}
    config = write_config(folder, {"suite": {"url": sys.argv[-1], "oauth": oauth}})
    revision = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]
    about = {"capabilities": {"elicitation": {"url": {}}}, "env": {"MANTLET_STATE": f"{folder}/s"}}
    with StdioClient(["-c", config], revision, **about) as client:
        client.open()
        for _ in range(3):
            names = [tool["name"] for tool in client.listed()]
            if not all(call(client, name) for name in names):
                return 1
            if names != ["mantlet_sign_in"]:
                return 0
    return 1


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(Path(temporary)))
