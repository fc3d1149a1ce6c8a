import pytest

from mantlet import Refused
from mantlet.guards import ShellGuard

ALLOW = """ls cat head tail wc grep rg find sort uniq cut tr diff stat file du tree echo printf pwd
jq sed git test date pytest make env awk python3.12 xargs eval"""


@pytest.fixture
def root(tmp_path):
    root = tmp_path.resolve() / "root"
    names = ["f", "a.py", "b.py", ".env", "src/m.py", "sub/x.txt", "sub/deep/y.txt", "odd/-n"]
    for name in [*names, "keys/prod.env", "../outside/secret.txt"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("text\n")
    (root / "links").mkdir()
    (root / "links/out").symlink_to("../../outside")
    (root / "shortcut").symlink_to("sub/deep")
    return root


@pytest.fixture
def guard(root):
    return ShellGuard(ALLOW.split(), roots=root)


@pytest.fixture
def verdict(root):
    """The rule that refuses a command, or "allowed"."""

    def checks(command, cwd=None, allow=None, **options):
        try:
            ShellGuard(allow or ALLOW.split(), roots=root, **options).check(command, cwd=cwd)
        except Refused as refused:
            return refused.rule
        return "allowed"

    return checks
