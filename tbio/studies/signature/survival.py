"""The survival analyses of a signature's held-out risk score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from tbio.data.cohort import Cohort
from tbio.data.outcome import SurvivalOutcome
from tbio.evaluation.hazards import (
    compute_time_dependent_auc,
    estimate_hazard_ratios,
    standardize_held_out_scores,
)
from tbio.evaluation.nested import NestedSelection
from tbio.preprocessing.covariates import encode_covariates
from tbio.studies.prognosis import MEDIAN_GROUPS, build_curve_table

RISK_SCORE, HIGH_RISK = "risk score, per SD", "high against low risk"
_AUC_QUANTILES = (0.25, 0.5, 0.75)
_MIN_CONTROL_COUNT = 5


@dataclass(frozen=True)
class SurvivalAnalysis:
    """The held-out risk score against survival. Each patient counts once.

    Attributes
    ----------
    hazard_ratios : pandas.DataFrame
        A row for each ``variable`` of each Cox ``model``: ``alone``, or ``adjusted`` for the
        covariates.
    curves : pandas.DataFrame
        The Kaplan-Meier curve of each risk ``group``.
    time_dependent_auc : pandas.DataFrame
        The ``auc`` at each ``time``, near the quartiles of the event times.
    risk_groups : list of str
        The group of each held-out prediction.
    """

    hazard_ratios: pd.DataFrame
    curves: pd.DataFrame
    time_dependent_auc: pd.DataFrame
    risk_groups: list[str]


def analyze_survival(cohort: Cohort, nested: NestedSelection) -> SurvivalAnalysis:
    predictions, standardized = nested.held_out.predictions, standardize_held_out_scores(nested)
    rows = predictions.rows.numpy()
    score = pd.Series(standardized.numpy()).groupby(cohort.patients[rows]).mean()
    first_rows = np.unique(cohort.patients, return_index=True)[1][score.index]
    outcome = cohort.outcome[torch.from_numpy(first_rows)]
    assert isinstance(outcome, SurvivalOutcome)
    is_high = score > 0
    variables = pd.DataFrame({RISK_SCORE: score / (score.std() or 1.0), HIGH_RISK: is_high})
    models = [("alone", variables[[name]]) for name in variables]
    if cohort.covariates is not None:
        patients = cohort.patients[cohort.row_of_sample]
        covariates = _encode_contrasts(cohort.covariates).groupby(patients).mean()
        models.append(("adjusted", variables[[RISK_SCORE]].join(covariates)))
    tables = [estimate_hazard_ratios(x, outcome).assign(model=name) for name, x in models]
    members = torch.tensor(np.stack([~is_high, is_high]))[None]
    times = _choose_auc_times(outcome)
    return SurvivalAnalysis(
        pd.concat(tables).set_index("model").reset_index(),
        build_curve_table(members, outcome.values, outcome.events, [""]).drop(columns="feature"),
        pd.DataFrame({"time": times, "auc": compute_time_dependent_auc(predictions, times)}),
        [MEDIAN_GROUPS[is_above] for is_above in (standardized > 0).tolist()],
    )


def _encode_contrasts(covariates: pd.DataFrame) -> pd.DataFrame:
    """Return `encode_covariates` without the most frequent category of each variable."""
    parts = []
    for name in covariates:
        part = encode_covariates(covariates[[name]])[0]
        if part.shape[1] > 1:
            part = part.rename(columns={key: key.removeprefix(f"{name}_") for key in part.columns})
            reference = part.sum().idxmax()
            part = part.drop(columns=reference).add_prefix(f"{name}: ")
            part = part.add_suffix(f" against {reference}")
        parts.append(part)
    return pd.concat(parts, axis=1)


def _choose_auc_times(outcome: SurvivalOutcome) -> list[float]:
    """Return the quartiles of the event times to two digits, if enough patients outlive them."""
    quartiles = np.quantile(outcome.values[outcome.events], _AUC_QUANTILES)
    times = sorted({float(f"{time:.2g}") for time in quartiles})
    return [time for time in times if (outcome.values > time).sum() >= _MIN_CONTROL_COUNT]
