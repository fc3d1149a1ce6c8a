"""Starts a local Jupyter kernel, and times as many calls as each line of stdin asks for."""

import json
import sys
import time

from jupyter_client.manager import KernelManager


def timed(client, code):
    """Until the value, the reply and the word that the kernel is idle have all come."""
    start = time.perf_counter()
    client.execute(code, store_history=False)
    value = None
    while (message := client.get_iopub_msg())["content"].get("execution_state") != "idle":
        if message["msg_type"] == "execute_result":
            value = message["content"]["data"]["text/plain"]
    reply = client.get_shell_msg()
    seconds = time.perf_counter() - start
    if reply["content"]["status"] != "ok" or value is None:
        sys.exit(f"the kernel answered with {reply['content']}")
    return seconds


def main(code):
    manager = KernelManager()
    manager.start_kernel(extra_arguments=["--log-level=ERROR"])
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready()
        client.execute_interactive("count = 0")
        for line in sys.stdin:
            print(json.dumps([timed(client, code) for _ in range(int(line))]), flush=True)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    main(sys.argv[1])
