"""How a page is sent: escaped, with no script, and never in a frame."""

from functools import cache

import jinja2

from mantlet.gateway.http.request import HttpRequest
from mantlet.system.text import printable

_HEADERS = {
    # No form-action, which browsers also apply to the redirect to a provider.
    "content-security-policy": "default-src 'none'; base-uri 'none'; frame-ancestors 'none'",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",  # with no-referrer, a form would be sent with `Origin: null`
}


class Problem(Exception):
    """A request ends with a page that says this."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def show(http: HttpRequest, template: str, status: int = 200, **values: object) -> None:
    """Answer with a page."""
    http.response_headers |= _HEADERS
    page = _templates().get_template(f"{template}.html").render(values)
    http.respond(status, page.encode(errors="replace"), "text/html; charset=utf-8")


def redirect(http: HttpRequest, url: str) -> None:
    """Send the browser on, with a GET."""
    http.response_headers |= {**_HEADERS, "location": url}
    http.respond(303)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
