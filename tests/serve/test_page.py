"""The served page in Chromium, with each kind of model."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

import tbio
from tbio.serve.app import create_app
from tbio.serve.examples import build_feature_table, build_input_files
from tbio.serve.messages import format_upload_message
from tbio.studies.sequence_simulation import simulate_genes
from tests.browser import LOOPBACK_HOST, launch_chromium, serve_in_thread

OPTIONS = {"ranker": "correlation", "size": 4, "max_features": 4, "random_draws": 1}
HEADINGS = {
    "binary": ["Label", "Probability of c1"],
    "multiclass": ["Label", *(f"Probability of c{index}" for index in range(3))],
    "linear": ["Label", "Probability of c1"],
    "counts": ["Label", "Probability of c1"],
    "library": ["Label", "Probability of c1"],
    "tissues": ["Label", "Probability of c1"],
    "survival": ["Risk score", "Risk group"],
    "continuous": ["Prediction"],
    "sequence": ["Label", "Probability of driver"],
}


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


def fit_predictor(kind, make_planted_cohort):
    if kind == "sequence":
        genes = simulate_genes(20, 20)
        return tbio.classify_sequences(*genes, "codons", "logistic", published_models=[]).predictor
    X, y = make_planted_cohort(classes=3 if kind == "multiclass" else 2)
    options = {"genes": {name: f"<b>{name.upper()}" for name in X}}
    if kind == "survival":
        y = tbio.Survival(X["g0"].rank(), pd.Series(1, X.index))
    elif kind == "continuous":
        y = tbio.Continuous(X["g0"] + X["g1"])
    elif kind == "linear":
        X, options = 2**X, {**options, "scale": "linear"}
    elif kind in ("counts", "library"):
        X = (2**X).round()
        options |= {"scale": "counts"} | ({"model": "knn"} if kind == "library" else {})
    elif kind == "tissues":
        rows = np.arange(len(X))
        options |= {"groups": rows % 20, "tissues": np.where(rows < 20, "tumor", "normal")}
    ranker = {"ranker": "mrmr"} if kind == "multiclass" else {}
    return tbio.find_signature(X, y, **options, **OPTIONS | ranker).predictor


@pytest.mark.parametrize("kind", HEADINGS)
def test_page_scores_its_own_example(kind, browser, make_planted_cohort, tmp_path):
    predictor = fit_predictor(kind, make_planted_cohort)
    tbio.save_predictor(predictor, tmp_path / "saved")
    with (
        serve_in_thread(create_app(tmp_path / "saved", 1)) as port,
        browser.new_page(viewport={"width": 390, "height": 800}) as page,
    ):
        page.goto(f"http://{LOOPBACK_HOST}:{port}/")
        if kind != "sequence":
            count = "20 patients" if kind == "tissues" else "40 samples"
            expect(page.locator("#training")).to_contain_text(f"trained on {count}")
            symbols = [f"<b>{name.upper()}" for name in predictor.features]
            expect(page.locator("#features td:nth-child(2)")).to_have_text(symbols)
        with page.expect_download() as download:
            page.click("#example")
        page.set_input_files("#file", download.value.path())
        page.click("#predict")
        page.wait_for_selector("#results:visible, #error:visible")
        assert page.inner_text("#error") == ""
        expect(page.locator("#predictions th")).to_have_text(["ID", *HEADINGS[kind], "Status"])
        statuses = page.locator("#predictions td:last-child").all_inner_texts()
        assert set(statuses) == {"ok"}
        expect(page.locator("#count")).to_contain_text(f"{len(statuses)} with a prediction")
        if "Label" in HEADINGS[kind] and kind != "sequence":
            labels = page.locator("#predictions td:nth-child(2)").all_inner_texts()
            assert sorted(labels) == sorted(predictor.classes)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.screenshot(path=tmp_path / "page.png", full_page=True)

        page.fill("#text", ">protein\nMEEPQSDPSV")
        expect(page.locator("#results")).to_be_hidden()
        page.click("#predict")
        expect(page.locator("#error")).to_be_visible()
        assert "tbio" not in page.inner_text("#error")


def test_example_and_ranges_match_training_statistics(make_planted_cohort, write_file):
    X, y = make_planted_cohort()
    predictor = tbio.find_signature(X, y, model="knn", **OPTIONS).predictor
    files, values = build_input_files(predictor), X[predictor.features]
    example, template = (
        pd.read_csv(write_file(name, files[name]), sep="\t", index_col=0)
        for name in ("example.tsv", "template.tsv")
    )
    np.testing.assert_allclose(example.T, values.groupby(y).mean(), atol=1e-3)
    assert template.index.tolist() == predictor.features
    assert template.isna().all(axis=None)
    ranges = build_feature_table(predictor).iloc[:, -1].str.split(" to ", expand=True)
    expected = [values.mean() + sign * 2 * values.std() for sign in (-1, 1)]
    np.testing.assert_allclose(ranges.astype(float).T, expected, atol=0.01)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("/srv/input: no ids. Set `feature_column=NAME`.", "No ids."),
        (
            "/srv/input is too long. Split it, or use tbio predict.",
            "The input is too long. Split it.",
        ),
        ("2 rows of /srv/input are empty.", "2 rows of the input are empty."),
        ("`times=9` must lie between 0 and 5.", "The times 9 must lie between 0 and 5."),
    ],
)
def test_messages_omit_paths_and_options(message, expected):
    assert format_upload_message(message, Path("/srv/input")) == expected
