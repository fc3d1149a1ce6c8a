"""Runs inside a sandbox, as `python -c SOURCE SOCKET COMMAND...`, and becomes COMMAND.

It leaves a process behind that carries connections from the sandbox's own loopback to the egress
proxy's socket. That process is not trusted: the proxy, outside, decides where a connection leads.
"""

import os
import sys

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_TO_LOOPBACK = (
    rb"(\w+) (?:http://)?(localhost|127\.[\d.]+|\[::1\])(?::(\d+))?(/\S*)? (HTTP/\S+\r\n)"
)


def proxy_variables(url: str, no_proxy: str = "") -> dict[str, str]:
    variables = {**dict.fromkeys(PROXY_VARIABLES, url), "NO_PROXY": no_proxy}
    lower = {name.lower(): value for name, value in variables.items()}
    return {**variables, **lower, "NODE_USE_ENV_PROXY": "1"}


def serve(listener: int, path: str, *, inside_first: bool = False) -> None:
    """With `inside_first`, a server on the sandbox's own loopback gets what is meant for it."""
    import asyncio  # after the fork, so that the server does not wait for it
    import re
    import socket

    Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

    async def pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        except OSError:
            writer.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Streams:
        head = await reader.readuntil(b"\r\n\r\n") if inside_first else b""
        if line := re.match(_TO_LOOPBACK, head):
            method, host, port, target, version = line.groups()
            try:
                server = await asyncio.open_connection(host.decode().strip("[]"), int(port or 80))
            except (OSError, OverflowError):
                pass
            else:
                if method == b"CONNECT":
                    writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                else:  # the client's next request may be for another host
                    rest = re.sub(rb"(?im)^(?:proxy-)?connection:.*\n", b"", head[line.end() :])
                    first = b" ".join((method, target or b"/", version))
                    server[1].write(first + b"Connection: close\r\n" + rest)
                return server
        proxy = await asyncio.open_unix_connection(os.path.basename(path))
        proxy[1].write(head)
        return proxy

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            answers, requests = await connect(reader, writer)
            await asyncio.gather(pour(reader, requests), pour(answers, writer))
            requests.close()
        finally:
            writer.close()

    async def accept() -> None:
        await (
            await asyncio.start_server(carry, sock=socket.socket(fileno=listener))
        ).serve_forever()

    os.chdir(os.path.dirname(path))  # a socket's address holds only 107 bytes
    asyncio.run(accept())


def _main(path: str, *command: str) -> None:
    import signal
    import socket

    listener = socket.create_server(("127.0.0.1", 0))
    if not os.fork():
        try:
            if not os.fork():  # twice, so that the server has no child that it did not start
                nothing = os.open(os.devnull, os.O_RDWR)
                for stream in range(3):
                    os.dup2(nothing, stream)
                serve(listener.detach(), path)
        finally:
            os._exit(0)
    os.wait()
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    env = {**os.environ, **proxy_variables(f"http://127.0.0.1:{listener.getsockname()[1]}")}
    try:
        os.execve(command[0], command, env)  # noqa: S606
    except OSError as error:
        sys.exit(f"{command[0]}: {error.strerror}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
