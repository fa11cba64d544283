import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tbio
from tbio.data.outcome import ClassOutcome
from tbio.evaluation.stability import draw_half_samples
from tbio.report.reliability import build_reliability_fragment

FAST_OPTIONS = {"size": 5, "max_features": 5, "random_draws": 2, "published_folds": 3}


def build_fragment(result):
    return build_reliability_fragment(result.reliability, result.signature)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 4), st.integers(1, 3))
def test_half_samples_keep_patients_whole_and_halve_each_class(seed, class_count, replicates):
    labels = np.random.default_rng(seed).permutation(31) % class_count
    patients = np.arange(31 * replicates) % 31
    outcome = ClassOutcome(torch.from_numpy(labels[patients]), class_count)
    masks = draw_half_samples(outcome, patients, 9, seed).numpy()
    assert len(np.unique(masks, axis=0)) == 9
    assert (masks == masks[:, patients]).all()
    for label in range(class_count):
        members = masks[:, :31][:, labels == label]
        assert (abs(members.sum(1) - members.shape[1] / 2) <= 0.5).all()


def test_frequencies_match_a_loop_and_the_verdict_names_planted_genes(make_planted_cohort):
    x, y = make_planted_cohort(60, features=200)
    result = tbio.find_signature(x, y, "correlation", **FAST_OPTIONS)
    cohort, expected = result.cohort, np.zeros(200)
    for mask in draw_half_samples(cohort.outcome, cohort.patients, 100, 0).numpy():
        correlations = np.corrcoef(cohort.y[mask], cohort.values[mask].T)[0, 1:]
        expected[np.argsort(-abs(correlations))[:5]] += 0.01
    actual = result.ranking.set_index("feature").selection_frequency[x.columns]
    assert actual.tolist() == pytest.approx(expected)
    fragment = build_fragment(result)
    assert sorted(fragment.summary["reliable_features"]) == ["g0", "g1", "g2"]
    assert "3 are reliably selected" in fragment.verdict[0]


def test_no_gene_of_noise_is_reliable(make_planted_cohort):
    result = tbio.find_signature(*make_planted_cohort(features=500, effect=0), **FAST_OPTIONS)
    assert result.ranking.selection_frequency.sum() == pytest.approx(5)
    assert build_fragment(result).verdict[0].startswith("No feature")


def test_slow_ranker_skips_half_samples_unless_they_are_requested(make_planted_cohort):
    x, y = make_planted_cohort(features=20)
    skipped = tbio.find_signature(x, y, "mrmr", **FAST_OPTIONS)
    assert "selection_frequency" not in skipped.ranking
    assert "were skipped" in build_fragment(skipped).verdict[0]
    requested = tbio.find_signature(x, y, "mrmr", half_samples=4, q_values=False, **FAST_OPTIONS)
    assert requested.ranking.selection_frequency.sum() == pytest.approx(5)
    assert "q_value" not in requested.ranking
