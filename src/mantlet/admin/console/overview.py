"""The first page: what waits, and what guards each server and agent, above the latest calls."""

from aiohttp import web

from mantlet.admin.console import calls
from mantlet.admin.console.gate import SESSION
from mantlet.admin.console.rendering import is_live_update
from mantlet.admin.console.state import STATE, Opened
from mantlet.admin.doctor import guarding
from mantlet.admin.doctor.examination import Examination
from mantlet.admin.doctor.findings import Subject
from mantlet.model import SetupError


async def first_page(request: web.Request) -> web.Response:
    """With a query, this address is the log's. So it is for those who may not see the setup."""
    state = request.app[STATE]
    if request.query or not request[SESSION].person.is_admin:
        return await calls.log(request)
    subjects: list[Subject] = []
    obstacle, opened = None, await state.opened()
    if not is_live_update(request):  # which takes only the counts and the log from this page
        try:
            subjects = await Examination(state.config, (), may_start=False).read()
        except SetupError as error:
            obstacle = str(error)
    callers = await opened.callers.described() if opened else []
    return await calls.log(
        request,
        "overview",
        servers=guarding.of_servers(subjects),
        agents=guarding.of_agents(subjects),
        obstacle=obstacle,
        elsewhere=await _unexamined(opened, subjects) if opened and not obstacle else [],
        alarming=sum(bool(caller["suspended"] or caller["signals"]) for caller in callers),
    )


async def _unexamined(opened: Opened, subjects: list[Subject]) -> list[str]:
    """The servers that have used this state, under a config that was not found from here."""
    used = {entry.server for entry in await opened.pins.entries(None)}
    return sorted(used - {subject.name_in_mantlet for subject in subjects})
