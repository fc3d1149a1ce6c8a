"""Which files, packages and registries a command comes to. No sandbox or socket is opened."""

import os
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

import mantlet
from mantlet.sandbox.servers.grants import Grants, is_under
from mantlet.sandbox.servers.launchers import wanted_by
from mantlet.sandbox.servers.program import CannotConfine, Programs
from mantlet.sandbox.servers.registry import (
    linked_hosts,
    npm_default,
    npm_registry,
    uv_default,
    uv_registry,
)
from tests.sandbox.probes import write
from tests.support.programs import node_env, require

ELF = "\x7fELF"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """With stand-ins for interpreters, which are found and never run."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/.local/bin:/usr/bin:/bin")
    write(tmp_path, {".ssh/key": "", ".docker/config.json": "", "notes.txt": ""})
    for name in ("python", "node"):
        binary(tmp_path / ".local/bin" / name)
    return tmp_path


def binary(path):
    write(path.parent, {path.name: ELF})
    path.chmod(0o755)


def shown(home, *command, roots=(), protected=()):
    """The files in `home` that the command sees, beside its roots and the stand-ins."""
    grants = Grants(roots)
    Programs(grants, {}, str(home)).show(command)
    view = grants.view(writable=roots, ours=[], protected=protected, cwd="/")
    files = (it for it in home.rglob("*") if it.is_file() and is_under(it, view.paths))
    return {str(it.relative_to(home)) for it in files} - {".local/bin/python", ".local/bin/node"}


def test_a_script_in_the_home_folder_shows_only_its_code(home):
    imports = ["./own", "./data.json", "./notes.txt", "./.docker/config.json", "./.ssh/key"]
    script = "".join(f"require('{it}');" for it in imports)
    write(home, {"x.js": script, "own/index.js": "", "own/other": "", "data.json": ""})
    assert shown(home, "node", "x.js", ".ssh/key") == {"x.js", "own/index.js", "data.json"}
    write(home, {"x.py": "import folder.one, Documents", "folder/one.py": "", "Documents/a": ""})
    assert shown(home, "python", "-W", "ignore", "x.py", "notes.txt") == {"x.py", "folder/one.py"}
    assert shown(home, "python", "-c", "x.py") == set()


def test_a_built_project_shows_its_code_and_packages(home):
    files = {"app/package.json": '{"main": "dist/a.js"}', "app/dist/a.js": "", "app/dist/b.js": ""}
    files["app/node_modules/dep/index.js"] = ""
    write(home, {**files, "app/.env": ""})
    assert shown(home, "node", "app/dist/a.js") == shown(home, "node", "app") == set(files)


def test_an_installation_is_shown_without_what_else_its_prefix_holds(home):
    parts = {"conda/lib/libpython.so": "", "conda/ssl/cert.pem": ""}
    write(home, {**parts, "conda/conda-meta/history": "", "conda/.condarc": "", "conda/envs/a": ""})
    binary(home / "conda/bin/python")
    assert shown(home, "conda/bin/python") == {*parts, "conda/bin/python"}


def test_a_shim_is_replaced_by_its_program(home):
    real = home / ".pyenv/versions/3/bin/python"
    binary(real)
    write(home, {".pyenv/shims/python": "#!/bin/sh", ".pyenv/bin/pyenv": f"#!/bin/sh\necho {real}"})
    assert shown(home, ".pyenv/shims/python") == {".pyenv/versions/3/bin/python"}


def test_a_long_interpreter_path_is_read_from_its_trampoline(home):
    binary(python := home / "an env/bin/python")
    write(home, {"run": f"""#!/bin/sh\n'''exec' "{python}" "$0" "$@"\n' '''\n"""})
    assert shown(home, "./run") == {"run", "an env/bin/python"}


def test_what_a_server_writes_cannot_widen_its_next_view(home):
    root = home / "root"
    write(home, {"private/__init__.py": "", "private/run": "#!/bin/sh"})
    write(root, {"x.py": "import linked", "env/pyvenv.cfg": f"home = {home}/.ssh/bin"})
    write(root, {"env/lib/python3/site-packages/a.pth": str(home), "env/bin/x": "", "x.js": ""})
    (root / "env/bin/python").symlink_to(home / ".local/bin/python")
    for name in ("linked", "node_modules", "env/share"):
        (root / name).symlink_to(home / "private")
    (root / "run").symlink_to(home / "private/run")
    roots = [str(root)]
    assert shown(home, "root/env/bin/python", "root/x.py", roots=roots) == set()
    assert shown(home, "node", "root/x.js", roots=roots) == set()
    with pytest.raises(CannotConfine, match="real path"):
        shown(home, "root/run", roots=roots)
    assert "private/run" in shown(home, "root/run")


def test_no_pointer_shows_a_home_or_our_own_files(home):
    write(home, {"state/x.js": "", ".config/a": ""})
    grants = Grants()
    assert not any(map(grants.show, ["/", home, home.parent, home / ".local", home / ".config"]))
    assert shown(home, "node", "state/x.js", protected=[str(home / "state")]) == set()


def test_mantlet_itself_is_read_only_inside_a_root():
    root = os.path.realpath(sys.prefix)
    view = Grants([root]).view(writable=[root], ours=[], protected=[], cwd=root)
    assert f"{root}/lib" in view.paths


@pytest.mark.parametrize("levels", [1, 2])
def test_all_of_mantlets_source_and_no_more_is_read_only_inside_a_root(levels):
    package = Path(mantlet.__file__).resolve().parent
    root = str(package.parents[levels - 1])
    view = Grants([root]).view(writable=[root], ours=[], protected=[], cwd=root)
    assert str(package) in view.paths
    assert not is_under(package.with_name("neighbour"), view.paths)


@pytest.mark.parametrize(
    ("command", "requirements", "program", "arguments", "is_exact"),
    [
        ("npx -y @a/b@1.2.3 -y x", "@a/b@1.2.3", None, "-y x", True),
        ("/bin/npx --package=a@^1 -p b -- c x", "a@^1 b", "c", "x", False),
        ("npm exec --yes a -- --x", "a", None, "--x", False),
        ("uvx a@latest x", "a", "a", "x", False),
        ("uvx -q a[b]@1.2", "a[b]==1.2", "a", "", True),
        ("uv tool run --from a==1 --with b>2 c", "a==1 b>2", "c", "", False),
    ],
)
def test_a_launcher_is_read(command, requirements, program, arguments, is_exact):
    wanted = wanted_by(command.split())
    assert (" ".join(wanted.requirements), wanted.program) == (requirements, program)
    assert (" ".join(wanted.arguments), wanted.is_exact) == (arguments, is_exact)


@pytest.mark.parametrize(
    "command",
    [
        *("npx", "npx -p", "npx -c ls", "npx owner/repo", "npx ./a", "npx a.tgz", "npx -p a ../b"),
        *("npx --yes=false a", "uvx --from git+https://example.com/a a", "uvx --from . a"),
        *("uvx --with=-e a", "uv run a", "pnpm start", "docker run a"),
    ],
)
def test_what_is_not_understood_is_refused(command):
    with pytest.raises(CannotConfine):
        wanted_by(command.split())


def default():
    return "https://default.test/"


@pytest.mark.slow
def test_each_tool_names_its_own_default():
    assert npm_default(require("npm"), node_env()).startswith("https://")
    assert uv_default(find_uv_bin(), {}).endswith("/simple")


def test_an_index_opens_only_the_public_hosts_of_its_files():
    links = [
        "files.example.com/a.whl#sha256=0",
        "docs.example.com/",
        "localhost/a.whl",
        "*.com/a.whl",
    ]
    page = "".join(f'<a href="https://{link}">' for link in links)
    assert linked_hosts(page.encode()) == ["files.example.com:443"]


def npm(home, command="npx a", env=(), roots=()):
    return npm_registry(
        wanted_by(command.split()), dict(env), home, str(home / "app"), roots, default
    )


def test_npm_settings_in_their_order(home):
    assert npm(home).places == (default(),)
    lines = [
        "registry=https://user.test/",
        "@own:registry = https://own.test:8443/npm/",
        "//own.test:8443/npm/:_authToken=${LOGIN}",
        "//unused.test/:_authToken=other",
        "script-shell=/bin/other",
        "cafile=~/ca.pem",
    ]
    write(home, {".npmrc": "\n".join(lines)})
    found = npm(home, env={"LOGIN": "login"})
    assert found.hosts == ["user.test:443", "own.test:8443"]
    assert found.logins == {"//own.test:8443/npm/:_authToken": "login"}
    assert set(found.settings) == {"registry", "@own:registry", "cafile"}
    assert found.files == [f"{home}/ca.pem"]

    write(home, {"app/.npmrc": "registry=http://project.test", "app/package.json": ""})
    env = {"NPM_CONFIG_REGISTRY": "https://a:b@variable.test"}
    assert npm(home).hosts[0] == "project.test:80"
    assert npm(home, roots=[str(home / "app")]).hosts[0] == "user.test:443"
    assert npm(home, env=env).settings["registry"] == "https://variable.test"
    assert npm(home, "npx --registry https://option.test a", env).hosts[0] == "option.test:443"
    with pytest.raises(CannotConfine, match="not an http"):
        npm(home, "npx --registry https://* a")


def test_uv_settings_in_their_order(home):
    def uv(command="uvx a", **env):
        files = {"UV_CONFIG_FILE": str(home / "uv.toml"), "PIP_CONFIG_FILE": os.devnull}
        return uv_registry(wanted_by(command.split()), files | env, [], default)

    assert uv().hosts == ["default.test:443"]
    write(home, {"pip.conf": "[global]\nindex-url = https://pip.test/simple\ncert = /ca.pem"})
    pip = {"PIP_CONFIG_FILE": str(home / "pip.conf")}
    assert (uv(**pip).hosts, uv(**pip).files) == (["pip.test:443"], ["/ca.pem"])

    indexes = '{url = "https://uv.test", default = true}, {name = "own", url = "https://own.test"}'
    write(home, {"uv.toml": f'exclude-newer = "2026-01-01"\nindex = [{indexes}]'})
    found = uv(**pip, UV_INDEX_OWN_PASSWORD="login", UV_INDEX_OTHER_PASSWORD="other")
    assert found.hosts == ["uv.test:443", "own.test:443"]
    assert found.logins == {"UV_INDEX_OWN_PASSWORD": "login"}
    assert found.settings["UV_EXCLUDE_NEWER"] == "2026-01-01"
    found = uv("uvx --index https://a:b@option.test a", UV_DEFAULT_INDEX=Path(home).as_uri())
    assert (found.files, found.hosts) == ([str(home)], ["option.test:443", "own.test:443"])
    assert "a:b" not in str((found.settings, found.places))
