import gzip
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tbio
from tbio.io import download

ADDRESS = "files.invalid/a.txt.gz"
BODY = gzip.compress(b"gene\tvalue\n" * 100)


def fetch_file():
    return download.download_files([f"https://{ADDRESS}"])[0]


def list_cached_files(tmp_path):
    return sorted(path.name for path in tmp_path.glob("cache/tbio/downloads/*/*"))


def test_concurrent_jobs_download_once(mirror, tmp_path):
    mirror.files[ADDRESS] = BODY
    directory = tmp_path / "cache/tbio/downloads/files.invalid"
    directory.mkdir(parents=True)
    (directory / ".partial-0.a.txt.gz").write_bytes(BODY[:9])
    with ThreadPoolExecutor(3) as pool:
        assert {*pool.map(lambda _: fetch_file().read_bytes(), range(4))} == {BODY}
    assert (mirror.requested, list_cached_files(tmp_path)) == (
        [ADDRESS],
        [".a.txt.gz.sha256", "a.txt.gz"],
    )


@pytest.mark.parametrize(
    ("fault", "wait"),
    [
        (503, 1),
        (lambda reply: reply.send(b"", 429, Retry_After=30), 30),
        (lambda reply: reply.send(BODY[:20], Content_Length=len(BODY)), 1),
        (BODY[:-9], 1),
        (lambda _: time.sleep(2.5), 1),
    ],
    ids=["busy", "slow down", "connection lost", "damaged", "silent"],
)
def test_transient_error_is_retried_after_delay(mirror, monkeypatch, fault, wait):
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 2)
    mirror.files[ADDRESS] = [fault, BODY]
    assert fetch_file().read_bytes() == BODY
    assert mirror.delays == [wait]


@pytest.mark.parametrize(
    ("fault", "requests"),
    [
        (404, 1),
        (403, 1),
        (500, 4),
        (BODY[:-9], 4),
        ("\n", 1),
        (" <!DOCTYPE html><title>Log in</title>", 1),
        (lambda reply: reply.send(BODY, Content_Length=1 << 40), 1),
        (lambda reply: reply.send(b"", 429, Retry_After=86_400), 1),
    ],
    ids=["absent", "refused", "broken", "damaged", "empty", "page", "huge", "tomorrow"],
)
def test_permanent_error_leaves_no_file_and_gives_manual_instructions(
    mirror, tmp_path, fault, requests
):
    mirror.files[ADDRESS] = fault
    with pytest.raises(tbio.InputError, match=rf"by hand:\s+https://{ADDRESS}\s+as .*{ADDRESS}"):
        fetch_file()
    assert (len(mirror.requested), list_cached_files(tmp_path)) == (requests, [])


def test_rate_limited_host_is_not_retried(mirror, monkeypatch):
    monkeypatch.setitem(download.REQUEST_DELAYS, "files.invalid", 0.4)
    mirror.files[ADDRESS] = 429
    with pytest.raises(tbio.InputError, match="429"):
        fetch_file()
    assert (len(mirror.requested), mirror.delays) == (1, [0.4])


@pytest.mark.parametrize(
    "page",
    [
        b"\xef\xbb\xbf<!DOCTYPE html><p>Log in",
        b"<!-- proxy -->\n<html>",
        b'<?xml version="1.0"?><html>',
        b"\n<head><title>Error</title>",
        b"Warning: no session\n<HTML>",
        gzip.compress(b"<html>Log in"),
    ],
)
def test_web_page_is_not_cached(mirror, tmp_path, page):
    mirror.files[ADDRESS] = page
    with pytest.raises(tbio.InputError, match="web page"):
        fetch_file()
    assert list_cached_files(tmp_path) == []


def test_windows_1252_content_is_downloaded_once(mirror):
    mirror.files[ADDRESS] = body = gzip.compress(b"!Series_title\t5 \xb5g\n")
    assert (fetch_file().read_bytes(), mirror.requested) == (body, [ADDRESS])


def test_response_without_length_is_bounded(mirror, monkeypatch, tmp_path):
    monkeypatch.setattr(download, "MAX_BYTES", 20)
    mirror.files[ADDRESS] = lambda reply: reply.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + BODY)
    with pytest.raises(tbio.InputError, match="it is over"):
        fetch_file()
    assert list_cached_files(tmp_path) == []
