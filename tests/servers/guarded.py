"""A server on the official SDK that takes one issuer's tokens. Usage: guarded.py PORT ISSUER"""

import sys

import httpx2
from joserfc import jwt
from joserfc.errors import JoseError
from joserfc.jwk import KeySet
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer

PORT, ISSUER = sys.argv[1:]
URL = f"http://127.0.0.1:{PORT}/mcp"
KEYS = KeySet.import_key_set(httpx2.get(f"{ISSUER}/jwks").json())


class Verifier:
    async def verify_token(self, token):
        try:
            claims = jwt.decode(token, KEYS).claims
        except (JoseError, ValueError):
            return None
        if (claims["iss"], claims["aud"]) != (ISSUER, URL):
            return None
        return AccessToken(
            token=token,
            client_id=claims["client_id"],
            scopes=claims["scope"].split(),
            expires_at=claims["exp"],
            resource=URL,
            subject=claims["sub"],
        )


auth = AuthSettings(
    issuer_url=ISSUER,
    resource_server_url=URL,
    required_scopes=["notes"],
    validate_token_resource=True,
)
server = MCPServer("guarded", auth=auth, token_verifier=Verifier(), log_level="WARNING")


@server.tool()
def whoami() -> str:
    return get_access_token().subject


server.run("streamable-http", host="127.0.0.1", port=int(PORT))
