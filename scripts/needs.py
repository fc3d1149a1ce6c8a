"""What the scripts install. To give the tests or benchmarks another program, add a row."""

from installers import (
    ROOT,
    Conda,
    Debian,
    DebianVenv,
    Development,
    GuestKernel,
    Npm,
    OnDebianPython,
    Python,
    SandboxPackages,
    Serving,
    WithSpacyModels,
)

SERVING = Serving("serve")
VENV_MODULE = DebianVenv()
DEVELOPMENT = Development("dev")
ON_DEBIAN_PYTHON = OnDebianPython("debian", DEVELOPMENT)

NODE = Conda("node", ("nodejs=22",))
NPM_PROGRAMS = Npm("programs", ROOT / "tests" / "node", NODE)
SDK_CLIENTS = Npm("clients", ROOT / "tests" / "replicas" / "node", NODE)
CODING_AGENTS = Npm("agents", ROOT / "tests" / "agents", NODE)
CATALOGUE_TWELVE = Npm("catalogue-twelve", ROOT / "tests" / "catalogue" / "twelve", NODE)
CATALOGUE_OTHERS = Npm("catalogue-others", ROOT / "tests" / "catalogue" / "others", NODE)

# The large model is Presidio's default, and so the one to compare with.
SPACY_MODELS = Conda("spacy", ("spacy-model-en_core_web_sm=3.8", "spacy-model-en_core_web_lg=3.8"))
PRESIDIO = WithSpacyModels("presidio", SPACY_MODELS)

PANDAS = Python("pandas")
ANALYSIS = SandboxPackages("analysis", ("pandas", "matplotlib"), PANDAS, DEVELOPMENT)

FOR_AGENTS = (
    *(Debian(name, (name,)) for name in ("curl", "git")),
    Debian("bwrap", ("bubblewrap",)),
    NODE,
    NPM_PROGRAMS,
    CODING_AGENTS,
    Python("servers"),
)
"""The soak needs these too."""

FOR_REPLICAS = (
    Conda("postgresql", ("postgresql=17",)),
    Conda("nginx", ("nginx=1.30",)),
    SDK_CLIENTS,
)
"""And these."""

TWELVE_SERVERS = (NPM_PROGRAMS, CATALOGUE_TWELVE, Python("servers"), Python("servers-2025"))
"""The first twelve of tests/catalogue/starts.toml."""

WHOLE_CATALOGUE = (
    *TWELVE_SERVERS,
    CATALOGUE_OTHERS,
    *(Python(f"catalogue-{name}") for name in ("sdk1", "sdk2", "serena")),
)
"""Only the soak installs all of these."""

FOR_SANDBOXES = (
    PANDAS,
    ANALYSIS,
    Debian("runsc", ("runsc",)),
    Debian("podman", ("podman", "crun", "uidmap")),
    Debian("qemu-system-x86_64", ("qemu-system-x86",)),
    Debian("busybox", ("busybox-static",)),
    Debian("lz4", ("lz4",)),
    Debian("zstd", ("zstd",)),
    GuestKernel("kernel", ("linux-image-cloud-amd64", "linux-image-virtual")),
)

FOR_SLOW_TESTS = (
    *FOR_AGENTS,
    *TWELVE_SERVERS,
    # The shell guard's option tables are compared with the real programs.
    *(Debian(name, (name,)) for name in ("file", "jq", "sqlite3", "tree")),
    Debian("dbus-daemon", ("dbus-daemon",)),
    Debian("rg", ("ripgrep",)),
    Debian("chromium", ("chromium", "fonts-dejavu-core")),
    *FOR_REPLICAS,
    ON_DEBIAN_PYTHON,
    PRESIDIO,
    Conda("seaweedfs", ("seaweedfs",)),
    Conda("vault", ("vault",)),
    Conda("docker", ("docker-cli",)),
    *FOR_SANDBOXES,
)

FOR_BENCHMARKS = (*map(Python, ("fastmcp", "mcp-proxy", "ipykernel")), PRESIDIO, PANDAS)
"""The peers. A benchmark on real servers or sandboxes also needs `scripts/test.py` to have run."""
