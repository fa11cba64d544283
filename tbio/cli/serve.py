"""``tbio serve``: a web page for a saved model."""

import socket
from importlib.util import find_spec

from tbio.cli.options import parse_options
from tbio.errors import InputError
from tbio.settings.predictor import ServeCommand

_DESCRIPTION = """\
Serves a page at / on which to paste or upload sequences or an expression table, and POST /predict,
which takes a file as its body and returns a JSON list with one prediction for each record."""
_LOCAL_NAMES = ("127.0.0.1", "localhost")


def run_command(arguments: list[str]) -> None:
    options = parse_options("serve", _DESCRIPTION, ServeCommand(), arguments)
    host, port = options.host, options.port
    if not (find_spec("fastapi") and find_spec("uvicorn")):
        raise InputError(
            'tbio serve needs FastAPI and Uvicorn. In a clone of tbio, run: pip install ".[serve]"'
        )

    import uvicorn

    from tbio.serve.app import create_app

    # Checking the Host header prevents DNS rebinding.
    app = create_app(options.run, options.max_mb, _LOCAL_NAMES if host in _LOCAL_NAMES else ["*"])
    family, url_host = (socket.AF_INET6, f"[{host}]") if ":" in host else (socket.AF_INET, host)
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {url_host}:{port}: {error.strerror}. Choose another port= or host=."
        ) from None
    with listener:
        address = f"http://{url_host}:{listener.getsockname()[1]}/"
        print(f"Serving {options.run} at {address} (Ctrl+C stops it)", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
