"""AnnData and sparse input, progress, HTML verdicts and ``out``."""

import io
import json
import sys
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import sparse
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tbio
from tbio.data.containers import convert_containers
from tbio.execution import checkpoints
from tbio.execution.argument_digest import compute_argument_digest
from tbio.execution.runtime import Progress
from tbio.report import page

OPTIONS = {
    "ranker": "correlation",
    "max_features": 3,
    "random_draws": 2,
    "folds": 3,
    "repeats": 1,
    "published_folds": 3,
}


@pytest.fixture(scope="module")
def cohort(make_planted_cohort):
    X, y = make_planted_cohort(features=20)
    rng = np.random.default_rng(0)
    columns = {
        "label": y,
        "patient": [f"p{index // 4}-{index % 2}" for index in range(len(y))],
        "site": rng.choice(["north", "south"], len(y)),
        "age": rng.integers(30, 80, len(y)),
        "months": rng.integers(1, 99, len(y)),
        "status": rng.choice(["relapsed", "free"], len(y)),
    }
    return X, pd.DataFrame(columns)


@pytest.fixture(scope="module")
def result(cohort):
    return tbio.find_signature(cohort[0], cohort[1]["label"], **OPTIONS)


@pytest.fixture
def adata(cohort):
    X, samples = cohort
    var = pd.DataFrame({"symbol": X.columns.str.upper()}, X.columns)
    layers = {"log": sparse.csr_matrix(X.to_numpy())}
    adata = pytest.importorskip("anndata").AnnData(
        -X.to_numpy(), samples.copy(), var, layers=layers
    )
    adata.strings_to_categoricals()
    return adata


@pytest.fixture
def _skip_figures(monkeypatch):
    save_figure = page._save_figure
    monkeypatch.setattr(
        page, "_save_figure", lambda _, stem: save_figure(lambda: Figure((0.1, 0.1)), stem)
    )


def test_anndata_columns_by_name_match_the_tables(cohort, adata):
    X, samples = cohort
    expected = tbio.find_signature(
        X, samples["label"], groups=samples["patient"], batches=samples["site"],
        covariates=samples[["age", "status"]], genes=adata.var["symbol"], **OPTIONS,
    )  # fmt: skip
    actual = tbio.find_signature(
        adata, "label", groups="patient", batches="site", covariates=["age", "status"],
        genes="symbol", layer="log", **OPTIONS,
    )  # fmt: skip
    pd.testing.assert_frame_equal(actual.predictions, expected.predictions)
    pd.testing.assert_frame_equal(actual.signature, expected.signature)
    assert actual.baselines == expected.baselines


def test_anndata_outcomes_by_name(cohort, adata):
    def convert_target(target):
        return convert_containers({"X": adata, "y": target, "groups": "none"})["y"]

    survival = convert_target(tbio.Survival("months", "status", event_label="relapsed"))
    assert survival.time.equals(cohort[1]["months"])
    assert survival.event.equals(cohort[1]["status"])
    assert survival.event_label == "relapsed"
    assert convert_target(tbio.Continuous("age")).values.equals(cohort[1]["age"])


def test_anndata_view_raw_and_backed_file(cohort, adata, tmp_path):
    adata.X = adata.layers["log"]
    adata.raw = adata
    adata.write_h5ad(tmp_path / "cohort.h5ad")
    backed = pytest.importorskip("anndata").read_h5ad(tmp_path / "cohort.h5ad", backed="r")
    for source, layer, expected in (
        (adata[:5, :3], None, cohort[0].iloc[:5, :3]),
        (adata[:5, :3], "raw", cohort[0].iloc[:5]),
        (backed, None, cohort[0]),
    ):
        pd.testing.assert_frame_equal(
            convert_containers({"X": source, "layer": layer})["X"], expected
        )


def test_anndata_in_predict_and_evaluate(cohort, adata, result):
    X, samples = cohort
    np.testing.assert_array_equal(result.predict_proba(adata, layer="log"), result.predict_proba(X))
    adata.X = adata.layers["log"]
    assert result.predictor.predict_table(adata).equals(result.predictor.predict_table(X))
    actual = tbio.evaluate_predictor(result, adata, "label", layer="log")
    assert actual.held_out == tbio.evaluate_predictor(result, X, samples["label"]).held_out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": "lable"}, "`y` names 'lable'.* Did you mean 'label'"),
        ({"y": tbio.Survival("days", "status")}, "`time` names 'days'"),
        ({"y": "label", "layer": "counts"}, "no `layer=counts`.*'log', 'X'"),
    ],
)
def test_unknown_anndata_names_list_the_choices(adata, arguments, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.find_signature(adata, **arguments)


def test_layer_needs_anndata(cohort):
    with pytest.raises(tbio.InputError, match="needs an AnnData"):
        tbio.find_signature(cohort[0], cohort[1]["label"], layer="log")


def test_sparse_matrix_matches_the_array(cohort):
    values, y = cohort[0].to_numpy(), cohort[1]["label"].to_numpy()
    actual = tbio.find_signature(sparse.coo_array(values), y, **OPTIONS)
    assert actual.held_out == tbio.find_signature(values, y, **OPTIONS).held_out
    np.testing.assert_array_equal(actual.predict(sparse.csr_matrix(values)), actual.predict(values))


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_is_shown_only_in_a_terminal(cohort, monkeypatch, capsys, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    tbio.find_signature(cohort[0], cohort[1]["label"], **OPTIONS)
    assert "100%" in stream.getvalue() if is_terminal else stream.getvalue() == ""
    assert capsys.readouterr().out == ""


def test_notebook_bar_follows_the_stages_and_is_cleared(cohort, monkeypatch):
    shell, handle = Mock(), Mock()
    monkeypatch.setattr("IPython.get_ipython", lambda: shell)
    monkeypatch.setattr("IPython.display.DisplayHandle", lambda: handle)
    tbio.find_signature(cohort[0], cohort[1]["label"], **OPTIONS)
    *bars, last = (call.args[0] for call in handle.update.call_args_list)
    assert any("</progress> baselines: 0 of" in bar["text/html"] for bar in bars)
    assert last == {"text/plain": ""}


def test_html_holds_the_escaped_verdict(result):
    html = replace(result, title="<b>T</b>", caveats=["<script>"])._repr_html_()
    assert f"{result.held_out['auroc']:.2f}" in html
    assert "&lt;b&gt;T" in html
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


@pytest.mark.usefixtures("_skip_figures")
def test_write_report_protects_existing_results(result, tmp_path):
    assert result.write_report(tmp_path) == tmp_path / "report.html"
    with pytest.raises(tbio.InputError, match="overwrite"):
        result.write_report(tmp_path)


@pytest.mark.usefixtures("_skip_figures")
def test_validation_and_explanation_never_replace_a_model(cohort, result, tmp_path):
    run, X, y = tmp_path / "run", cohort[0], cohort[1]["label"]
    result.write_report(run)
    with pytest.raises(tbio.InputError, match="holds a model"):
        tbio.evaluate_predictor(run, X, y, out=run, overwrite=True)
    validation = tbio.evaluate_predictor(run, X, y, out=tmp_path / "validation")
    explanation = tbio.explain_signature(result, gene_sets={"<top>": list(X.columns[:5])})
    for other in (validation, explanation):
        with pytest.raises(tbio.InputError, match="holds a model"):
            other.write_report(run, overwrite=True)
    explanation.write_report(tmp_path / "explanation")
    assert "<top>" in (tmp_path / "explanation/enrichment.tsv").read_text()
    assert "<p>" in explanation._repr_html_()


@pytest.mark.usefixtures("_skip_figures")
def test_out_resumes_only_the_same_call(cohort, result, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(checkpoints, "MIN_TASK_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "BYTES_PER_SECOND", 1e15)
    X, y = cohort[0], cohort[1]["label"]

    def interrupt_baselines(event):
        if isinstance(event, Progress) and event.stage == "baselines":
            raise KeyboardInterrupt

    runtime = tbio.Runtime.create(listeners=[interrupt_baselines])
    for values in (X, X + 1):
        with pytest.raises(KeyboardInterrupt):
            tbio.find_signature(values, y, out=tmp_path, runtime=runtime, **OPTIONS)
    assert capsys.readouterr().err.startswith("Starting afresh")

    resumed = tbio.find_signature(X.copy(), y.copy(), out=tmp_path, **OPTIONS)
    assert capsys.readouterr().err.startswith("Resuming")
    pd.testing.assert_frame_equal(resumed.predictions, result.predictions)
    assert json.loads((tmp_path / "summary.json").read_text())["held_out"] == result.held_out
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert events.Scalars("held_out/auroc")[0].value == pytest.approx(result.held_out["auroc"])
    assert not (tmp_path / ".unfinished").exists()
    with pytest.raises(tbio.InputError, match="overwrite"):
        tbio.find_signature(X, y, out=tmp_path, **OPTIONS)


@given(row=st.integers(0, 39), column=st.sampled_from(["label", "site", "age"]))
def test_digest_follows_every_cell(cohort, row, column):
    samples = cohort[1].copy()
    expected = compute_argument_digest(cohort[1])
    assert compute_argument_digest(samples) == expected
    samples.loc[samples.index[row], column] *= 2
    assert compute_argument_digest(samples) != expected


def test_digest_covers_ids_category_order_and_estimators(cohort):
    X, y = cohort[0], cohort[1]["label"]
    orders = [y.astype(pd.CategoricalDtype(names, True)) for names in (["c0", "c1"], ["c1", "c0"])]
    values = [X, X.add_prefix("a"), X.add_prefix("a", axis=0), y, *orders, tbio.KNN(3), tbio.KNN(5)]
    assert len(set(map(compute_argument_digest, values))) == len(values)


@pytest.mark.parametrize("value", [lambda: 0, type("Edited", (), {"__module__": "__main__"})()])
def test_interactively_defined_code_is_never_resumed(value):
    assert compute_argument_digest(value) != compute_argument_digest(value)
