"""`bare_relay.py COMMAND...` does the least that a relay can: parse a message and write it."""

import asyncio
import os
import subprocess
import sys

import msgspec
import uvloop


def pump(source, sink, ended):
    pieces = []

    def read():
        if not (data := os.read(source, 1 << 20)):
            asyncio.get_running_loop().remove_reader(source)
            ended.set()
        *lines, rest = data.split(b"\n")
        for line in lines:
            sink.write(msgspec.json.encode(msgspec.json.decode(b"".join([*pieces, line]))) + b"\n")
            sink.flush()
            pieces.clear()
        pieces.append(rest)

    asyncio.get_running_loop().add_reader(source, read)


async def main(command):
    ended = asyncio.Event()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        pump(0, server.stdin, ended)
        pump(server.stdout.fileno(), sys.stdout.buffer, ended)
        await ended.wait()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
