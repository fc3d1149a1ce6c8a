import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mantlet import Refused, Resource, guards
from mantlet.guards import PathJail
from mantlet.guards.path.resolve import Unresolvable, _resolve_by_system
from mantlet.guards.path.rules import LIFTABLE, MESSAGES, fold, folded


def put(path, content="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def pem(label):
    return f"-----BEGIN {label}-----\nAAAA\n-----END {label}-----\n"


def verdict(jail, path, access="read"):
    """The forwarded name, or the rule that refused."""
    try:
        return jail.check(path, access)[0].name
    except Refused as refused:
        return refused.rule


@pytest.fixture
def root(tmp_path):
    put(tmp_path / "outside/secret.txt")
    put(tmp_path / "root2/a.md")
    put(tmp_path / "root/docs/deep/b.md")
    put(tmp_path / "root/docs/a.md")
    (tmp_path / "root/out").symlink_to("../outside")
    (tmp_path / "root/deep").symlink_to("docs/deep")
    return tmp_path / "root"


@pytest.fixture
def jail(root):
    return PathJail(root)


@pytest.mark.parametrize("access", ["read", "write"])
@pytest.mark.parametrize(
    ("spelt", "real"),
    [
        (".", "."),
        ("logs/a.log", "logs/a.log"),
        ("./docs//a.md", "docs/a.md"),
        ("docs/", "docs"),
        ("../root/docs/a.md", "docs/a.md"),
        ("deep/b.md", "docs/deep/b.md"),
        ("deep/../a.md", "docs/a.md"),
        ("deep/new/er/c.md", "docs/deep/new/er/c.md"),
        ("missing/../deep", "docs/deep"),
    ],
)
def test_the_real_path_is_forwarded(jail, root, spelt, real, access):
    expected = [Resource("file", str(root / real), access)]
    assert jail.check(spelt, access) == jail.check(f"{root}/{spelt}", access) == expected


@pytest.mark.parametrize("access", ["read", "write"])
@pytest.mark.parametrize(
    "name",
    [
        *(
            "..notes",
            "...",
            "-rf",
            "ナレッジ/a.txt",
            "a b.txt",
            "100%.txt",
            "a%20b.txt",
            "12:30.log",
        ),
        *("routes/$id.tsx", "$id.tsx", "A$B.class", "~$report.docx", "notes~", 'say "hi"'),
        *(".env.example", ".env.local.sample", "example.env", "environment.py", "id_rsa.pub"),
        *(".ssh/id_ed25519.pub", "id_rsa_test.py", ".env/lib/site.py", ".docker/Dockerfile"),
        *(".gitignore", ".gitattributes", ".github/workflows/ci.yml", "proc/a", "config.json"),
    ],
)
def test_ordinary_names_are_allowed_before_and_after_they_exist(jail, root, name, access):
    assert verdict(jail, name, access) == str(root / name)
    put(root / name)
    assert verdict(jail, name, access) == str(root / name)
    with jail.open(name) as file:
        assert file.read() == b"text"


@pytest.mark.parametrize(
    "path",
    [
        *("..", "../outside/secret.txt", "../root2/a.md", "{root}2/a.md", "/", "docs/../../x"),
        *("out", "out/secret.txt", "out/new/file", "out/../x", "missing/../out/secret.txt"),
        *("dangling", "dangling/x", "~", "~/secret.txt"),
    ],
)
def test_leaving_the_root_is_refused(jail, root, path, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent / "outside"))
    (root / "dangling").symlink_to(root.parent / "not-yet")
    assert verdict(jail, path.format(root=root), "write") == "path.outside_root"


def test_refusals_reveal_nothing_about_the_outside(root):
    outside = root.parent / "outside"
    (outside / "loop").symlink_to("loop")
    os.mkfifo(outside / "pipe")
    jail = PathJail(root, protected=[put(outside / "own.toml")])
    answers = set()
    for name in ("secret.txt", "missing", "loop", "pipe", "own.toml", ".env", "x" * 300):
        for path in (f"out/{name}", f"{outside}/{name}/../../root/docs"):
            with pytest.raises(Refused) as caught:
                jail.check(path)
            answers.add((caught.value.rule, str(caught.value)))
    [(rule, message)] = answers
    assert rule == "path.outside_root"
    assert str(root) in message
    assert str(outside) not in message


def test_a_root_that_is_a_link_works_in_both_spellings(root):
    alias = root.parent / "alias"
    alias.symlink_to(root)
    for spelling in (alias, root):
        assert verdict(PathJail(alias), spelling / "docs/a.md") == str(root / "docs/a.md")


def test_several_roots_and_lists(root):
    jail = PathJail([root, root.parent / "root2"])
    names = [resource.name for resource in jail.check(["a.md", "../root2/a.md", "a.md"])]
    assert names == [f"{root}/a.md", f"{root}2/a.md", f"{root}/a.md"]
    assert jail.check([]) == []
    assert verdict(jail, ["a.md", "out"]) == "path.outside_root"


def test_home_is_expanded(jail, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root.parent))
    assert verdict(jail, "~/root/docs/a.md") == str(root / "docs/a.md")


def test_a_dangling_link_is_its_target_and_a_loop_is_refused(jail, root):
    (root / "soon").symlink_to("docs/soon.md")
    (root / "loop").symlink_to("loop")
    assert verdict(jail, "soon", "write") == str(root / "docs/soon.md")
    assert verdict(jail, "loop") == verdict(jail, "loop/../out") == "path.unresolvable"


NFC, NFD = (unicodedata.normalize(form, "café ガ") for form in ("NFC", "NFD"))


@pytest.mark.parametrize(
    ("on_disk", "spelt"),
    [(NFC, NFD), (NFD, NFC), ("9.41\u202fAM",) * 2, ("9.41\u202fAM", "9.41 AM"), ("\u212a", "K")],
)
def test_the_spelling_on_disk_is_forwarded_and_judged(jail, root, on_disk, spelt):
    real = put(root / on_disk / on_disk)
    assert verdict(jail, f"{spelt}/{spelt}") == str(real)
    with jail.open(f"{spelt}/{spelt}") as file:
        assert file.read() == b"text"
    (root / "docs" / on_disk).symlink_to(root.parent / "outside")
    assert verdict(jail, f"docs/{spelt}/secret.txt") == "path.outside_root"


def test_an_exact_name_wins_and_a_tie_is_refused(jail, root):
    for path in [put(root / name) for name in (NFC, NFD, "a b", "a\u202fb")]:
        assert verdict(jail, path.name) == str(path)
    put(root / "a\u202fb c")
    put(root / "a b\u202fc")
    assert verdict(jail, "a b c") == "path.unresolvable"


@pytest.mark.parametrize(
    "path",
    ["", "a\0b", "\ud800", "a/" * 3000, "x" * 256, None, 1, b"a", {"a": 1}, [["a"]], ["a"] * 1001],
    ids=lambda path: ascii(path)[:12],
)
def test_invalid_paths(jail, path):
    assert verdict(jail, path) == "path.invalid"


def test_a_link_to_a_name_that_is_not_text(jail, root):
    os.symlink(b"\xff", os.fsencode(root / "link"))
    assert verdict(jail, "link") == "path.invalid"


@pytest.mark.parametrize(
    "path",
    [
        *("file:///srv/a", "FILE:/srv/a", "https://example.com/a", "~someone/a", "$HOME/a"),
        *("${HOME}/a", "%APPDATA%/a", "C:/a", "C:\\a", "..\\outside", "docs\\a.md", "a\nb"),
        *("%2e%2e/outside", "%2eenv", "a%00b", "$x../outside", ".e${x}nv", "out ", 'out"'),
        "\uff0e\uff0e/outside",
    ],
)
def test_spellings_that_a_server_might_expand(jail, root, path):
    assert verdict(jail, path) == "path.ambiguous"
    assert verdict(PathJail(root, lift=["path.ambiguous"]), path).startswith(f"{root}/")


def test_an_odd_name_that_exists_is_allowed_unless_its_other_reading_is_not(jail, root):
    for name in ("dev-a\\x2db.mount", "$HOME/a", "notes "):
        assert verdict(jail, put(root / name).relative_to(root)) == str(root / name)
    assert verdict(jail, put(root / "..\\outside")) == "path.ambiguous"


@pytest.mark.parametrize("access", ["read", "write"])
@pytest.mark.parametrize(
    "name",
    [
        *(".env", "a/b/.env.local", "prod.env", ".ENV", ".env.", ".env::$DATA", ".e\u200cnv"),
        *("id_rsa", "keys/ID_ED25519", "a.p12", ".netrc", ".ssh", ".ssh/config", ".\u017fsh/a"),
        *(".aws/credentials", ".docker/config.json", ".config/gh/hosts.yml"),
    ],
)
def test_credentials(jail, root, name, access):
    creates = access == "write" and "nv" in name.lower()
    assert verdict(jail, name, access) == (str(root / name) if creates else "path.credential")
    put(root / name)
    assert verdict(jail, name, access) == "path.credential"
    assert verdict(PathJail(root, lift=["path.credential"]), name, access) == str(root / name)


def test_a_new_environment_file_is_no_way_to_another_credential(jail, root):
    (root / ".env.local").symlink_to(".netrc")
    for path in (".env.local", ".aws/.env", ".envrc"):
        assert verdict(jail, path, "write") == "path.credential"


@pytest.mark.parametrize(
    ("name", "options", "login"),
    [
        (".npmrc", "always-auth=true\n//a.test/:_authToken=${TOKEN}\r\n", "//a.test/:_auth = x"),
        (".npmrc", "registry=https://a.test/@scope/\n", "registry=https://ann:x@a.test/"),
        (".npmrc", "", "\0"),
        (".pypirc", "[pypi]\nusername = __token__\n", "password: x"),
        (".my.cnf", "[client]\nuser=ann\n", 'password="x"'),
        (".s3cfg", "use_https = True\n", "secret_key = x"),
    ],
)
def test_content_tells_a_tools_options_from_its_login(jail, root, name, options, login):
    path = put(root / name, options.encode())
    assert verdict(jail, name) == verdict(jail, name, "write") == str(path)
    with jail.open(name) as file:
        assert file.read() == options.encode()
    assert verdict(jail, put(root / ".aws" / name, options.encode())) == "path.credential"
    put(root / name, (options + login).encode())
    assert verdict(jail, name) == verdict(jail, name, "write") == "path.credential"


def test_a_link_does_not_pass_a_credential_off_as_options(jail, root):
    (root / ".npmrc").symlink_to(put(root / ".env", b"A=b"))
    assert verdict(jail, ".npmrc") == "path.credential"


def test_a_refused_list_names_the_path(jail):
    with pytest.raises(Refused, match=r"for 'a/\.env', the path names"):
        jail.check(["docs/a.md", "a/.env"])


def test_a_link_to_or_named_as_a_credential(jail, root):
    (root / "notes").symlink_to(put(root / "docs/.env"))
    (root / ".env").symlink_to("docs/a.md")
    (root / "hop").symlink_to(".env")
    (root / ".aws").symlink_to("docs")
    for path in ("notes", ".env", "hop", ".aws/a.md"):
        assert verdict(jail, path) == "path.credential"


def test_a_credential_cannot_be_renamed_out_of_its_rule(jail, root):
    assert verdict(jail, ".docker", "write") == str(root / ".docker")
    put(root / ".docker/config.json")
    assert verdict(jail, ".docker", "write") == "path.credential"
    assert verdict(jail, ".docker") == str(root / ".docker")


@pytest.mark.parametrize("name", ["tls.pem", "TLS.KEY", "deploy_key", "id_rsa.bak", "a.key.old"])
@pytest.mark.parametrize(
    ("content", "private"),
    [
        (pem("PRIVATE KEY"), True),
        (pem("OPENSSH PRIVATE KEY"), True),
        (pem("CERTIFICATE") * 2000 + pem("EC PRIVATE KEY"), True),
        (b"\x30\x82\x04\xa4\x02\x01\x00", True),
        (pem("CERTIFICATE"), False),
        (pem("PUBLIC KEY"), False),
        (b"\x30\x82\x04\xa4\x30\x82", False),
    ],
    ids=range(7),
)
def test_content_tells_private_keys_from_certificates(jail, root, name, content, private):
    path = put(root / name, content)
    assert verdict(jail, name) == ("path.credential" if private else str(path))
    if not private:
        with jail.open(name) as file:
            assert file.read() == path.read_bytes()


@pytest.mark.parametrize(
    "name", [".git", ".git/hooks/pre-commit", "a/b/.git/config", ".GIT/HEAD", ".git./a", "GIT~1/a"]
)
def test_git_internals_are_read_only(jail, root, name):
    assert verdict(jail, name, "write") == "path.git_internals"
    put(root / name)
    assert verdict(jail, name, "write") == "path.git_internals"
    assert verdict(jail, name) == str(root / name)
    assert verdict(PathJail(root, lift=["path.git_internals"]), name, "write") == str(root / name)


def test_a_git_folder_under_another_name(jail, root):
    subprocess.run(["git", "init", "-q", "--separate-git-dir", root / "store", root], check=True)
    (root / "hooks").symlink_to("nested/.git/hooks")
    for path in (".git", "store", "store/hooks/pre-commit", "hooks/pre-commit"):
        assert verdict(jail, path, "write") == "path.git_internals"
    assert verdict(jail, "docs/HEAD", "write") == str(root / "docs/HEAD")


def test_protected_files_whatever_is_lifted(root):
    config, state = put(root / "etc/own/mantlet.toml"), root / "var/state"
    jail = PathJail(root, protected=[config, state], lift=LIFTABLE)
    for path in (state, state / "audit.db", "var"):
        assert verdict(jail, path, "write") == "path.protected"
    (root / "soft").symlink_to(config)
    (root / "hard").hardlink_to(config)
    (root / "hard.db").hardlink_to(put(state / "sub/audit.db"))
    for path in (config, "etc/own/MANTLET.toml", state, state / "new", "soft", "hard", "hard.db"):
        assert verdict(jail, path) == verdict(jail, path, "write") == "path.protected"
    for folder in (".", "etc", "etc/own"):
        assert verdict(jail, folder, "write") == "path.protected"
        assert verdict(jail, folder) == str(root / folder)
    (root / "twin").hardlink_to(root / "docs/a.md")
    for path in ("etc/own/notes.md", "var/state2", "new.md", "docs", "twin"):
        assert verdict(jail, path, "write") == str(root / path)


def test_a_link_on_the_way_to_a_protected_file_stays_in_place(root):
    (root / "docs/current").symlink_to(root.parent / "outside")
    jail = PathJail(root, protected=root / "docs/current/secret.txt")
    assert verdict(jail, "docs", "write") == "path.protected"


def test_special_files(jail, root):
    os.mkfifo(root / "pipe.pem")
    assert verdict(jail, "pipe.pem") == verdict(jail, "pipe.pem", "write") == "path.special_file"
    everything = PathJail("/", lift=LIFTABLE)
    for path in ("/proc/self/environ", "proc", "/sys/kernel", "/dev/null"):
        assert verdict(everything, path) == "path.special_file"
    assert verdict(PathJail("/"), "/") == "/"
    assert verdict(PathJail("/"), root / "deep") == str(root / "docs/deep")


def test_mistakes_in_the_set_up(root):
    for rule in ("path.protected", "path.outside_root", "path.typo"):
        with pytest.raises(ValueError, match=r"can be lifted are: path\.ambiguous, path\.cred"):
            PathJail(root, lift=[rule])
    for roots in ([], "", root / "missing", root / "docs/a.md"):
        with pytest.raises(ValueError, match="root"):
            PathJail(roots)
    with pytest.raises(ValueError, match="access"):
        PathJail(root).check("a", "append")


NAMES = ["..", ".", "", "docs", "deep", "out", "outside", "root", "root2", "a.md", "missing"]


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(NAMES), max_size=7))
def test_an_accepted_path_is_what_the_system_resolves_it_to(jail, root, names):
    path = "/".join([".", *names])
    real, found = os.path.realpath(root / path), verdict(jail, path)
    if found == "path.outside_root":
        visited = (os.path.realpath(root.joinpath(*names[:n])) for n in range(len(names) + 1))
        assert not all(Path(step).is_relative_to(root) for step in visited)
    else:
        assert found == real == verdict(jail, found)
        assert Path(found).is_relative_to(root)


def test_guards_load_on_first_use():
    code = "import sys, mantlet.guards; sys.exit('mantlet.guards.path.guard' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert not hasattr(guards, "PathGaol")


def test_every_rule_is_documented():
    manual = (Path(__file__).parents[3] / "docs/reference/rules.md").read_text()
    assert [rule for rule in MESSAGES if f"| `{rule}` |" not in manual] == []


def test_a_long_chain_of_links_is_refused(root, jail):
    (root / "link0").symlink_to("docs/a.md")
    for number in range(100):
        (root / f"link{number + 1}").symlink_to(f"link{number}")
    assert verdict(jail, "link5") == str(root / "docs/a.md")
    assert verdict(jail, "link100") == "path.unresolvable"


def test_the_resolver_for_windows_refuses_a_foreign_share_and_a_loop(root, monkeypatch):
    """It runs here on this system's paths, and is only told that one starts with a share."""
    file = str(root / "docs/a.md")
    assert _resolve_by_system(file, lambda _: False).path == file
    (root / "loop").symlink_to("loop")
    with pytest.raises(Unresolvable):
        _resolve_by_system(str(root / "loop/a"), lambda _: True)
    monkeypatch.setattr(os.path, "splitdrive", lambda path: ("//host/share", path))
    assert _resolve_by_system(file, lambda _: True).path == file
    with pytest.raises(Unresolvable):
        _resolve_by_system(file, lambda _: False)


@settings(derandomize=True, max_examples=300)
@given(st.text("aZ. :/\u212a\u200c", max_size=12))
def test_a_path_is_folded_as_each_of_its_names_is(path):
    assert folded(path) == tuple(fold(name) for name in path.split(os.sep) if name)
