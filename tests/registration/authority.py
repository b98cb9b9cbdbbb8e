"""A real time-stamping authority: `openssl ts`, with a root of its own, by files or over loopback."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

CONFIGURATION = """
[tsa]
default_tsa = own
[own]
serial = serial
signer_cert = signer.pem
signer_key = signer.key
signer_digest = sha256
default_policy = 1.2.3.4
digests = {digests}
"""
KEYS = {"ec": ("ec", "-pkeyopt", "ec_paramgen_curve:P-256"), "rsa": ("rsa:2048",)}


class Authority:
    def __init__(self, folder, kind="ec"):
        if not shutil.which("openssl"):
            pytest.skip("openssl is not installed, and it is the time-stamping authority of these tests")
        self.folder, self.root = folder, folder / "root.pem"
        new = ("req", "-x509", "-nodes", "-newkey", *KEYS[kind])
        self._openssl(*new, "-keyout", "root.key", "-out", "root.pem", "-subj", "/CN=Test root")
        self._openssl(
            *(*new, "-keyout", "signer.key", "-out", "signer.pem", "-subj", "/CN=Test authority"),
            *("-CA", "root.pem", "-CAkey", "root.key"),
            *("-addext", "extendedKeyUsage=critical,timeStamping", "-addext", "basicConstraints=CA:FALSE"),
        )

    def reply(self, query, digests="sha256"):
        (self.folder / "tsa.cnf").write_text(CONFIGURATION.format(digests=digests))
        (self.folder / "query").write_bytes(query)
        return self._openssl("ts", "-reply", "-config", "tsa.cnf", "-queryfile", "query")

    def _openssl(self, *arguments):
        return subprocess.run(
            ["openssl", *arguments], cwd=self.folder, capture_output=True, check=True
        ).stdout


@contextmanager
def serving(answer):
    """The address of a server that answers a query with `answer(query)`: a body, or an HTTP status."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = answer(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(body if isinstance(body, int) else 200)
            self.end_headers()
            self.wfile.write(b"" if isinstance(body, int) else body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()
            thread.join()
