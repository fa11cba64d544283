import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tbio
from tbio.io.tables import write_tables

STORED_MODEL = Path(__file__).parent / "format1"


@pytest.fixture
def run_directory(golub, tmp_path):
    """The stored model of format 1, with the tables that its run wrote, in another row order."""
    x, y = golub
    shutil.copytree(STORED_MODEL, tmp_path / "model")
    features = json.loads((STORED_MODEL / "model.json").read_text())["features"]
    means = x[features].groupby(y).mean()
    signature = pd.DataFrame(
        {
            "feature": features,
            "gene": [f"=symbol_{name}" for name in features],
            "highest_in": means.idxmax().to_numpy(),
            "log2_difference": (means.max() - means.min()).to_numpy(),
        }
    )
    predictions = pd.DataFrame({"id": y.index, "truth": y.to_numpy()})
    write_tables({"signature": signature[::-1], "predictions": predictions}, tmp_path)
    return tmp_path


def test_genes_class_means_and_samples_are_recovered(run_directory, golub, tmp_path):
    x, y = golub
    tbio.save_predictor(tbio.load_predictor(run_directory), tmp_path / "upgraded")
    predictor = tbio.load_predictor(tmp_path / "upgraded")
    assert predictor.genes == [f"=symbol_{name}" for name in predictor.features]
    expected = x[predictor.features].groupby(y).mean().loc[predictor.classes]
    assert_allclose(predictor.drift.centroids, expected, atol=1e-6)
    assert_allclose(predictor.predict_proba(x), tbio.load_predictor(STORED_MODEL).predict_proba(x))
    assert not tbio.evaluate_predictor(predictor, x, y).independent
    assert not predictor.simulated


@pytest.mark.parametrize(("has_tables", "offset"), [(True, 2), (False, 2)])
def test_format_1_has_a_drift_check(run_directory, golub, has_tables, offset):
    x, y = golub
    predictor = tbio.load_predictor(run_directory if has_tables else STORED_MODEL)
    for label in np.unique(y):
        assert set(predictor.predict_table(x[y == label]).status) == {"ok"}
    with pytest.raises(tbio.InputError, match="outside"):
        predictor.predict(x + offset)
    with pytest.raises(tbio.InputError, match="format 1"):
        predictor.predict(x, prevalence=0.1)


def test_class_means_are_estimated_from_support_vectors(golub):
    x, y = golub
    predictor = tbio.load_predictor(STORED_MODEL)
    values = x[predictor.features]
    errors = (predictor.drift.centroids - values.groupby(y).mean()) / values.std()
    assert errors.abs().mean(axis=None) < 0.25
    assert_allclose(predictor.drift.compute_moments()[0], values.mean(), atol=1e-6)


def test_format_1_is_rescaled_to_a_prevalence(run_directory, golub):
    x, y = golub
    predictor = tbio.load_predictor(run_directory)
    prevalence = (y == predictor.classes[1]).mean()
    actual = predictor.predict_proba(x + 5, rescale=True, prevalence=prevalence)
    assert_allclose(actual, predictor.predict_proba(x), atol=1e-5)


def test_simulation_is_recognized_by_its_report(run_directory):
    (run_directory / "report.html").write_text("<title>Gene signature in simulated data</title>")
    assert tbio.load_predictor(run_directory).simulated
