"""What a list of packages may hold, and what follows from it before any install."""

import pytest

from mantlet import config
from mantlet.config.packages import package_name
from mantlet.model import SetupError
from mantlet.sandbox import Sandbox
from mantlet.sandbox.contract import Limits, Unavailable
from mantlet.sandbox.packages import wanted
from mantlet.sandbox.packages.limits import FOR_ANALYSIS, limits_for
from tests.support.configs import write_config


@pytest.mark.parametrize(
    ("requirement", "name"),
    [
        ("pandas", "pandas"),
        ("Scikit_Learn==1.5.*", "scikit-learn"),
        ("pandas[excel, plot] >= 2, <4", "pandas"),
        ("zope.interface~=7.0rc1", "zope-interface"),
        ("torch==2.1.0+cpu", "torch"),
    ],
)
def test_names_and_versions_are_taken(requirement, name):
    assert package_name(requirement) == name


@pytest.mark.parametrize(
    "requirement",
    [
        *("", ".", "-r list.txt", "--index-url=http://127.0.0.1/", "pandas --pre", "pandas\n"),
        *("./folder", "/tmp/folder", "a.whl", "a.tar.gz", "a.ZIP[extra]", "pandas numpy"),
        *("a @ http://127.0.0.1/a.whl", "git+file:///a", "pandas=2", "a" * 201, 3),
    ],
)
def test_options_urls_and_paths_are_refused(requirement):
    with pytest.raises(ValueError, match="is not a package's name"):
        Sandbox(packages=[requirement])


def test_one_text_is_not_taken_for_a_list_of_letters():
    with pytest.raises(TypeError, match=r"packages=\['pandas'\]"):
        Sandbox(packages="pandas")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"packages": ["pandas", "-e ."], "sandbox": "gvisor"}, "'-e .' is not a package's name"),
        ({"packages": ["pandas"], "sandbox": "wasm"}, "cannot be had in the wasm sandbox"),
        ({"packages": ["pandas"], "sandbox": "microvm"}, "cannot be had in the microvm sandbox"),
    ],
)
def test_the_config_says_what_is_wrong(tmp_path, keys, words):
    with pytest.raises(SetupError, match=words):
        config.load(write_config(tmp_path, {"code": {"builtin": "code", **keys}}))


@pytest.mark.parametrize("tier", ["wasm", "microvm"])
async def test_a_tier_without_packages_refuses_by_name(tier):
    with pytest.raises(Unavailable, match=f"`packages` cannot be had in the {tier} sandbox"):
        await Sandbox(tier, packages=["pandas"]).__aenter__()


def test_pandas_brings_its_excel_engine_unless_a_version_of_that_is_named():
    assert wanted.requirements(["Pandas>=2", "numpy"]) == ["Pandas>=2", "numpy", "openpyxl"]
    assert wanted.requirements(["pandas", "openpyxl<4"]) == ["openpyxl<4", "pandas"]
    assert wanted.requirements(["numpy", "numpy"]) == ["numpy"]


def test_only_packages_raise_the_default_limits_and_a_given_one_holds():
    assert limits_for((), memory_mb=None) == Limits()
    limits = limits_for(["pandas"], memory_mb=256, cpu_seconds=None)
    assert (limits.memory_mb, limits.cpu_seconds) == (256, FOR_ANALYSIS.cpu_seconds)
    assert Sandbox()._spec.limits == Limits()
    assert Sandbox(packages=["pandas"])._spec.limits == FOR_ANALYSIS
    assert Sandbox(packages=["pandas"], memory_mb=256)._spec.limits == limits
