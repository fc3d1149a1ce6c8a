"""What a confined command sees, as tables. A file that no table leads to is not there at all.

That is what keeps out the rest of the home folder, other projects, and the sockets of daemons and
key agents. The names of credentials are the path guard's, in `guards/path/rules.py`.
"""

import re

from mantlet.known_clients import CLIENTS, SETTINGS

# Outside the project. All of this is read-only.

SYSTEM = (
    *("/etc", "/opt", "/libx32", "/nix/store", "/gnu/store", "/run/current-system/sw", "/snap"),
    *("/home/linuxbrew/.linuxbrew", "/var/lib/dpkg", "/var/lib/rpm", "/var/cache/fontconfig"),
    *("/sys/devices/system/cpu", "/sys/devices/system/node"),
)
"""Beside the programs and libraries that every sandbox has."""

TOOLS_IN_HOME = """
    .pyenv .rye/py .rye/shims .local/lib .local/pipx .local/share/pipx .local/share/uv/python
    .local/share/uv/tools .local/share/pypoetry .local/share/virtualenvs .virtualenvs
    .cache/pypoetry/virtualenvs .conda/envs .pixi/envs .pixi/bin
    miniconda3 anaconda3 miniforge3 mambaforge micromamba
    .nvm .nodenv .volta .fnm .local/share/fnm .local/share/pnpm/global .bun/bin .deno/bin
    .cache/ms-playwright .cache/puppeteer .cache/Cypress
    .cargo/bin .rustup go/bin .goenv sdk .rbenv .rvm .rubies .gem/ruby .local/share/gem/ruby
    .sdkman .jdks .jenv .ghcup .opam .juliaup .elan
    .asdf .tool-versions .local/share/mise .nix-profile
""".split()  # noqa: SIM905

CACHES_IN_HOME = """
    .cache/pip .cache/uv .npm/_cacache .cache/yarn .yarn/berry/cache .local/share/pnpm/store
    .cache/node/corepack .cache/node-gyp .bun/install/cache .cache/deno .cache/pre-commit
    .cargo/registry .cargo/git go/pkg/mod .cache/go-build .m2/repository .gradle/caches
    .gradle/wrapper .nuget/packages .cache/huggingface/hub
""".split()  # noqa: SIM905
"""These seem writable. What a command changes is kept apart, and only commands ever see it."""

TOOL_VARIABLES = """
    VIRTUAL_ENV CONDA_PREFIX MAMBA_ROOT_PREFIX PYENV_ROOT NVM_DIR VOLTA_HOME FNM_DIR RUSTUP_HOME
    GOROOT JAVA_HOME SDKMAN_DIR RBENV_ROOT GEM_HOME DOTNET_ROOT ANDROID_HOME ASDF_DIR ASDF_DATA_DIR
    MISE_DATA_DIR UV_PYTHON_INSTALL_DIR PLAYWRIGHT_BROWSERS_PATH
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT
""".split()  # noqa: SIM905
"""Each names a toolchain's folder, or certificates."""

INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta")
"""A `bin` folder on the PATH brings all of its parent along, if that holds one of these."""
INSTALLATION_PARTS = ("lib", "lib64", "libexec", "include", "share", "conf")
"""Otherwise it brings these."""
SHARED_FOLDERS = frozenset({"/", "/tmp", "/var", "/var/tmp", "/run", "/var/run", "/dev", "/proc"})  # noqa: S108
"""No variable can make one of these a toolchain."""

GIT_SETTINGS = ("~/.gitconfig", "$XDG_CONFIG_HOME/git/config", "$GIT_CONFIG_GLOBAL")
TOOL_SETTINGS = (
    *GIT_SETTINGS,
    *("/etc/gitconfig", "$XDG_CONFIG_HOME/git/attributes"),
    *("/etc/pip.conf", "/etc/xdg/pip/pip.conf", "~/.pip/pip.conf", "$XDG_CONFIG_HOME/pip/pip.conf"),
    *("$PIP_CONFIG_FILE", "/etc/uv/uv.toml", "$XDG_CONFIG_HOME/uv/uv.toml", "$UV_CONFIG_FILE"),
    *(
        "/etc/npmrc",
        "~/.npmrc",
        "$NPM_CONFIG_USERCONFIG",
        "$npm_config_userconfig",
        "~/.yarnrc.yml",
    ),
    *("~/.condarc", "~/.cargo/config.toml", "$XDG_CONFIG_HOME/go/env"),
    "$XDG_CONFIG_HOME/mise/config.toml",
)
"""The command gets a copy of each, without the logins in it."""

SHELL_PROFILES = (
    *(".profile", ".bashrc", ".bash_profile", ".bash_login", ".zshrc", ".zshenv", ".zprofile"),
)
"""Empty, and read-only, so that an installer which adds to one does not seem to succeed."""

# Inside the project. All of it is writable, but for these.

_CLIENT_FILES = {
    f"{folder}/{name}".lstrip("/")
    for client in CLIENTS
    for folder, names in client.settings_files.items()
    for name in names.split()
    if folder[:1] in ("", ".") and SETTINGS not in folder
}
RESERVED = {
    **dict.fromkeys((".claude", ".codex", ".cursor", ".gemini", ".vscode")),
    ".mcp.json": '{"mcpServers": {}}\n',
}
"""Read-only even where they do not exist: a folder, or a file with this text, stands in."""
CLIENT_SETTINGS = frozenset(
    {*RESERVED, *(file for file in _CLIENT_FILES if file.partition("/")[0] not in RESERVED)}
)
"""Read-only at any depth. One that is new at the top is set aside when the command has ended."""

RESERVED_IN_GIT = {"hooks": None, "config": "", "commondir": ".\n"}
"""`commondir` says where the other two are."""
GIT_SETTINGS_FILES = (*RESERVED_IN_GIT, "config.worktree", "gitdir")
PLAIN_GIT_SETTING = re.compile(
    r"(?i)\s*(?:\[(?:core|user|init|extensions|(?:remote|branch|submodule) \"[^\"\\]*\")\]"
    r"|(?:repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|symlinks|autocrlf"
    r"|objectformat|refstorage|name|email|defaultbranch|url|fetch|remote|merge|active)\s*=[^\\]*)?"
)
"""The lines that stay in the config of a repository that the command has made. None runs code."""

NOT_SEARCHED = frozenset(
    {"node_modules", "site-packages", "__pycache__", ".mypy_cache", ".ruff_cache", ".hypothesis"}
)
"""Other people's packages, whose sample keys are no credentials of the user's, and caches."""

# Variables and the lines of settings files.

SECRET_NAME = re.compile(
    r"(?i)(?:^|[^a-z])(?:auth|authorization|cookie|creds?|credentials?|dsn|jwt|pat|pass|webhook)"
    r"(?:[^a-z]|$)|(?:key|token)(?:s?$|[_-](?:id|base|b64|base64|json)$)|token[_-]|_pwd$"
    r"|secret|passw(?:or)?d|passphrase|extraheader|npmauth|connection_?string"
)
SECRET_VALUE = re.compile(
    r"PRIVATE KEY|(?i:authorization:|[?&; ]password=)"
    r"|\b(?:gh[oprsu]_|github_pat_|glpat-|sk-|[rs]k_live_|xox[abp]-|npm_|AKIA|AIza|eyJ)[\w-]{16}"
)
LOGIN_IN_URL = re.compile(r"(?:(?<=http://)|(?<=https://))[^/\s]*@|(?<=://)[^/\s:]*:[^/\s]*@")

LEFT_OUT_VARIABLES = re.compile(
    r"(?i)MANTLET_.*|SSH_A(?:GENT_PID|SKPASS)|GIT_ASKPASS|GPG_AGENT_INFO|(?:DOCKER|CONTAINER)_HOST"
    r"|DBUS_.*|(?:WAYLAND_)?DISPLAY|XAUTHORITY|XDG_RUNTIME_DIR|TMUX|TMP|TEMP|.*_proxy"
)
"""They lead to what is not there."""
CACHE_VARIABLES = re.compile(
    r"(?i).*CACHE(?:_DIR|_HOME|_FOLDER)?|XDG_(?:DATA|STATE)_HOME|CARGO_(?:HOME|TARGET_DIR)|GOPATH"
    r"|GRADLE_USER_HOME"
)
"""Left out if they lead outside, so that the tool uses its default, in the command's own home."""
