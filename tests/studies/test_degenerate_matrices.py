import io

import numpy as np
import pandas as pd
import pytest

import tbio
from tbio.data.cohort import prepare_cohort
from tbio.data.leaks import find_label_columns, find_original_samples
from tbio.io.tables import write_table


@pytest.mark.parametrize("codes", [[0, 1, 0, 1], [2.5, -1, 2.5, np.nan], [0, 2, 1, 3]])
def test_label_column_among_features_does_not_leak(make_planted_cohort, codes):
    x, y = make_planted_cohort(effect=0)
    clean = tbio.find_signature(x, y, max_features=5)
    x = x.assign(zone=np.tile(codes, 10))
    with pytest.raises(tbio.InputError, match="'zone' determine the label"):
        tbio.find_signature(x, y, max_features=5)
    leaky = tbio.find_signature(x, y, max_features=5, exclude_features=["zone"])
    pd.testing.assert_frame_equal(leaky.predictions, clean.predictions)
    assert any("restate the label: 'zone'" in note for note in leaky.notes)


def test_class_specific_gene_is_not_flagged_as_label():
    y = np.arange(40) % 2
    counts = np.random.default_rng(0).poisson(20, (40, 30)).astype(float)
    counts[:, 0], counts[:, 1] = y * (1 + np.arange(40) % 3), 1 - y
    assert np.flatnonzero(find_label_columns(counts, y)).tolist() == [1]


def test_low_count_gene_that_matches_few_labels_by_chance_is_accepted():
    def prepare_counts(sample_count, marker_count):
        rng, y = np.random.default_rng(0), np.arange(sample_count) % 2
        counts = rng.poisson(rng.lognormal(2, 3, 400), (sample_count, 400))
        counts[:, 0] = marker_count * y
        return prepare_cohort(counts, y)

    assert not prepare_counts(10, 1).detected[:, 0].any()
    for sample_count, marker_count in ((40, 1), (10, 100)):
        with pytest.raises(tbio.InputError, match="'x0' determine the label"):
            prepare_counts(sample_count, marker_count)


def test_many_copies_among_many_samples_get_their_original():
    rng = np.random.default_rng(0)
    values, originals = rng.normal(8, 1, (3000, 60)), np.r_[[5] * 50, rng.integers(0, 3000, 200)]
    actual = find_original_samples(np.vstack([values, values[originals].round(2)]))
    np.testing.assert_array_equal(actual, np.r_[:3000, originals])


def test_rounded_duplicates_are_detected_without_false_positives(make_planted_cohort, golub, wine):
    for x, decimals in ((make_planted_cohort(effect=50)[0], 2), (golub[0], 2), (wine[0], 2)):
        values = np.vstack([x, x.iloc[[3]].round(decimals)])
        assert find_original_samples(values).tolist() == [*range(len(x)), 3]


def test_patients_who_share_one_tissue_share_their_folds(make_planted_cohort):
    x, _ = make_planted_cohort()
    x.iloc[10] = x.iloc[0]
    patients = np.arange(40) // 2
    design = prepare_cohort(
        x, patients % 2, groups=patients, tissues=np.tile(["tumor", "normal"], 20), genes=None,
        scale="auto", positive_label=None,
    )  # fmt: skip
    groups = pd.Series(design.patients, design.rows)
    assert groups.index[groups.duplicated(keep=False)].tolist() == ["0", "5"]


@pytest.mark.parametrize("ranker", [None, "MCFS", "MRMR"])
def test_columns_constant_or_missing_in_one_fold_are_handled(make_planted_cohort, ranker):
    x, y = make_planted_cohort(features=5, effect=3)
    lone = np.arange(40) == 0
    x = x.assign(spike=lone * 9.5, once=np.where(lone, 1.5, np.nan), flat=2.5, empty=np.nan)
    x.iloc[1, 0], x.iloc[2, 1] = np.inf, -np.inf
    result = tbio.find_signature(x, y, ranker and getattr(tbio, ranker)(), size=50, max_features=99)
    assert np.isfinite(result.predictions["probability"]).all()
    assert result.held_out_interval["auroc"][0] > 0.9
    assert not {"once", "empty"} & set(result.predictor.features)


def test_new_samples_are_matched_by_name_and_checked_for_scale(make_planted_cohort):
    x, y = make_planted_cohort()
    ids = [f"ENSG{number:011}" for number in range(x.shape[1])]
    x.columns = [f"{name}.5" for name in ids]
    predictor = tbio.find_signature(x, y, size=3, max_features=3).predictor
    expected = predictor.predict_proba(x)
    for columns in (ids, [f"{name}.12" for name in ids]):
        reordered = x.set_axis(columns, axis=1).iloc[:, 9::-1]
        np.testing.assert_array_equal(predictor.predict_proba(reordered), expected)
    with pytest.raises(tbio.InputError, match="lacks 1 of the signature's 3"):
        predictor.predict(x.iloc[:, 1:])
    with pytest.raises(tbio.InputError, match="same scale"):
        predictor.predict(2**x)


def test_cells_and_headers_are_escaped_against_formula_injection():
    texts = ["=1+1", " @SUM(A1)", "-2", "+A1"]
    table = pd.DataFrame({"=A1": texts, "kind": pd.Categorical(texts), "value": -1.5})
    write_table(table, text := io.StringIO())
    guarded = ["'=1+1", "' @SUM(A1)", "-2", "'+A1"]
    rows = ["'=A1\tkind\tvalue", *(f"{cell}\t{cell}\t-1.5" for cell in guarded)]
    assert text.getvalue().splitlines() == rows


def test_study_does_not_mutate_input():
    values = np.random.default_rng(0).normal(size=(20, 30))
    values[0, 0] = np.nan
    X = pd.DataFrame(values)
    tbio.find_signature(X, np.arange(20) % 2, max_features=3, random_draws=1)
    np.testing.assert_array_equal(X, values)


def test_sample_without_values_is_imputed(make_planted_cohort):
    x, y = make_planted_cohort(effect=3)
    x.iloc[2] = np.nan
    result = tbio.find_signature(x, y, max_features=5, random_draws=2)
    assert len(result.predictions) == len(x)
    assert result.held_out["auroc"] > 0.9
    assert np.isfinite(result.technical.adjusted_value)
