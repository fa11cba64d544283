import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tbio
from tbio.models.linear import LinearModel
from tbio.predictor.storage import _ENCODERS
from tbio.registry import METHODS

STORED = Path(__file__).parent / "format1_kinds"


@pytest.mark.parametrize("kind", ["logistic", "mlp", "forest", "dagging", "moments", "composition"])
def test_format_1_models_reproduce_their_probabilities(kind, golub):
    expected = pd.read_csv(STORED / kind / "predictions.tsv", sep="\t", index_col=0)
    of_sequences = kind in ("moments", "composition")
    inputs = tbio.read_sequences(STORED / "genes.fasta") if of_sequences else golub[0].iloc[::5]
    actual = tbio.load_predictor(STORED / kind).predict_table(inputs)
    pd.testing.assert_frame_equal(actual, expected.assign(status="ok"), rtol=1e-7)


@pytest.mark.parametrize("kind", ["classes", "counts", "survival", "continuous"])
def test_format_2_models_reproduce_their_predictions(kind):
    directory = STORED.with_name("format2")
    x = tbio.read_expression(directory / "input.tsv")
    expected = pd.read_csv(directory / kind / "predictions.tsv", sep="\t", index_col=0)
    actual = tbio.load_predictor(directory / kind).predict_table(
        (2**x).round() if kind == "counts" else x, **({"times": [3]} if kind == "survival" else {})
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-7)


def test_every_kind_of_model_and_encoder_has_a_stored_example():
    stored = [json.loads(path.read_text()) for path in STORED.parent.glob("format*/**/model.json")]
    kinds = {
        "linear" if issubclass(method.import_class(), LinearModel) else name
        for name, method in METHODS["model"].items()
    }
    assert {description["model"] for description in stored} == kinds
    assert {description["encoder"] for description in stored if "encoder" in description} == set(
        _ENCODERS
    )


@pytest.mark.parametrize(
    "model",
    [
        tbio.Logistic(class_weight={"c0": 2}),
        tbio.MLP(np.array([8]), learning_rate_init=0.03, max_epochs=15),
        tbio.RandomForest(3, random_state=np.random.RandomState(0)),
    ],
    ids=["logistic", "mlp", "forest"],
)
def test_description_model_round_trips_through_storage(model, make_planted_cohort, tmp_path):
    x, y = make_planted_cohort(45, 30, classes=3)
    result = tbio.find_signature(x, y, model=model, folds=3, published_folds=3, random_draws=1)
    assert result.held_out["auroc"] > 0.75
    tbio.save_predictor(result.predictor, tmp_path)
    loaded = tbio.load_predictor(tmp_path)
    np.testing.assert_allclose(loaded.predict_proba(x), result.predict_proba(x), rtol=1e-12)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("moments", {"encoder_parameters": {"word_sizes": [1]}}),
        ("moments", {"encoder_parameters": {"word_sizes": [30]}}),
        ("composition", {"encoder": "unknown"}),
        ("forest", {"model": "os.system", "parameters": {"command": "true"}}),
        ("forest", {"model": "mlp", "parameters": {}}),
    ],
)
def test_metadata_inconsistent_with_arrays_is_rejected(kind, change, tmp_path):
    path = shutil.copytree(STORED / kind, tmp_path / kind) / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(tbio.InputError, match="damaged"):
        tbio.load_predictor(path.parent)
