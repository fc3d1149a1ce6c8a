"""Runs inside a sandbox, as `python -c SOURCE SOCKET COMMAND...`, and becomes COMMAND.

It leaves a process behind that carries connections from the sandbox's own loopback to the egress
proxy's socket. That process is not trusted: the proxy, outside, decides where a connection leads.
"""

import os
import signal
import socket
import sys

PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


def proxy_variables(url: str) -> dict[str, str]:
    variables = {**dict.fromkeys(PROXY_VARIABLES, url), "NO_PROXY": ""}
    lower = {name.lower(): value for name, value in variables.items()}
    return {**variables, **lower, "NODE_USE_ENV_PROXY": "1"}


def _serve(listener: socket.socket, path: str) -> None:
    import asyncio  # after the fork, so that the server does not wait for it

    async def pour(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        except OSError:
            writer.close()

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            answers, requests = await asyncio.open_unix_connection(os.path.basename(path))
            await asyncio.gather(pour(reader, requests), pour(answers, writer))
            requests.close()
        finally:
            writer.close()

    async def serve() -> None:
        await (await asyncio.start_server(carry, sock=listener)).serve_forever()

    os.chdir(os.path.dirname(path))  # a socket's address holds only 107 bytes
    asyncio.run(serve())


def _main(path: str, *command: str) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    if not os.fork():
        try:
            if not os.fork():  # twice, so that the server has no child that it did not start
                nothing = os.open(os.devnull, os.O_RDWR)
                for stream in range(3):
                    os.dup2(nothing, stream)
                _serve(listener, path)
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
