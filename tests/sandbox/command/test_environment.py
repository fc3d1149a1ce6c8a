import pytest

from mantlet.sandbox.command.environment import variables, with_git_settings, without_secrets


def kept(name, value):
    return variables({name: value}, "/home/ada", ["/project"]).get(name)


@pytest.mark.parametrize(
    "name",
    [
        *("GITHUB_TOKEN", "ANTHROPIC_API_KEY", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "MYSQL_PWD"),
        *("SENTRY_DSN", "SECRET_KEY_BASE", "npm_config__authToken", "SSH_AUTH_SOCK", "DOCKER_HOST"),
        *("MANTLET_STATE", "https_proxy", "AWS_BEARER_TOKEN_BEDROCK"),
    ],
)
def test_a_secret_or_a_way_out_is_left_out(name):
    assert kept(name, "value") is None


@pytest.mark.parametrize(
    "name",
    ["PATH", "PWD", "GIT_AUTHOR_NAME", "TOKENIZERS_PARALLELISM", "NODE_ENV", "GIT_CONFIG_KEY_0"],
)
def test_an_ordinary_variable_stays(name):
    assert kept(name, "value") == "value"


def test_a_value_can_give_a_secret_away():
    assert kept("X", "ghp" + "_" + "a" * 36) is None
    assert kept("DATABASE_URL", "postgres://app:hunter2@db/app") == "postgres://db/app"
    assert kept("REMOTE", "ssh://git@example.com/a") == "ssh://git@example.com/a"
    assert kept("GIT_CONFIG_VALUE_0", "Authorization: Basic abc") == ""


def test_a_cache_stays_only_where_the_command_can_write_it():
    assert kept("PIP_CACHE_DIR", "/var/cache/pip") is None
    assert kept("PIP_CACHE_DIR", "/project/.cache") == "/project/.cache"


def test_our_git_settings_follow_the_users():
    env = with_git_settings({"GIT_CONFIG_COUNT": "1"}, {"a.b": "c"})
    assert env == {"GIT_CONFIG_COUNT": "2", "GIT_CONFIG_KEY_1": "a.b", "GIT_CONFIG_VALUE_1": "c"}


def test_a_settings_file_loses_its_logins_alone():
    text = "registry=https://ada:pw@example.com/\n//example.com/:_authToken=abc\nfund=false\n"
    assert without_secrets(text) == "registry=https://example.com/\nfund=false\n"
