import pytest

from mantlet.config.profiles.packages import package_in


@pytest.mark.parametrize(
    ("line", "with_version"),
    [
        ("npx -y @a/b docs", "npx -y @a/b@1.2.3 docs"),
        ("cmd /c npx.cmd b@latest b", "cmd /c npx.cmd b@1.2.3 b"),
        ("npx -p b@^1 run -p 80", "npx -p b@1.2.3 run -p 80"),
        ("npm exec --package=b -- run", "npm exec --package=b@1.2.3 -- run"),
        ("pnpm --package b dlx run", "pnpm --package b@1.2.3 dlx run"),
        ("pnpm dlx b@next", "pnpm dlx b@1.2.3"),
        ("bunx b", "bunx b@1.2.3"),
        ("uvx -p 3.12 --with c b[x]@latest", "uvx -p 3.12 --with c b[x]==1.2.3"),
        ("uvx --from b>=1,<2 python -m b", "uvx --from b==1.2.3 python -m b"),
        ("pipx run --spec=b run", "pipx run --spec=b==1.2.3 run"),
        ("npx github:a/b", None),
        ("npx ./b", None),
        ("npx b.tgz", None),
        ("npx ${PACKAGE}", None),
        ("npx -y", None),
        ("uvx --from git+https://example.com/b b", None),
        ("uv run b", None),
        ("node b", None),
    ],
)
def test_only_the_word_that_names_the_package_gets_the_version(line, with_version):
    package = package_in(line.split())
    assert (package and " ".join(package.command_with(line.split(), "1.2.3"))) == with_version


@pytest.mark.parametrize(
    ("launcher", "wanted", "inside", "outside"),
    [
        ("npx", "@^1.2.3", "1.10.0", "2.0.0"),
        ("npx", "@^0.2.3", "0.2.9", "0.3.0"),
        ("npx", "@~1.2.3", "1.2.4", "1.3.0"),
        ("npx", "@1.x", "1.9.0", "2.0.0"),
        ("npx", "@1.2", "1.2.7", "1.3.0"),
        ("npx", "@>= 1.1 <2 || 4", "4.1.0", "3.0.0"),
        ("uvx", "~=1.2", "1.9", "2.0"),
        ("uvx", ">1.2,!=1.3", "1.2.1", "1.3.0"),
        ("uvx", "==1.*", "1.4", "2.0"),
        ("uvx", "@1.4", "1.4", "1.4.1"),
    ],
)
def test_a_range_allows_what_its_package_manager_would(launcher, wanted, inside, outside):
    package = package_in([launcher, f"b{wanted}"])
    assert (package.allows(inside), package.allows(outside)) == (True, False)


def test_only_the_registry_can_tell_what_a_tag_allows():
    assert package_in(["npx", "b@next"]).allows("1.0.0") is None
