"""The one preparation: every outcome type, validation cohorts and the caller's arrays."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tbio.data.cohort import prepare_cohort
from tbio.data.measured_genes import get_feature_symbols
from tbio.errors import DataError, InputError

IDS = pd.Index([f"s{index:02}" for index in range(24)])


def make_matrix():
    return pd.DataFrame(np.random.default_rng(0).normal(8, 1, (24, 30)), IDS).add_prefix("g")


def make_outcomes():
    time = pd.Series(np.random.default_rng(1).uniform(1, 90, 24).round(2), IDS, name="days")
    event = pd.Series(np.arange(24) % 2, IDS, name="status")
    return {"classes": event, "continuous": time, "survival": pd.concat([time, event], axis=1)}


@pytest.mark.parametrize("kind", ["classes", "continuous", "survival"])
@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.permutations(IDS.tolist()), st.permutations(IDS.tolist()))
def test_columns_are_aligned_by_id_and_sorted(kind, matrix_order, sheet_order):
    X, y, ages = make_matrix(), make_outcomes()[kind], pd.DataFrame({"age": range(24)}, IDS)
    batches = pd.Series(list("abc") * 8, IDS)
    cohort = prepare_cohort(
        X.loc[matrix_order],
        y.loc[sheet_order],
        batches=batches[sheet_order],
        covariates=ages.loc[sheet_order],
        outcome_kind="auto",
    )
    assert cohort.outcome.kind == kind
    np.testing.assert_array_equal(cohort.values, X)
    np.testing.assert_array_equal(cohort.y, pd.DataFrame(y).iloc[:, 0])
    assert cohort.rows[cohort.row_of_sample].tolist() == matrix_order
    assert cohort.batches.tolist() == batches.tolist()
    assert cohort.covariates.equals(ages.loc[matrix_order])


def test_combined_tissues_take_the_survival_of_their_patient():
    y = make_outcomes()["survival"][:12]
    layout = {"groups": np.tile(IDS[:12], 2), "tissues": np.repeat(["normal", "tumor"], 12)}
    by_sample = np.tile(y, (2, 1))
    cohort = prepare_cohort(make_matrix(), by_sample, outcome_kind="auto", **layout)
    np.testing.assert_array_equal(np.c_[cohort.y, cohort.outcome.events], y)
    by_sample[0, 1] = 1
    with pytest.raises(DataError, match="'s00' differ"):
        prepare_cohort(make_matrix(), by_sample, outcome_kind="auto", **layout)


@pytest.mark.parametrize("kind", ["continuous", "survival"])
def test_columns_of_the_outcome_are_excluded(kind):
    y = make_outcomes()[kind]
    cohort = prepare_cohort(make_matrix().join(y), y, scale="log", outcome_kind="auto")
    assert np.isnan(cohort.values[:, 30:]).all()
    assert np.isfinite(cohort.values[:, :30]).all()


def test_censored_event_flag_is_rejected_as_the_label():
    outcomes = make_outcomes()
    time, event = outcomes["continuous"], outcomes["classes"]
    with pytest.raises(DataError, match="censored before the last event"):
        prepare_cohort(make_matrix(), event.map({0: "good", 1: "poor"}), time=time, event=event)
    complete = time.where(event == 1, 100)
    assert prepare_cohort(make_matrix(), event, time=complete, event=event).survival is not None


def test_validation_cohort_takes_the_reference_scale_and_may_have_one_class():
    X = make_matrix()
    training = prepare_cohort(X, make_outcomes()["classes"], scale="linear")
    validation = prepare_cohort(X[:5], ["tumor"] * 5, reference=training)
    np.testing.assert_array_equal(validation.values, training.values[:5])
    assert validation.labels.tolist() == ["tumor"] * 5


def test_cohort_does_not_alias_the_input():
    values = np.ascontiguousarray(make_matrix()).copy()
    X = pd.DataFrame(values, IDS, copy=False)
    cohort = prepare_cohort(X, make_outcomes()["classes"], scale="log")
    assert not np.shares_memory(cohort.values, values)
    assert np.shares_memory(cohort.to_dataset("cpu").x.numpy(), cohort.values)


def test_list_of_gene_symbols_follows_the_feature_order():
    features = pd.Index(["probe_b", "probe_a"])
    assert get_feature_symbols(features, ["TP53", "MYC"]).to_dict() == {
        "probe_b": "TP53",
        "probe_a": "MYC",
    }
    with pytest.raises(InputError, match="1 symbols for 2 features"):
        get_feature_symbols(features, ["TP53"])


def test_firehose_feature_names_supply_their_symbols():
    features = pd.Index(["TP53|7157", "?|100130426", "MYC", "EGFR|tumor"])
    expected = ["TP53", "?|100130426", "MYC", "EGFR|tumor"]
    assert get_feature_symbols(features, None).tolist() == expected
