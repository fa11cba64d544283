"""``GET /`` and ``POST /predict``."""

import asyncio
import io
import json
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path
from typing import Literal

import pandas as pd
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader

from tbio.errors import InputError
from tbio.execution.run_directory import find_model_directory
from tbio.io.streams import FilePath
from tbio.io.tables import write_table
from tbio.predictor.base import SIMULATION_WARNING
from tbio.predictor.scoring import TooManyRowsError, parse_times, score_file
from tbio.predictor.signature import SignaturePredictor
from tbio.predictor.storage import Predictor, load_predictor
from tbio.serve.examples import build_feature_table, build_input_files
from tbio.serve.messages import format_upload_message
from tbio.serve.model_summary import read_model_summary
from tbio.serve.uploads import UploadSpool

_MAX_SEQUENCES, _MAX_SAMPLES = 25_000, 2_000
_BAD_REQUEST, _NOT_FOUND, _TOO_LARGE = 400, 404, 413
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def create_app(run: FilePath, max_mb: float, host_names: Sequence[str] = ("*",)) -> FastAPI:
    """Serve the model in ``run`` to requests for one of ``host_names``, up to ``max_mb`` each."""
    predictor, limit = load_predictor(run), round(max_mb * 1e6)
    if predictor.simulated:
        warnings.warn(SIMULATION_WARNING, stacklevel=2)
    takes_sequences = predictor.input_kind == "sequence"
    max_rows = _MAX_SEQUENCES if takes_sequences else _MAX_SAMPLES
    input_files = build_input_files(predictor)
    features = build_feature_table(predictor) if isinstance(predictor, SignaturePredictor) else None
    templates = Environment(loader=PackageLoader("tbio.serve", "."), autoescape=True)
    page = templates.get_template("page.html").render(
        predictor=predictor,
        takes_sequences=takes_sequences,
        features=features,
        file_names=list(input_files),
        simulation_warning=SIMULATION_WARNING if predictor.simulated else None,
        summary=read_model_summary(find_model_directory(run)),
        max_mb=f"{max_mb:g}",
        limit=limit,
        max_rows=f"{max_rows:,}",
    )
    script = files("tbio.serve").joinpath("page.js").read_bytes()
    # One prediction at a time bounds the memory, and keeps each request's warnings its own.
    worker, spool = ThreadPoolExecutor(1), UploadSpool(limit)
    # FastAPI's documentation pages would load scripts from other hosts.
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=host_names)

    @app.get("/")
    async def get_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})

    @app.get("/page.js")
    async def get_script() -> Response:
        return Response(script, media_type="text/javascript")

    @app.get("/inputs/{name}")
    async def get_input_file(name: str) -> Response:
        if name not in input_files:
            raise HTTPException(_NOT_FOUND)
        return Response(input_files[name], media_type="text/plain")

    @app.post("/predict")
    async def post_prediction(
        request: Request, format: Literal["json", "tsv"] = "json", times: str = ""
    ) -> Response:
        async with spool.receive_file(request) as path:
            table, messages = await asyncio.wrap_future(
                worker.submit(_score_upload, predictor, spool, path, max_rows, times)
            )
        headers = {"Tbio-Warnings": json.dumps(messages), "X-Content-Type-Options": "nosniff"}
        if format == "json":
            records = table.astype(object).where(table.notna(), None).to_dict("records")
            return JSONResponse(records, headers=headers)
        write_table(table, text := io.StringIO())
        return Response(text.getvalue(), headers=headers, media_type="text/tab-separated-values")

    return app


def _score_upload(
    predictor: Predictor, spool: UploadSpool, path: Path, max_rows: int, times: str
) -> tuple[pd.DataFrame, list[str]]:
    """Return the predictions and warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            spool.check_decompressed_size(path)
            table = score_file(predictor, path, max_rows=max_rows, times=parse_times(times))
        except InputError as error:
            status = _TOO_LARGE if isinstance(error, TooManyRowsError) else _BAD_REQUEST
            raise HTTPException(status, format_upload_message(str(error), path)) from None
    messages = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return table, [format_upload_message(message, path) for message in messages]
