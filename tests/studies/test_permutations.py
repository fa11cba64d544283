"""The permutation test of a signature study."""

import numpy as np
import pandas as pd
import pytest

import tbio
from tbio.studies.signature import permutations

OPTIONS = {"max_features": 3, "random_draws": 1, "half_samples": 0, "published_folds": "none"}


def simulate_cohort(kind, effect):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(48, 12))
    signal = effect * x[:, 0] + rng.normal(size=48)
    outcomes = {
        "classes": np.digitize(signal, np.quantile(signal, [0.4, 0.7])),
        "continuous": tbio.Continuous(signal),
        "survival": tbio.Survival(np.exp(-signal).round(1), rng.random(48) < 0.8),
    }
    return pd.DataFrame(x).add_prefix("g"), outcomes[kind]


@pytest.mark.parametrize("kind", ["classes", "continuous", "survival"])
def test_batch_of_permutations_equals_separate_reruns(kind, monkeypatch):
    score, values = permutations._score_permutations, []

    def score_both_ways(context, pipeline, runtime, rows):
        batched = score(context, pipeline, runtime, rows)
        separate = [score(context, pipeline, runtime, one)[0] for one in rows.split(1)]
        assert batched == pytest.approx(separate)
        values.append(batched)
        return batched

    monkeypatch.setattr(permutations, "_score_permutations", score_both_ways)
    options = {"batches": np.arange(48) % 2, "correct_batches": False} if kind == "survival" else {}
    result = tbio.find_signature(*simulate_cohort(kind, 3), permutations=3, **OPTIONS, **options)
    assert [len(set(batch)) for batch in values] == [3]
    assert result.p_value == 1 / 4
