from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from experiments.false_discovery import simulate_test
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome, ContinuousOutcome, SurvivalOutcome
from tbio.evaluation.differential import run_differential_test
from tbio.kernels.blocks import BlockExecutor

REFERENCE = Path(__file__).parents[1] / "reference"
SAMPLES = pd.read_csv(REFERENCE / "differential.input.tsv", sep="\t")
DESIGNS = ["plain", "paired", "continuous", "three", "cox"]


def run_design(design, table=SAMPLES, gene_count=40, **options):
    column = {name: torch.tensor(table[name].to_numpy()) for name in table}
    outcome = {
        "continuous": ContinuousOutcome(column["dose"]),
        "three": ClassOutcome(column["three"], 3),
        "cox": SurvivalOutcome(column["time"].double(), column["event"] == 1),
    }.get(design, ClassOutcome(column["two"]))
    patients = table.patient if design == "paired" else table.index
    x = torch.tensor(table.filter(regex=r"^g\d").to_numpy()[:, :gene_count])
    covariates = {"plain": [], "cox": ["age", "dose"]}.get(design, ["age"])
    return run_differential_test(
        Dataset(x, outcome, groups=patients.to_numpy()),
        table[covariates].to_numpy(dtype=float),
        table.batch.to_numpy().copy() if design in ("continuous", "cox") else None,
        **options,
    )


@pytest.mark.parametrize("design", DESIGNS)
def test_p_values_match_limma_and_coxph(design):
    expected = pd.read_csv(REFERENCE / "differential.p_values.tsv", sep="\t")[design].dropna()
    actual = run_design(design, gene_count=len(expected))
    np.testing.assert_allclose(actual.p_values, expected, rtol=1e-6)
    assert actual.is_paired == (design == "paired")


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.sampled_from(DESIGNS), st.integers(0, 999))
def test_repeated_and_reordered_rows_add_no_evidence(design, seed):
    rng = np.random.default_rng(seed)
    repeated = SAMPLES.iloc[rng.permutation(np.r_[:36, rng.integers(36, size=20)])]
    actual = run_design(design, repeated, 20, executor=BlockExecutor(1))
    np.testing.assert_allclose(actual.q_values, run_design(design, gene_count=20).q_values, 1e-6)


@pytest.mark.parametrize("design", DESIGNS)
def test_constant_and_mostly_missing_genes_are_not_tested(design):
    table = SAMPLES.assign(g1=0.1, g2=SAMPLES.g2.where(SAMPLES.index < 10))
    assert np.isnan(run_design(design, table).q_values).nonzero()[0].tolist() == [0, 1]


@pytest.mark.parametrize("design", ["continuous", "cox"])
def test_rows_without_a_covariate_are_left_out(design):
    actual = run_design(design, SAMPLES.assign(age=SAMPLES.age.where(SAMPLES.index > 3)))
    np.testing.assert_allclose(actual.p_values, run_design(design, SAMPLES[4:]).p_values, 1e-6)
    assert actual.patient_count == 32


@pytest.mark.parametrize("design", ["paired", "replicates", "covariate", "survival, covariate"])
def test_false_discovery_proportion_is_controlled(design):
    proportion, power = np.mean([simulate_test(design, seed) for seed in range(30)], axis=0)
    assert proportion <= 0.1 < power
