import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tbio.io import download


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address = self.path[1:]
        self.server.requested.append(address)
        response = self.server.files.get(address, 404)
        response = response.pop(0) if isinstance(response, list) else response
        if callable(response):
            response(self)
        elif isinstance(response, int):
            self.send_error(response)
        else:
            self.send(response.encode() if isinstance(response, str) else response)

    def send(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in ({"Content_Length": len(body)} | headers).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    """A mock server on 127.0.0.1 that replaces every host, so that no test reaches a live one.

    ``files`` maps a URL to its content, a status, a function of the handler, or a list of
    these for successive requests. ``requested`` records URLs, and ``delays`` the sleeps.
    """
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.files, server.requested, server.delays = {}, [], []
    monkeypatch.setenv("TBIO_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    clock = type(time)("time")
    clock.sleep = lambda seconds: seconds and server.delays.append(seconds)
    monkeypatch.setattr(download, "time", clock)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
