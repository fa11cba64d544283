import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from tbio.data.outcome import SurvivalOutcome
from tbio.evaluation.hazards import compute_time_dependent_auc, estimate_hazard_ratios
from tbio.evaluation.predictions import FoldPredictions
from tbio.kernels.statistics.survival import compute_concordance, compute_cox_scores


@pytest.fixture(scope="module")
def lung(read_reference):
    table = read_reference("lung")
    return table.assign(months=np.ceil(table["time"] / 30))


def create_outcome(lung, time="time", stratified=False):
    batches = torch.tensor(lung["sex"].to_numpy() - 1) if stratified else None
    events = torch.tensor(lung["status"].to_numpy() == 2)
    return SurvivalOutcome(torch.tensor(lung[time].to_numpy(float)), events, batches)


@pytest.mark.parametrize("time", ["time", "months"])
@pytest.mark.parametrize("stratified", [0, 1])
def test_cox_model_matches_r_survival(lung, read_reference, time, stratified):
    expected = read_reference("lung.coxph").query("time == @time and stratified == @stratified")
    variables, outcome = lung[expected["variable"]], create_outcome(lung, time, stratified)
    actual = estimate_hazard_ratios(variables, outcome)
    columns = ["coefficient", "hazard_ratio", "low", "high", "p_value", "proportional_hazards_p"]
    assert_allclose(actual[columns], expected[columns], rtol=1e-5)
    assert set(actual["patients"]) == {227}

    risk = torch.tensor(variables.to_numpy() @ actual["coefficient"].to_numpy())[:, None]
    c_index = outcome.compute_ranking_metrics(risk.nan_to_num(), ~risk[:, 0].isnan())["c_index"]
    assert float(c_index) == pytest.approx(expected["c_index"].iloc[0], abs=1e-9)


def test_undetermined_hazard_ratios_are_nan(lung):
    outcome = create_outcome(lung, stratified=True)
    without_events = (lung["status"] == 1) & (lung.index % 5 == 0)
    variables = pd.DataFrame({"age": lung["age"], "sex": lung["sex"], "rare": without_events})
    actual = estimate_hazard_ratios(variables, outcome)
    assert actual["hazard_ratio"].isna().tolist() == [False, True, True]
    expected = estimate_hazard_ratios(
        variables.loc[~without_events, ["age"]], outcome[torch.tensor(~without_events.to_numpy())]
    )
    assert actual["hazard_ratio"][0] == pytest.approx(expected["hazard_ratio"][0], rel=1e-4)


@given(seed=st.integers(0, 10_000), row_count=st.integers(1, 40))
def test_weighted_stratified_concordance_matches_brute_force(seed, row_count):
    rng = np.random.default_rng(seed)
    risk, time = rng.integers(0, 5, (2, row_count)).astype(float)
    event, strata = rng.random(row_count) < 0.6, rng.integers(0, 3, row_count)
    weights = rng.integers(0, 3, (4, row_count))
    outlives = (time[:, None] < time) | ((time[:, None] == time) & ~event)
    pairs = event[:, None] & outlives & (strata[:, None] == strata)
    agreement = pairs * (1 + np.sign(risk[:, None] - risk)) / 2
    with np.errstate(invalid="ignore"):
        expected = [row @ agreement @ row / (row @ pairs @ row) for row in weights]
    actual = compute_concordance(*map(torch.tensor, (risk, time, event, weights, strata)))
    assert_allclose(actual, expected, atol=1e-12)


def test_stratified_cox_score_ignores_differences_between_batches(lung):
    outcome = create_outcome(lung, stratified=True)
    age, sex = torch.tensor(lung[["age", "sex"]].to_numpy(float)).T
    x = torch.stack([age, age + 50 * sex, sex], 1)
    scores = compute_cox_scores(x, outcome.values, outcome.events, strata=outcome.batches).tolist()
    assert scores == pytest.approx([scores[0], scores[0], 0])
    assert scores[0] > 1.5


def test_time_dependent_auc_corrects_for_censoring():
    rng = np.random.default_rng(0)
    risk = rng.normal(size=6000)
    event_time, censoring = rng.exponential(np.exp(-1.5 * risk)), rng.exponential(1, len(risk))
    outcome = SurvivalOutcome(
        torch.tensor(event_time.clip(max=censoring)), torch.tensor(event_time < censoring)
    )
    rows = torch.arange(len(risk))
    predictions = FoldPredictions.from_folds(
        torch.tensor(risk)[:, None].chunk(3), rows.chunk(3), outcome, rows
    )
    expected = [roc_auc_score(event_time <= time, risk) for time in (0.3, 1.5)]
    assert_allclose(compute_time_dependent_auc(predictions, (0.3, 1.5)), expected, atol=0.012)
