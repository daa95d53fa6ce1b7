"""An HTTPS server on the loopback interface."""

import http.server
import ssl
import threading
from contextlib import contextmanager
from functools import partial

import trustme


@contextmanager
def serve_directory(directory, monkeypatch):
    """Serve `directory` with a certificate that this process trusts, and yield the base URL."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(directory / "certificate")
    monkeypatch.setenv("SSL_CERT_FILE", str(directory / "certificate"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
