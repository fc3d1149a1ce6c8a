"""An agent's analysis of 100,000 rows, from the CSV file to a chart and a workbook."""

import contextlib
import io
import zipfile
from pathlib import Path

import pytest

from tests.gateway.builtin.code_calls import download, images, links, outcome
from tests.sandbox.tiers import descendants, is_running
from tests.soak.evidence import FULL_SIZE
from tests.support.clients import eventually, rule_of, text_of
from tests.support.packages import ANALYSIS, analysis_cache

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROWS = 100_000
WORKBOOK_ROWS = 90_000 if FULL_SIZE else 100

CLEANS = """
import pandas as pd
sales = pd.read_csv("data/sales.csv", parse_dates=["day"]).dropna()
sales["region"] = sales["region"].str.strip().str.title()
sales.groupby("region").size().to_frame("orders")
"""
PLOTS = f"""
import matplotlib.pyplot as plt
sales.groupby("region")["amount"].sum().plot.bar()
plt.show()
sales.head({WORKBOOK_ROWS}).to_excel("sales.xlsx", index=False)
"""


def processes_with(mark):
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if mark.encode() in file.read_bytes():
                yield int(file.parent.name)


@pytest.mark.parametrize("tier", ["namespace", "gvisor", "container"])
def test_an_analysis_fits_the_default_limits_and_ends_with_the_gateway(gateway, tmp_path, tier):
    lines = ["id,day,region,amount"]
    for n in range(ROWS):
        amount = f"{n % 997}.5" if n % 10 else ""
        lines.append(f"{n},2024-{n % 12 + 1:02}-15,{(' north', 'SOUTH ')[n % 2]},{amount}")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/sales.csv").write_text("\n".join(lines))
    server = {"builtin": "code", "sandbox": tier, "packages": ANALYSIS, "roots": ["."]}
    environment = {"MANTLET_CACHE": str(analysis_cache())}
    client = gateway({"code": server | {"workers": 1}}, client={"env": environment})
    client.wait_seconds = 300
    assert "matplotlib, openpyxl, pandas" in client.listed()[0]["description"]

    def cell(code, **arguments):
        while True:
            result = client.call("run_python", code=code, session="sales", **arguments)
            if "structuredContent" in result:
                return result
            assert rule_of(result) == "sandbox.preparing", text_of(result)

    table = outcome(cell(CLEANS, project_files=["data/sales.csv"]))["value"].split()
    assert {"orders", "North", "40000", "South", "50000"} <= set(table)

    plotted = cell(PLOTS)
    assert outcome(plotted)["stderr"] == ""
    [chart] = images(plotted)
    assert chart.startswith(b"\x89PNG")
    [link] = links(plotted).values()
    with zipfile.ZipFile(io.BytesIO(download(client, link))) as workbook:
        assert workbook.read("xl/worksheets/sheet1.xml").count(b"<row ") == WORKBOOK_ROWS + 1

    # A container is no descendant of the gateway, so its processes are found by an argument.
    mark = f"{tmp_path}-mark"
    outcome(
        cell(f"import subprocess; p = subprocess.Popen(['sh', '-c', 'sleep 600; :', {mark!r}])")
    )
    marked = set(processes_with(mark))
    assert marked or tier == "gvisor"  # whose processes the host does not see
    started = descendants(client.process.pid) | marked
    client.process.kill()
    eventually(lambda: not any(map(is_running, started)))
