import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tbio
from tbio.execution.runtime import Runtime
from tbio.io.fasta import extract_header_values, read_records
from tbio.settings.sequence import SequenceSettings
from tbio.studies.sequence import study
from tbio.studies.sequence.preparation import prepare_sequences
from tbio.studies.sequence_simulation import simulate_genes
from tests.command import read_tsv, run_tbio

FAST_OPTIONS = {"features": ("moments", "codons"), "models": "logistic", "published_models": []}


@pytest.fixture(scope="module")
def genes():
    return simulate_genes(60, 120)


@pytest.fixture(scope="module")
def result(genes):
    return tbio.classify_sequences(*genes, **FAST_OPTIONS)


def compute_fold_auroc(predictions, scores):
    by_fold = predictions.assign(score=np.asarray(scores)).dropna().groupby("fold")
    return np.mean([roc_auc_score(fold.truth == "driver", fold.score) for _, fold in by_fold])


def test_inner_folds_find_the_planted_signal_and_beat_length(genes, result):
    predictions = result.predictions
    assert set(predictions.features) == {"codons"}
    assert result.held_out["auroc"] == pytest.approx(
        compute_fold_auroc(predictions, predictions.probability)
    )
    lengths = pd.concat(genes).str.len()[predictions.id]
    assert result.baselines["length"]["auroc"] == pytest.approx(
        compute_fold_auroc(predictions, lengths)
    )
    assert result.baselines["majority"]["accuracy"] == pytest.approx(2 / 3)
    assert result.gain_over_length.low > 0
    new = simulate_genes(40, 40, seed=1)
    assert roc_auc_score(np.arange(80) < 40, result.predict_proba(pd.concat(new))[:, 1]) > 0.8


def test_report_is_written_from_the_result_alone(genes, result, tmp_path):
    tbio.write_report(result, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["n_sequences"], summary["n_families"]) == (180, 162)
    np.testing.assert_allclose(
        tbio.load_predictor(tmp_path).predict_proba(genes[0]), result.predict_proba(genes[0])
    )


def test_result_is_independent_of_headers_order_and_workers(genes, result):
    renamed = [part.tolist()[::-1] for part in genes]
    repeated = tbio.classify_sequences(
        *renamed, **FAST_OPTIONS, runtime=Runtime.create("cpu", workers=2)
    )
    assert repeated.held_out == pytest.approx(result.held_out)


def test_test_labels_do_not_leak_into_predictions(genes, result, monkeypatch):
    settings = SequenceSettings()
    sequences = prepare_sequences(*genes, None, settings, Runtime.create("cpu"))
    splits = study._draw_splits(sequences, settings.cv, settings.random_state)
    monkeypatch.setattr(study, "_draw_splits", lambda *_: splits)
    before, all_genes = result.predictions.set_index("id"), pd.concat(genes)
    positive = (before.truth == "driver") ^ (before.fold == 1)
    after = tbio.classify_sequences(all_genes[positive], all_genes[~positive], **FAST_OPTIONS)
    changed = ~np.isclose(
        after.predictions.set_index("id").probability[before.index], before.probability
    )
    assert changed[before.fold != 1].any()
    assert not changed[before.fold == 1].any()


def test_similar_sequences_share_a_fold():
    """Labels are noise, but every gene comes three times with its ends trimmed."""
    genes = simulate_genes(1, 90)[1]
    copies = [
        [gene[3 * cut :] for gene in part for cut in range(3)] for part in (genes[:40], genes[40:])
    ]
    nearest = KNeighborsClassifier(1)
    actual = tbio.classify_sequences(
        *copies, "codons", nearest, published_models=tbio.RandomForest(10)
    )
    assert actual.predictions.groupby("family").fold.nunique().max() == 1
    assert actual.held_out["auroc"] < 0.65 < 0.75 < actual.published_protocol["auroc"]

    reduced = tbio.classify_sequences(*copies, **FAST_OPTIONS, reduce_homology=True)
    assert len(reduced.predictions) == 81
    assert set(reduced.predictions.id % 3) == {0}


def test_transcript_is_scored_as_its_cds_and_noncoding_input_warns(genes, result):
    gene = genes[0].iloc[0]
    actual = result.predict_proba([gene, f"GCTTAGCTAAC{gene}CCTGAAAAAAAA"])
    np.testing.assert_allclose(actual[0], actual[1])
    with pytest.warns(UserWarning, match="'gap': status too_few_known_bases"):
        result.predict({"fine": gene, "gap": "N" * 500})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"folds": 70}, "class 'driver' has 60, of which 54 are unrelated. Use `folds=54`"),
        ({"features": "codon"}, "Did you mean 'codons'"),
        ({"models": []}, "`models` is empty"),
        ({"identity": 0}, "must be above 0"),
        ({"scores": {"other": pd.Series({"TP53": 1.0})}}, "'other' do not cover both classes"),
    ],
)
def test_invalid_parameters_are_rejected(genes, settings, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.classify_sequences(*genes, **(FAST_OPTIONS | settings))


def test_cli_writes_all_outputs_and_matches_python_predictions(genes, write_file, tmp_path):
    for name, part in zip(("drivers", "passengers"), genes, strict=True):
        tags = np.where(np.arange(len(part)) < 30, "a", "b")
        records = zip(part.index, tags, part, strict=True)
        write_file(name, "".join(f">{gene} source={tag}\n{text}\n" for gene, tag, text in records))
    ranks = pd.concat(genes).str.count("CAG").rank(ascending=False)[::2]
    ranks.rename(str.lower).rename("<i>rank").to_csv(tmp_path / "other.csv")
    data = ["data.positives=drivers", "data.negatives=passengers", "data.scores=other.csv"]
    run_tbio(
        tmp_path, "experiment=sequence", *data, "data.low_scores=<i>rank", "cv.folds=3", "out=run"
    )

    out = tmp_path / "run"
    summary, predictions = (
        json.loads((out / "summary.json").read_text()),
        read_tsv(out / "predictions.tsv"),
    )
    assert set(summary["baselines"]) == {"majority", "length", "length_gc"}
    assert summary["published_protocol"] == summary["published_tests"]["forest"]["ten_fold"]
    assert summary["published_tests"]["forest"]["self_consistency"]["auroc"] == 1
    assert (
        read_tsv(out / "published_tests.tsv").model.tolist()
        == np.repeat(["forest", "svm", "mlp"], 3).tolist()
    )
    assert read_tsv(out / "models.tsv").model.value_counts().to_dict() == {
        "logistic": 4,
        "svm": 3,
        "mlp": 3,
    }
    other = summary["gain_over_others"]["<i>rank"]["other_auroc"]
    assert other == pytest.approx(compute_fold_auroc(predictions, -ranks.reindex(predictions.id)))
    from_a = predictions.probability.where(predictions.groupby("truth").cumcount() < 30)
    assert summary["gain_by_source"]["a"]["auroc"] == pytest.approx(
        compute_fold_auroc(predictions, from_a)
    )
    page = (out / "report.html").read_text()
    assert "(training score)" in page
    assert "different sources" in page
    assert "<i>" not in page
    assert "&lt;i&gt;rank" in (out / "figures" / "roc.svg").read_text()
    events = EventAccumulator(str(out / "tensorboard")).Reload()
    losses = events.Scalars("mlp_loss/published mlp ten_fold/training_10")
    assert losses[-1].value < losses[0].value

    run_tbio(tmp_path, "predict", "run=run", "input=drivers", "out=calls.tsv")
    expected = tbio.load_predictor(out).predict_table(genes[0]).reset_index()
    pd.testing.assert_frame_equal(read_tsv(tmp_path / "calls.tsv"), expected, rtol=1e-8)


def test_paper_preset_runs_on_a_labelled_simulation_with_any_model(tmp_path):
    settings = ["model=forest", "model.n_estimators=10", "published_models=[]", "out=run"]
    run_tbio(tmp_path, "experiment=paper/pcdg", *settings)
    page = (tmp_path / "run" / "report.html").read_text()
    for words in ("Simulated data", "left out 30 sequences", "10 trees", "102 raw, central"):
        assert words in page


def test_real_drivers_are_classified_better_than_length_baseline(public_data_directory):
    parts = [
        read_records(public_data_directory / "sequence" / f"{name}.fasta.gz")
        for name in ("drivers", "passengers")
    ]
    actual = tbio.classify_sequences(
        *(part.sequence for part in parts),
        features="protein",
        published_models=[],
        sources=extract_header_values(pd.concat(parts).header, "source"),
        folds=3,
    )
    assert actual.held_out["auroc"] > max(actual.baselines["length"]["auroc"] + 0.04, 0.77)
    assert actual.gain_by_source["refseq_hg19"].difference > 0
