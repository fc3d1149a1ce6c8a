"""Fills the templates. Whatever they are given is shown as text, with nothing invisible in it."""

import contextlib
import hashlib
import time
from typing import Any

import jinja2
from aiohttp import web

from mantlet.admin.console.config_file import problem_in
from mantlet.admin.console.gate import SESSION
from mantlet.admin.console.person import Person
from mantlet.admin.console.state import STATE, State
from mantlet.model import SetupError
from mantlet.store import StoreError
from mantlet.system.right_to_left import isolated_html
from mantlet.system.text import printable


def stamp(value: object) -> str:
    """Differs whenever `value` does."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _visible(value: object) -> object:
    is_markup = hasattr(value, "__html__")  # what a macro has made
    return value if is_markup else printable(str(value))


def _utc(seconds: float, form: str = "%H:%M:%S") -> str:
    return time.strftime(form, time.gmtime(seconds))


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mantlet.admin.console"),
    autoescape=True,
    finalize=_visible,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters |= {
    "stamp": stamp,
    "number": "{:,}".format,
    "utc": _utc,
}


def render(template: str, status: int = 200, /, **values: Any) -> web.Response:
    text = _TEMPLATES.get_template(f"{template}.html").render(values)
    return web.Response(text=isolated_html(text), status=status, content_type="text/html")


async def page(
    request: web.Request, template: str, status: int = 200, /, **values: Any
) -> web.Response:
    """A page of a session, inside the frame that they all share."""
    session, state = request[SESSION], request.app[STATE]
    notice = None
    if not is_live_update(request):  # an update in another tab must not take it
        notice, session.notice = session.notice, None
    return render(
        template,
        status,
        root=session.root,
        home=session.path,
        person=session.person,
        csrf=session.csrf,
        notice=notice,
        config_problem=problem_in(state.config),
        verification=state.verification,
        **await _counts(state, session.person),
        **values,
    )


def is_live_update(request: web.Request) -> bool:
    """Whether a page's script asks, and not a person."""
    return "Mantlet-Live" in request.headers


def done(request: web.Request, where: str, text: str, *, changed: bool = True) -> web.Response:
    """Answer a change with a page that can be reloaded, and that says what happened."""
    session = request[SESSION]
    session.notice = "good" if changed else "warn", text
    return see(session.path + where)


def see(path: str) -> web.Response:
    return web.Response(status=303, headers={"Location": path})


async def _counts(state: State, person: Person) -> dict[str, object]:
    counts: dict[str, object] = {"has_state": True, "held": "?", "withheld": "?"}
    with contextlib.suppress(StoreError, SetupError):  # their own pages name the fault
        opened = await state.opened()
        counts["has_state"] = opened is not None
        counts["withheld"] = len(await state.withheld())
        counts["held"] = len(await state.held(person))
    return counts
