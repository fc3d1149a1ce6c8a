"""Workers that import heavy modules ahead of their job."""

import subprocess
import sys

import pytest

from mantlet.sandbox import Sandbox
from tests.support.packages import ANALYSIS, analysis_cache
from tests.support.programs import require

pytestmark = pytest.mark.slow

IS_WARM = "import sys; print('pan' 'das' in sys.modules)"
DRAWN = """
import numpy, os, random, matplotlib.pyplot as plt
print(os.listdir(os.environ["MPLCONFIGDIR"])[0][:8], plt.get_fignums())
print(numpy.random.random(), random.random())
"""
# Takes more CPU time to import than a run may use.
SLOW_MODULE = "import time\nwhile time.process_time() < 0.6: pass\nplot = time.sleep"


async def test_only_a_job_that_may_need_them_gets_them_and_none_shares_a_random_state(monkeypatch):
    require("bwrap")
    monkeypatch.setenv("MANTLET_CACHE", analysis_cache())
    async with Sandbox(packages=ANALYSIS, workers=1) as box:
        assert (await box.run_python(IS_WARM)).stdout == "False\n"
        fresh = await box.run_python(IS_WARM + DRAWN)
        assert (await box.run_python(IS_WARM, session="a")).stdout == "True\n"
        kept = await box.run_python(DRAWN, session="a")
    assert fresh.stdout.startswith("True\nfontlist []\n"), fresh.stderr
    assert (fresh.stderr, fresh.files, fresh.images) == ("", {}, [])
    assert not set(fresh.stdout.split()[-2:]) & set(kept.stdout.split()[-2:])


@pytest.fixture
def environment(tmp_path):
    """One with no bytecode. Its modules stand in for the real ones, which take far longer."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = tmp_path.glob("env/lib/python3*/site-packages")
    (site / "matplotlib").mkdir()
    (site / "matplotlib/pyplot.py").write_text("raise ImportError")
    (site / "pandas.py").write_text(SLOW_MODULE)
    for folder in (tmp_path, *tmp_path.rglob("*/")):
        folder.chmod(0o755)
    return site


@pytest.mark.parametrize("tier", ["namespace", "gvisor", "container"])
async def test_a_chart_does_not_pay_for_an_environment_without_bytecode(tier, environment):
    require({"namespace": "bwrap", "gvisor": "runsc", "container": "podman"}[tier])
    async with Sandbox(tier, python=environment.parents[2], cpu_seconds=0.3, workers=1) as box:
        run = await box.run_python("import pandas; pandas.plot(0.15)")
    assert (run.exit_code, run.limit) == (0, None)


async def test_an_import_that_ends_its_worker_costs_only_the_job_that_repeats_it(environment):
    require("bwrap")
    (environment / "matplotlib/pyplot.py").write_text("import os; os._exit(3)")
    async with Sandbox(python=environment.parents[2], workers=1) as box:
        assert (await box.run_python("print('matplotlib')")).stdout == "matplotlib\n"
        assert (await box.run_python("import matplotlib.pyplot")).exit_code == 3
