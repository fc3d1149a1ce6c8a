"""Tools, resources, prompts and completions that answer at once with each kind of content."""

import base64
import io
import json
import struct
import wave
import zlib
from typing import Annotated

from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.mcpserver.prompts.base import UserMessage
from mcp_types import (
    AudioContent,
    CallToolResult,
    Completion,
    EmbeddedResource,
    ImageContent,
    TextContent,
    TextResourceContents,
)
from pydantic import Field

WORDS = ("paris", "park", "party", "world")


def red_pixel():
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 8, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"\x00\xff\x00\x00")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, pixels, b"IEND")))


def silence():
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(16))
    return file.getvalue()


def embedded(uri, text, mime_type="text/plain"):
    return EmbeddedResource(resource=TextResourceContents(uri=uri, mime_type=mime_type, text=text))


IMAGE = ImageContent(data=base64.b64encode(red_pixel()).decode(), mime_type="image/png")
AUDIO = AudioContent(data=base64.b64encode(silence()).decode(), mime_type="audio/wav")

FIXED_RESULTS = {
    "test_simple_text": [TextContent(text="This is a simple text response for testing.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [AUDIO],
    "test_embedded_resource": [embedded("test://embedded-resource", "Embedded text.")],
    "test_multiple_content_types": [
        TextContent(text="Text, an image and a resource:"),
        IMAGE,
        embedded("test://mixed-content-resource", '{"value": 123}', "application/json"),
    ],
}


def register(server):
    _tools(server)
    _resources(server)
    _prompts(server)


def _tools(server):
    def returning(content):
        async def tool() -> CallToolResult:
            return CallToolResult(content=content)

        return tool

    for name, content in FIXED_RESULTS.items():
        kinds = ", ".join(block.type for block in content)
        server.add_tool(returning(content), name=name, description=f"Returns fixed {kinds}.")

    @server.tool()
    async def test_error_handling():
        """Always fails."""
        raise ToolError("This tool fails on purpose.")

    @server.tool()
    async def test_header_argument(
        region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
    ):
        """Repeats an argument that 2026-07-28 clients also send as an HTTP header."""
        return region


def _resources(server):
    @server.resource("test://static-text", mime_type="text/plain")
    async def static_text():
        """Fixed text."""
        return "This is the content of the static text resource."

    @server.resource("test://static-binary", mime_type="image/png")
    async def static_binary():
        """A picture of one pixel."""
        return red_pixel()

    @server.resource("test://template/{id}/data", mime_type="application/json")
    async def record(id: str):
        """A record that repeats its id."""
        return json.dumps({"id": id, "templateTest": True, "data": f"Data for ID: {id}"})


def _prompts(server):
    @server.prompt()
    async def test_simple_prompt():
        """One fixed message."""
        return "This is a simple prompt for testing."

    @server.prompt()
    async def test_prompt_with_arguments(arg1: str, arg2: str):
        """A message that repeats both arguments."""
        return f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'"

    @server.prompt()
    async def test_prompt_with_embedded_resource(resourceUri: str):
        """A resource under the given URI, and a request to read it."""
        return [UserMessage(embedded(resourceUri, "Embedded text.")), UserMessage("Read this.")]

    @server.prompt()
    async def test_prompt_with_image():
        """A picture, and a request to describe it."""
        return [UserMessage(IMAGE), UserMessage("Describe this.")]

    @server.completion()
    async def complete(ref, argument, context):
        return Completion(values=[word for word in WORDS if word.startswith(argument.value)])
