"""The web page and its endpoint, on servers that these tests start on 127.0.0.1."""

import gzip
import json
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import tbio
from tbio.cli import predict, serve
from tbio.serve import uploads
from tbio.serve.app import create_app
from tbio.studies.sequence_simulation import simulate_genes
from tests.browser import LOOPBACK_HOST, launch_chromium, serve_in_thread


def format_fasta(genes):
    return "".join(f">{name}\n{text}\n" for name, text in genes.items())


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    result = tbio.classify_sequences(
        *simulate_genes(40, 60), "codons", "logistic", published_models=[], positive_label="<b>+"
    )
    tbio.write_report(result, directory)
    return directory, result, pd.concat(simulate_genes(20, 20, seed=1))


@pytest.fixture(scope="module")
def port(trained_run):
    command = [
        sys.executable,
        "-m",
        "tbio",
        "serve",
        f"run={trained_run[0]}",
        "port=0",
        "max_mb=0.2",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=trained_run[0], **pipes) as server:
        try:
            yield int(re.search(r"http://127\.0\.0\.1:(\d+)/", server.stdout.readline())[1])
        finally:
            server.terminate()
        assert "Traceback" not in server.stderr.read()


def send_request(port, body=None, path="/predict", **headers):
    with closing(HTTPConnection(LOOPBACK_HOST, port, timeout=120)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def request_predictions(port, body):
    status, text = send_request(port, body)
    assert status == 200, text
    return pd.DataFrame(json.loads(text)).set_index("id")


def test_concurrent_responses_match_python_predictions(trained_run, port):
    _, result, genes = trained_run
    parts = [genes[start : 2 * start + 1] for start in range(20)]
    with ThreadPoolExecutor(20) as clients:
        responses = clients.map(lambda part: request_predictions(port, format_fasta(part)), parts)
    for part, actual in zip(parts, responses, strict=True):
        pd.testing.assert_frame_equal(actual, result.predictor.predict_table(part), rtol=1e-12)


def test_invalid_input_error_omits_server_paths(port):
    for body, message in (
        (">p\nMEEPQSDPSV\n", "Sequence 'p' looks like a protein"),
        ("", "The input is empty"),
        ("gene,s1\nTP53,1\n", "The input is not FASTA"),
        (b"%PDF-1.7\n1 0 obj\n", "The input is a PDF"),
        (b"\x89PNG\r\n\x1a\n\0\0", "The input is a picture"),
        (b"\xff\xd8\xff\xe0\0\x10JFIF", "The input is a picture"),
        ("ATGGCCAAATAA\nATGCCCTTTGGGTAA\n", "The input seems to have a sequence on each line"),
    ):
        status, text = send_request(port, body)
        assert status == 400
        assert json.loads(text)["detail"].startswith(message)
    assert "--data-binary" in send_request(port, "x", **{"Content-Type": "multipart/form-data"})[1]


def test_stated_limits_are_enforced(port):
    assert "limit is 0.2 MB unpacked, and 25,000 sequences" in send_request(port, path="/")[1]
    largest = b">a\n" + b"A" * 199_997
    assert len(request_predictions(port, largest)) == 1
    chunked, too_many_sequences = iter([largest, b"A"]), ">a\nA\n" * 25_001
    for body in (
        largest + b"A",
        50 * largest,
        chunked,
        gzip.compress(largest + b"A"),
        too_many_sequences,
    ):
        status, text = send_request(port, body)
        assert (status, "limit" in text) == (413, True)


def test_sequences_without_fasta_headers_are_scored(trained_run, port):
    _, result, genes = trained_run
    expected = result.predictor.predict_table(genes[:2])["probability"]
    lines = textwrap.wrap(genes.iloc[0], 60)
    listing = [
        f"{60 * n + 1:9} {' '.join(textwrap.wrap(text, 10))}" for n, text in enumerate(lines)
    ]
    for body in ("\r\n".join(lines), "\n".join(listing).lower()):
        assert request_predictions(port, body)["probability"].tolist() == pytest.approx(
            expected[:1].tolist()
        )
    actual = request_predictions(port, genes[:2].to_csv(sep="\t", header=False))
    assert actual["probability"].to_dict() == pytest.approx(expected.to_dict())


def test_unfinished_uploads_are_spooled_and_bounded(trained_run, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(uploads, "MAX_UPLOADS", 1)
    monkeypatch.setattr(uploads, "QUEUE_TIMEOUT", 0.1)
    body = format_fasta(trained_run[2][:1])

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with serve_in_thread(create_app(trained_run[0], 2)) as port:
        with closing(HTTPConnection(LOOPBACK_HOST, port, timeout=60)) as stalled:
            stalled.request("POST", "/predict", b"A" * 1_000_000, {"Content-Length": "1500000"})
            wait_until(lambda: any(path.stat().st_size for path in tmp_path.glob("*/input")))
            assert send_request(port, body)[0] == 503
        wait_until(lambda: not any(tmp_path.glob("tbio-upload-*")))
        assert send_request(port, body)[0] == 200
        monkeypatch.setattr(uploads, "IDLE_TIMEOUT", 0.1)
        assert send_request(port, "A", **{"Content-Length": "9"})[0] == 408


def test_unknown_hosts_and_paths_are_rejected(port):
    assert send_request(port, path="/", Host="localhost:8000")[0] == 200
    assert send_request(port, path="/", Host="another.test")[0] == 400
    assert send_request(port, path="/docs")[0] == 404


def test_signature_model_takes_an_expression_table(make_planted_cohort, tmp_path):
    x, y = make_planted_cohort(features=8, classes=3)
    predictor = tbio.find_signature(x, y, size=3, random_draws=1).predictor
    tbio.save_predictor(predictor, tmp_path)
    with serve_in_thread(create_app(tmp_path, 1)) as port:
        page = send_request(port, path="/")[1]
        actual = request_predictions(port, gzip.compress(x.T.to_csv().encode()))
        for separator in "\t,; ":
            pasted = request_predictions(port, x.iloc[0].to_csv(sep=separator, header=False))
            pd.testing.assert_frame_equal(pasted.set_axis(actual.index[:1]), actual[:1])
        assert "this model takes an expression table" in send_request(port, ">a\nACGT\n")[1]
    assert "expression table of log values" in page
    assert "held-out accuracy is not known" in page
    pd.testing.assert_frame_equal(actual, predictor.predict_table(x), rtol=1e-12)


def test_status_refusal_and_simulation_reach_the_client(make_planted_cohort, tmp_path):
    x, y = make_planted_cohort()
    predictor = tbio.find_signature(x, y, size=3, max_features=3, random_draws=1).predictor
    tbio.save_predictor(replace(predictor, simulated=True), tmp_path)
    with pytest.warns(UserWarning, match="simulated data"):
        app = create_app(tmp_path, 1)
    with serve_in_thread(app) as port:
        assert "trained on simulated data" in send_request(port, path="/")[1]
        records = json.loads(send_request(port, pd.concat([2 ** x[:1], x[1:]]).T.to_csv())[1])
        status, text = send_request(port, (x + 2).T.to_csv())
    expected = {"id": "s000", "label": None, "probability": None, "status": "out_of_distribution"}
    assert (records[0], records[1]["status"]) == (expected, "ok")
    assert (status, "outside the model's training distribution" in text) == (400, True)
    assert json.loads(text)["detail"].endswith("normalised as in training.")


def test_serve_command_reports_startup_errors(trained_run, port, monkeypatch):
    run = f"run={trained_run[0]}"
    for option, message in (
        ("port=http", "whole number"),
        ("max_mb=0", "number between"),
        (f"port={port}", "Cannot listen"),
    ):
        with pytest.raises(tbio.InputError, match=message):
            serve.run_command([run, option])
    monkeypatch.setitem(sys.modules, "fastapi", None)
    with pytest.raises(tbio.InputError, match=r'pip install "\.\[serve\]"'):
        serve.run_command([run])


def test_browser_page_predicts_downloads_and_escapes_markup(
    trained_run, port, write_file, tmp_path
):
    (directory, result, genes), address = trained_run, f"http://{LOOPBACK_HOST}:{port}/"
    markup = "<script>alert(1)</script><img/src=x/onerror=alert(2)>"
    pasted = pd.Series({markup: genes.iloc[0], "=1+1": genes.iloc[1], "tiny": "ATGTAA"})
    requested, dialogs = [], []
    with launch_chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requested.append(request.url))
        page.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
        page.goto(address)
        expect(page.locator("h1")).to_have_text("Predict <b>+ or passenger")
        expect(page.locator("#accuracy td").first).to_have_text(f"{result.held_out['auroc']:.2f}")

        page.fill("#text", format_fasta(pasted))
        page.click("#predict")
        expect(page.locator("#predictions td:first-child")).to_have_text(
            list(pasted.index), timeout=60_000
        )
        expect(page.locator("#warnings")).to_contain_text("'tiny'")
        with page.expect_download() as download:
            page.click("#download")
        downloaded = download.value.path().read_text()

        page.set_input_files(
            "#file", write_file("genes.gz", gzip.compress(format_fasta(genes).encode()))
        )
        page.click("#predict")
        expect(page.locator("#predictions tbody tr")).to_have_count(len(genes), timeout=60_000)
        displayed = np.array(page.locator("#predictions td:nth-child(3)").all_inner_texts(), float)

        page.fill("#text", f">{markup}\nMEEPQSDPSV")
        page.click("#predict")
        expect(page.get_by_role("alert")).to_contain_text(f"'{markup}' looks like a protein")
        expect(page.locator("#results")).to_be_hidden()

    np.testing.assert_allclose(displayed, result.predict_proba(genes)[:, 1], atol=5e-4)
    source, out = write_file("pasted.fasta", format_fasta(pasted)), tmp_path / "calls.tsv"
    with pytest.warns(UserWarning, match="'tiny'"):
        predict.run_command([f"run={directory}", f"input={source}", f"out={out}"])
    assert downloaded == out.read_text()
    assert not dialogs
    assert all(url.removeprefix("blob:").startswith(address) for url in requested)


def test_survival_model_returns_risk_and_survival_at_times(make_planted_cohort, tmp_path):
    x, _ = make_planted_cohort(features=8)
    outcome = tbio.Survival(x.iloc[:, 0].rank(), pd.Series(1, x.index))
    predictor = tbio.find_signature(
        x, outcome, ranker="correlation", model="ridge", size=3, random_draws=1
    ).predictor
    tbio.save_predictor(predictor, tmp_path)
    with serve_in_thread(create_app(tmp_path, 1)) as port:
        assert 'id="times"' in send_request(port, path="/")[1]
        text = send_request(port, x.T.to_csv(), "/predict?times=5")[1]
    actual = pd.DataFrame(json.loads(text)).set_index("id")
    assert actual["survival_5"].between(0, 1).all()
    expected = predictor.predict_table(x)["risk_score"]
    assert actual["risk_score"].to_dict() == pytest.approx(expected.to_dict())
