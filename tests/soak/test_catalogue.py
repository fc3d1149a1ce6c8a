"""Each entry of the catalogue still fits the real server that it was written for."""

import pytest

from mantlet.config import profiles
from tests.catalogue.drift import drift, observe, reaches_its_service
from tests.catalogue.servers import STARTS
from tests.soak.evidence import FULL_SIZE

pytestmark = [pytest.mark.slow, pytest.mark.timeout(240)]

IN_CI = ("desktop-commander", "notion", "playwright", "sqlite")


@pytest.mark.parametrize("name", STARTS if FULL_SIZE else IN_CI)
def test_the_entry_fits_its_server(name, tmp_path):
    profile, row = profiles.named(name, auto=True), STARTS[name]
    schemas, hosts = observe(name, tmp_path)
    found = list(drift(profile, schemas, row.get("unlisted", ())))
    # A sandbox has no way out but its proxy, so a server that ignores one must not get a sandbox.
    if "probe" in row and not reaches_its_service(profile, hosts):
        found.append(f"it asked the proxy for {sorted(hosts)}, and for none of the entry's hosts")
    print(f"{name}: {len(schemas)} tools, asked for {sorted(hosts)}")
    assert not found, "\n".join(found)
