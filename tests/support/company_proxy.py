"""A stand-in for a company's proxy. Whatever it is asked for, it connects to one loopback port."""

import contextlib
import select
import socket
import socketserver
import threading

PROXY_VARIABLES = [
    spell(f"{name}_proxy") for name in ("http", "https", "no") for spell in (str.lower, str.upper)
]


class _Handler(socketserver.StreamRequestHandler):
    rbufsize = 0

    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline().removeprefix(b"\r\n"), b""))
        self.server.heads.append(head.decode())
        if self.server.refusal:
            self.wfile.write(b"HTTP/1.1 %d No\r\nContent-Length: 0\r\n\r\n" % self.server.refusal)
            return
        with socket.create_connection(("127.0.0.1", self.server.backend)) as backend:
            if head.startswith(b"CONNECT"):
                self.wfile.write(b"HTTP/1.1 200 Connected\r\n\r\n")
            else:
                backend.sendall(head + b"\r\n")
            other = {backend: self.connection, self.connection: backend}
            with contextlib.suppress(OSError):
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)


@contextlib.contextmanager
def company_proxy(backend):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Handler) as proxy:
        proxy.daemon_threads = True
        proxy.backend, proxy.heads, proxy.refusal = backend, [], None
        proxy.host = f"127.0.0.1:{proxy.server_address[1]}"
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        proxy.shutdown()
