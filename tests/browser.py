"""A server on 127.0.0.1 and a Chromium page, for the tests of web pages."""

import shutil
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
import uvicorn
from playwright.sync_api import sync_playwright

LOOPBACK_HOST = "127.0.0.1"


@contextmanager
def serve_in_thread(app):
    server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
    with socket.create_server((LOOPBACK_HOST, 0)) as listener, ThreadPoolExecutor(1) as pool:
        number = listener.getsockname()[1]
        pool.submit(server.run, [listener])
        try:
            yield number
        finally:
            server.should_exit = True


@contextmanager
def launch_chromium():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=executable)) as browser,
    ):
        yield browser
