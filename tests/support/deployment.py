"""Two replicas on loopback behind a real nginx, which runs the example in `deploy/nginx`."""

import contextlib
import os
import ssl

import httpx2

from tests.support.clients import eventually
from tests.support.processes import announced, free_port, listening
from tests.support.programs import MANTLET, ROOT, require
from tests.support.web import certificate

_MAIN = """
daemon off;
master_process off;
{user}
pid {folder}/nginx.pid;
events {{}}
http {{
    log_format tried '$upstream_addr $status';
    access_log {folder}/access.log tried;
    {temporary}
    {example}
}}
"""


class Deployment:
    """`ports` are the replicas'. None of them runs until it is started."""

    def __init__(self, stack, folder, config, monkeypatch):
        self.stack, self.folder, self.config = stack, folder, config
        self.ports, self.replicas = [free_port(), free_port()], {}
        self.console_ports = [free_port(), free_port()]
        self.certificate = certificate("localhost", folder, monkeypatch, trusted=False)[1]
        self.trust = ssl.create_default_context(cafile=self.certificate)
        self.url = self._start_nginx()

    def start(self, port, command=MANTLET, env=None):
        """Return once nginx sends requests to it."""
        serve = [*command, "serve", "-c", self.config, "--port", str(port)]
        self.replicas[port] = self.stack.enter_context(announced(serve, env=env))
        before = self.served_by(port)
        with httpx2.Client(verify=self.trust, trust_env=False) as http:
            eventually(lambda: http.get(self.url) and self.served_by(port) > before)

    def start_console(self, port, env=None):
        console = [*MANTLET, "console", "-c", self.config, "--port", "{port}"]
        return self.stack.enter_context(listening(console, env=env, port=port))

    def stop(self, port):
        replica = self.replicas.pop(port)
        replica.process.terminate()
        assert replica.process.wait(30) == 0
        assert "Traceback" not in replica.stderr

    def served_by(self, port, statuses=(200, 401, 405)):
        lines = (self.folder / "access.log").read_text().splitlines()
        return sum(line.endswith(tuple(f":{port} {code}" for code in statuses)) for line in lines)

    def _start_nginx(self):
        port, example = free_port(), (ROOT / "deploy/nginx/mantlet.conf").read_text()
        for shown, ours in {
            "10.0.0.1:8000": f"127.0.0.1:{self.ports[0]}",
            "10.0.0.2:8000": f"127.0.0.1:{self.ports[1]}",
            "10.0.0.1:8001": f"127.0.0.1:{self.console_ports[0]}",
            "10.0.0.2:8001": f"127.0.0.1:{self.console_ports[1]}",
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/mcp.example.com.pem": self.certificate,
            "/etc/ssl/private/mcp.example.com.key": self.folder / "key.pem",
        }.items():
            assert shown in example
            example = example.replace(shown, str(ours))
        kinds = "client_body", "proxy", "fastcgi", "scgi", "uwsgi"
        temporary = "".join(f"{kind}_temp_path {self.folder}/{kind};" for kind in kinds)
        file = self.folder / "nginx.conf"
        about = {"folder": self.folder, "temporary": temporary}
        user = "user root root;" if os.geteuid() == 0 else ""  # its default may not exist
        file.write_text(_MAIN.format(example=example, user=user, **about))
        nginx = [require("nginx"), "-e", "stderr", "-c", file]
        self.stack.enter_context(listening(nginx, port=port))
        return f"https://localhost:{port}/mcp"


@contextlib.contextmanager
def deployed(folder, config, monkeypatch):
    with contextlib.ExitStack() as stack:
        yield Deployment(stack, folder, config, monkeypatch)
