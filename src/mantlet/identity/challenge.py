"""How a request is turned away over HTTP: RFC 6750, RFC 9449 and RFC 9728."""

from urllib.parse import urlsplit

from mantlet.config.auth import AuthSettings
from mantlet.model import Json, Refused

WELL_KNOWN = "/.well-known/oauth-protected-resource"

# rule -> (HTTP status, OAuth error code)
_ANSWERS = {
    "auth.missing_token": (401, ""),
    "auth.invalid_token": (401, "invalid_token"),
    "auth.invalid_key": (401, "invalid_token"),
    "auth.expired": (401, "invalid_token"),
    "auth.wrong_issuer": (401, "invalid_token"),
    "auth.wrong_audience": (401, "invalid_token"),
    "auth.dpop_required": (401, "invalid_token"),
    "auth.invalid_proof": (401, "invalid_dpop_proof"),
    "auth.replayed_proof": (401, "invalid_dpop_proof"),
    "auth.invalid_request": (400, "invalid_request"),
    "auth.insufficient_scope": (403, "insufficient_scope"),
    "auth.unavailable": (503, ""),
}


class Challenge(Refused):
    """A refusal with its HTTP answer. No part of it repeats anything from the request."""

    def __init__(
        self, rule: str, message: str, detail: str, status: int, headers: dict[str, str]
    ) -> None:
        super().__init__(rule, message, detail)
        self.status = status
        self.headers = headers


class ProtectedResource:
    """What the endpoint tells clients about getting in."""

    def __init__(self, settings: AuthSettings) -> None:
        self.metadata_paths: tuple[str, ...] = ()
        self.metadata: Json = {}
        common = {"realm": "Mantlet"}
        # With API keys alone there is nowhere to sign in, so no client is sent looking.
        if settings.every_issuer:
            parts = urlsplit(settings.url)
            path = WELL_KNOWN + ("" if parts.path == "/" else parts.path)
            # Clients differ on whether a longer path keeps its last slash.
            paths = path, path.rstrip("/"), WELL_KNOWN + "/mcp", WELL_KNOWN
            self.metadata_paths = tuple(dict.fromkeys(paths))
            self.metadata = {
                "resource": settings.url,
                "resource_name": "Mantlet",
                "authorization_servers": [own.issuer for own in settings.every_issuer.values()],
                "bearer_methods_supported": ["header"],
                "dpop_signing_alg_values_supported": list(settings.algorithms),
                "dpop_bound_access_tokens_required": settings.dpop == "required",
            }
            common = {"resource_metadata": f"{parts.scheme}://{parts.netloc}{path}"}
            advertised = settings.advertised_scopes
            if scopes := settings.required_scopes if advertised is None else advertised:
                self.metadata["scopes_supported"] = list(scopes)
                common["scope"] = " ".join(scopes)
        self._schemes = {"Bearer": common, "DPoP": common | {"algs": " ".join(settings.algorithms)}}
        self._only_dpop = settings.dpop == "required"

    def challenge(self, refused: Refused, *, dpop: bool) -> Challenge:
        """Answer in the scheme that the client used, or the one that it has to use."""
        status, error = _ANSWERS[refused.rule]
        if status == 503:  # a challenge would send the user to sign in again, to no purpose
            headers = {"Retry-After": "5"}
        else:
            dpop = dpop or self._only_dpop or refused.rule == "auth.dpop_required"
            scheme = "DPoP" if dpop else "Bearer"
            cause = {"error": error, "error_description": refused.message} if error else {}
            fields = (f'{k}="{v}"' for k, v in (cause | self._schemes[scheme]).items())
            headers = {"WWW-Authenticate": f"{scheme} {', '.join(fields)}"}
        return Challenge(refused.rule, refused.message, refused.detail, status, headers)
