"""Request bodies: spooled to disk, and bounded in size and number."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from tbio.io.streams import InputFile, iter_chunks, translate_read_errors

MAX_UPLOADS = 16
QUEUE_TIMEOUT, IDLE_TIMEOUT, _DRAIN_TIMEOUT = 10, 30, 2  # seconds


class UploadSpool:
    """Stores at most `MAX_UPLOADS` request bodies at a time, each of up to ``max_bytes``."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._semaphore = max_bytes, asyncio.Semaphore(MAX_UPLOADS)

    @asynccontextmanager
    async def receive_file(self, request: Request) -> AsyncIterator[Path]:
        """Yield a temporary file with the body of ``request``."""
        if request.headers.get("content-type", "").startswith("multipart/"):
            message = "Send the file itself as the body, as curl --data-binary @FILE does."
            raise HTTPException(HTTPStatus.BAD_REQUEST, message)
        chunks = request.stream()
        try:
            self._check_size(int(request.headers.get("content-length", 0)))
            await self._acquire_slot()
        except HTTPException:
            await _drain_body(chunks)
            raise
        try:
            with TemporaryDirectory(prefix="tbio-upload-") as directory:
                await self._write_body(chunks, path := Path(directory, "input"))
                yield path
        finally:
            self._semaphore.release()

    def check_decompressed_size(self, path: Path) -> None:
        file = InputFile(path)
        with translate_read_errors(path):
            parts = map("\t".join, file.iter_rows()) if file.container else iter_chunks(path)
            for size in accumulate(map(len, parts)):
                self._check_size(size)

    async def _acquire_slot(self) -> None:
        try:
            await asyncio.wait_for(self._semaphore.acquire(), QUEUE_TIMEOUT)
        except TimeoutError:
            message = f"The server is busy with {MAX_UPLOADS} other inputs. Try again shortly."
            headers = {"Retry-After": str(IDLE_TIMEOUT)}
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, message, headers) from None

    async def _write_body(self, chunks: AsyncIterator[bytes], path: Path) -> None:
        try:
            with path.open("wb") as stream:
                while chunk := await asyncio.wait_for(anext(chunks, b""), IDLE_TIMEOUT):
                    self._check_size(stream.tell() + len(chunk))
                    stream.write(chunk)
        except (TimeoutError, ClientDisconnect):
            message = f"No data arrived for {IDLE_TIMEOUT} s. Send the input again."
            headers = {"Connection": "close"}
            raise HTTPException(HTTPStatus.REQUEST_TIMEOUT, message, headers) from None
        except HTTPException:
            await _drain_body(chunks)
            raise

    def _check_size(self, byte_count: int) -> None:
        if byte_count > self._max_bytes:
            raise HTTPException(
                HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
                f"The input is over the limit of {self._max_bytes / 1e6:g} MB, counted unpacked. "
                "Split it.",
            )


async def _drain_body(chunks: AsyncIterator[bytes]) -> None:
    """A client that is still sending would get a reset connection instead of the response."""
    with suppress(ClientDisconnect, TimeoutError):
        async with asyncio.timeout(_DRAIN_TIMEOUT):
            async for _ in chunks:
                pass
