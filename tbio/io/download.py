"""Downloading public files into the user's cache."""

import io
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import urldefrag, urlsplit

from filelock import FileLock

from tbio import __version__
from tbio.errors import InputError
from tbio.filesystem import PARTIAL_PREFIX, compute_checksum, get_cache_directory, write_atomically
from tbio.io.streams import iter_chunks

TIMEOUT_SECONDS = 30
RETRY_DELAYS, _MAX_RETRY_DELAY = (1, 4, 15), 120  # seconds before each retry
# Seconds before each request to a host with a rate limit, whose status 429 is never retried.
REQUEST_DELAYS = {"rest.kegg.jp": 0.4}
MAX_BYTES = 4 << 30
# No data format starts with a tag, and some servers write a line of text above their page.
_WEB_PAGE = re.compile(rb"(?i)(\xef\xbb\xbf)?\s*(<|([^\n]*\n){0,5}\s*<(!doctype html|html))")


class DownloadError(InputError):
    """A download failed. The message explains how to download the file manually."""


class RemoteNotFoundError(DownloadError):
    """The server responded with status 404 or 410."""


class _BoundedFile(io.BufferedWriter):
    def write(self, block: Any) -> int:
        _check_size(self.tell() + len(block))
        return super().write(block)


def get_cached_path(url: str) -> Path:
    """The file is named after the fragment of ``url``, or else after its path."""
    _, host, path, _, fragment = urlsplit(url)
    return get_cache_directory() / "downloads" / host / (fragment or path[1:])


def is_cached(url: str) -> bool:
    return get_cached_path(url).is_file()


def download_files(*files: Sequence[str]) -> list[Path]:
    """Return the cached paths of ``files``, each of which is a list of alternative URLs."""
    try:
        return list(map(_fetch_first_available, files))
    except DownloadError as error:
        message = f"{error} To go on, save by hand:"
        for urls in (urls for urls in files if not any(map(is_cached, urls))):
            for url in urls:
                (path := get_cached_path(url)).parent.mkdir(parents=True, exist_ok=True)
                message += f"\n  {'or ' * (url != urls[0])}{urldefrag(url).url}\n    as {path}"
        raise type(error)(message) from None


def _fetch_first_available(urls: Sequence[str]) -> Path:
    *preferred, last = sorted(urls, key=is_cached, reverse=True)
    for url in preferred:
        with suppress(RemoteNotFoundError):
            return _fetch_file(url)
    return _fetch_file(last)


def cache_derived_file(name: str, convert: Callable[..., str], *sources: Path) -> Path:
    """Return a file with the text of ``convert(*sources)``, cached by the sources' checksums."""
    key = "-".join([__version__, *(compute_checksum(source)[:12] for source in sources)])
    if not _verify_cached_file(path := get_cache_directory() / "downloads/derived" / key / name):
        with _write_with_checksum(path) as temporary_path:
            temporary_path.write_bytes(convert(*sources).encode())
    return path


@contextmanager
def _write_with_checksum(path: Path) -> Iterator[Path]:
    with write_atomically(path) as temporary_path:
        yield temporary_path
    with write_atomically(path.with_name(f".{path.name}.sha256")) as temporary_path:
        temporary_path.write_bytes(compute_checksum(path).encode())


def _verify_cached_file(path: Path) -> bool:
    """Whether ``path`` exists and matches its checksum. A file that was saved by hand has none."""
    checksum_path = path.with_name(f".{path.name}.sha256")
    with suppress(FileNotFoundError):
        if checksum_path.read_bytes() != compute_checksum(path).encode():
            path.replace(path.with_name(f"{path.name}.damaged"))  # It may have been edited by hand.
    if not path.is_file():
        checksum_path.unlink(missing_ok=True)
    return path.is_file()


def read_page(url: str) -> str:
    """Fetch a short page, such as a directory listing, without caching it."""
    with suppress(OSError, DownloadError), _BoundedFile(page := io.BytesIO()) as stream:
        _transfer_content(_apply_mirror(url), stream)
        return page.getvalue().decode("latin-1")
    return ""


def _apply_mirror(url: str) -> str:
    if not (mirror := os.environ.get("TBIO_MIRROR")):
        return url
    if not mirror.startswith(("http://", "https://")):
        raise InputError(f"TBIO_MIRROR={mirror} must start with http:// or https://.")
    return f"{mirror.rstrip('/')}/{url.removeprefix('https://')}"


def _fetch_file(url: str) -> Path:
    if _verify_cached_file(path := get_cached_path(url)):
        return path
    host, url, delays = urlsplit(url).netloc, _apply_mirror(urldefrag(url).url), iter(RETRY_DELAYS)
    # A per-host lock serializes concurrent jobs, so only the first downloads the file.
    with FileLock(get_cache_directory() / "downloads" / f".{host}.lock"):
        for stale_file in path.parent.glob(f"{PARTIAL_PREFIX}*"):
            stale_file.unlink()
        while not path.is_file():
            print(f"Downloading {url}", file=sys.stderr, flush=True)
            time.sleep(REQUEST_DELAYS.get(host, 0))
            try:
                with _write_with_checksum(path) as temporary_path:
                    with _BoundedFile(io.FileIO(temporary_path, "w")) as stream:
                        _transfer_content(url, stream)
                    _validate_content(temporary_path)
            except (OSError, InputError) as error:
                time.sleep(_compute_retry_delay(error, next(delays, 0), url, host))
    return path


def _transfer_content(url: str, stream: IO[bytes]) -> None:
    from pooch import HTTPDownloader  # slow to load, and most runs download nothing

    def check_length(response: Any, **_: Any) -> None:
        length = response.headers.get("Content-Length", "")
        _check_size(int(length) if length.isdecimal() else 0)

    headers, hooks = {"User-Agent": f"tbio/{__version__}"}, {"response": check_length}
    options = {"chunk_size": 1 << 20, "timeout": TIMEOUT_SECONDS}
    HTTPDownloader(headers=headers, hooks=hooks, **options)(url, stream, None)


def _check_size(byte_count: int) -> None:
    if byte_count > MAX_BYTES:
        raise DownloadError(f"it is over {MAX_BYTES >> 30} GiB")


def _validate_content(path: Path) -> None:
    """Reject an empty response, a web page and corrupt compressed data. No text is decoded."""
    try:
        head, *_ = [chunk[:4096] for chunk in iter_chunks(path)] or [b""]
    except OSError:
        raise ConnectionError("it is cut short or damaged") from None
    if not head.strip() or _WEB_PAGE.match(head):
        raise DownloadError(f"the answer is {'a web page' if head.strip() else 'empty'}")


def _compute_retry_delay(error: Exception, delay: int, url: str, host: str) -> int:
    """Return the seconds before the next attempt, or raise if ``error`` must not be retried."""
    from requests import HTTPError, RequestException, Timeout

    # urllib3 gives a reason if no connection was established, as on a machine that is offline.
    is_offline = any(hasattr(cause, "reason") for cause in error.args)
    is_transient = isinstance(error, RequestException | ConnectionError) and not is_offline
    status, reason = 0, str(error)
    if isinstance(error, HTTPError):
        status, retry_after = error.response.status_code, error.response.headers.get("Retry-After")
        is_transient = status >= 500 or (status == 429 and host not in REQUEST_DELAYS)
        delay = max(delay, int(retry_after)) if delay and str(retry_after).isdecimal() else delay
        reason = f"HTTP status {status}"
    if (is_transient or isinstance(error, Timeout)) and 0 < delay <= _MAX_RETRY_DELAY:
        return delay
    error_type = RemoteNotFoundError if status in (404, 410) else DownloadError
    raise error_type(f"Cannot download {url} ({reason}).") from None
