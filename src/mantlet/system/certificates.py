"""The authorities that Mantlet trusts when it connects with TLS."""

import functools
import os
import ssl
import sys


def tls_context() -> ssl.SSLContext:
    """Trusts the system's store, or what `SSL_CERT_FILE` or `SSL_CERT_DIR` names. It is shared."""
    return _context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@functools.cache
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    # On Linux OpenSSL's own bundle is the system's store, which truststore would read again for
    # every connection.
    if file or folder or (sys.platform == "linux" and ssl.get_default_verify_paths().cafile):
        return ssl.create_default_context()
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()  # an authority may have been added to Python's bundle alone
    return context
