"""`bare_relay.py COMMAND...` does the least that a relay can: parse a message and write it."""

import asyncio
import os
import subprocess
import sys

import msgspec
import uvloop


def send(message, sink):
    sink.write(msgspec.json.encode(message) + b"\n")
    sink.flush()


def pump(source, sink, forward, ended):
    pieces = []

    def read():
        if not (data := os.read(source, 1 << 20)):
            asyncio.get_running_loop().remove_reader(source)
            ended.set()
        *lines, rest = data.split(b"\n")
        for line in lines:
            forward(msgspec.json.decode(b"".join([*pieces, line])), sink)
            pieces.clear()
        pieces.append(rest)

    asyncio.get_running_loop().add_reader(source, read)


async def relay(command, forward=send):
    ended = asyncio.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        pump(0, server.stdin, forward, ended)
        pump(server.stdout.fileno(), sys.stdout.buffer, forward, ended)
        await ended.wait()


if __name__ == "__main__":
    uvloop.run(relay(sys.argv[1:]))
