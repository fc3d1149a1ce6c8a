"""Takes an MCP request through the engine, for the gateway and the middleware alike.

Start reading at `call.py`. `requests.py` and `results.py` turn messages into the engine's values.
"""

from mantlet.mcp_calls.call import run_call
from mantlet.mcp_calls.elicitation import Person
from mantlet.mcp_calls.requests import new_request
from mantlet.mcp_calls.results import release_interim

__all__ = ["Person", "new_request", "release_interim", "run_call"]
