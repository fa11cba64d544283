import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

import tbio
from tbio.io.tables import write_table


@pytest.fixture(scope="module", params=["log", "linear", "counts"])
def trained(request, make_planted_cohort, tmp_path_factory):
    x, y = make_planted_cohort(features=200)
    x = {"log": x, "linear": 2**x, "counts": (2**x).round()}[request.param]
    result, directory = (
        tbio.find_signature(x, y, size=3, max_features=3, scale=request.param),
        tmp_path_factory.mktemp("model"),
    )
    assert result.cohort.scale == request.param
    tbio.save_predictor(result.predictor, directory)
    return x, result, tbio.load_predictor(directory)


def test_loaded_model_scores_each_sample_alone_and_by_name(trained):
    x, result, loaded = trained
    expected = result.predict_proba(x.to_numpy())
    shuffled = x.iloc[:, ::-1].rename(columns=str.upper).assign(extra=7.0)
    np.testing.assert_allclose(loaded.predict_proba(shuffled), expected)
    np.testing.assert_allclose(loaded.predict_proba(x.iloc[5]), expected[[5]])


def test_missing_feature_is_reported(trained):
    x, _, loaded = trained
    with pytest.raises(tbio.InputError, match=r"lacks 1 .*'g1'"):
        loaded.predict(x.drop(columns="g1"))


def test_only_count_models_require_features_beyond_the_signature(trained):
    x, result, loaded = trained
    few = x[result.signature.feature]
    if loaded.scale == "counts":
        with pytest.raises(tbio.InputError, match="library size"):
            loaded.predict(few)
    else:
        np.testing.assert_allclose(loaded.predict_proba(few), result.predict_proba(x))


def test_different_scale_is_rejected(trained):
    x, _, loaded = trained
    with pytest.raises(tbio.InputError, match="same scale"):
        loaded.predict(2**x if loaded.scale == "log" else np.log2(x))


def test_sample_without_values_warns(trained):
    x, _, loaded = trained
    with pytest.warns(UserWarning, match="'s000': status missing_values"):
        labels = loaded.predict(x.mask(x.index.to_series() == "s000", axis=0))
    assert labels.tolist() == [None, *loaded.predict(x)[1:]]


def test_loaded_model_keeps_its_calibration_and_genes(trained):
    _, result, loaded = trained
    assert loaded.calibration == result.predictor.calibration
    assert loaded.genes == result.signature.gene.tolist()
    assert loaded.highest_in == result.signature.highest_in.tolist()


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("model.safetensors", lambda content: content[:-64] + bytes(64)),
        ("model.json", lambda content: content.replace(b'"c0"', b'"c2"')),
        ("model.json", lambda content: content.replace(b'"format": 2', b'"format": 1')),
        ("model.json", lambda content: content.replace(b'"checksum"', b'"checksun"')),
    ],
)
def test_corrupted_file_fails_the_checksum(trained, tmp_path, name, corrupt):
    tbio.save_predictor(trained[2], tmp_path)
    (tmp_path / name).write_bytes(corrupt((tmp_path / name).read_bytes()))
    with pytest.raises(tbio.InputError, match=r"damaged.*checksum"):
        tbio.load_predictor(tmp_path)


def test_checksum_ignores_line_endings(trained, tmp_path):
    tbio.save_predictor(trained[2], tmp_path)
    path = tmp_path / "model.json"
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert tbio.load_predictor(tmp_path).features == trained[2].features


def test_corrupted_newer_and_unknown_model_formats_are_rejected(make_planted_cohort, tmp_path):
    with pytest.raises(tbio.InputError, match="pickle"):
        tbio.save_predictor(
            tbio.find_signature(
                *make_planted_cohort(features=3), model=GaussianNB(), random_draws=1
            ).predictor,
            tmp_path,
        )
    for text, message in ((json.dumps({"format": 99}), "later tbio"), ("{", "damaged")):
        (tmp_path / "model.json").write_text(text)
        with pytest.raises(tbio.InputError, match=message):
            tbio.load_predictor(tmp_path)


def test_format_1_model_reproduces_its_probabilities(golub):
    directory = Path(__file__).parent / "format1"
    expected = pd.read_csv(directory / "predictions.tsv", sep="\t", index_col=0).assign(status="ok")
    pd.testing.assert_frame_equal(tbio.load_predictor(directory).predict_table(golub[0]), expected)


def test_names_are_escaped_against_formula_injection():
    text = io.StringIO()
    write_table(
        pd.DataFrame({"gene": ["=1+1", "@x", "-A1", "-", "-1", "ER+"], "score": -1.5}), text
    )
    assert [line.split("\t")[0] for line in text.getvalue().splitlines()[1:]] == [
        "'=1+1",
        "'@x",
        "'-A1",
        "-",
        "-1",
        "ER+",
    ]
