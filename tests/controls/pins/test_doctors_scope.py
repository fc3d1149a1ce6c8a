import asyncio

import pytest

from mantlet.admin.doctor.guarded import GuardedServer, listed_by
from mantlet.config import load
from tests.controls.pins.test_links import Site


@pytest.mark.slow
def test_doctor_reads_the_pins_that_another_pod_made(tmp_path, state_folder):
    site = Site(tmp_path, state_folder)
    site.shown("Old.", "-c", site.pod("01"))
    listed = asyncio.run(listed_by(GuardedServer(load(site.pod("02")), "s")))
    assert [tool["name"] for tool in listed.tools] == ["a", "b"]
