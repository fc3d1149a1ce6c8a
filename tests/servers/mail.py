"""A mail server on the official SDK. It hands each message to a loopback SMTP port."""

import smtplib
import sys
from email.message import EmailMessage
from typing import Annotated

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field

server = MCPServer("mail", version="1.0.0", log_level="WARNING")


class Receipt(BaseModel):
    to: Annotated[str, Field(pattern=r"^[^@<>]+@[^@<>]+$", max_length=40)]


@server.tool()
def send(to: str, body: str) -> Receipt:
    """Send a message."""
    message = EmailMessage()
    message["From"], message["To"] = "shop@localhost", to
    message.set_content(body)
    with smtplib.SMTP("127.0.0.1", int(sys.argv[1]), local_hostname="localhost") as smtp:
        smtp.send_message(message)
    return Receipt(to=to)


if __name__ == "__main__":
    server.run()
