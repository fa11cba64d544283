"""Hazard ratios, time-dependent AUC and risk groups of held-out risk scores."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from tbio.data.outcome import SurvivalOutcome
from tbio.evaluation.nested import NestedSelection
from tbio.evaluation.predictions import FoldPredictions
from tbio.kernels.statistics.cox import compute_proportionality_p_values, fit_cox
from tbio.kernels.statistics.metrics import compute_ranking_metrics
from tbio.kernels.statistics.survival import compute_survival_before

# A larger standard error of a log hazard ratio, per standard deviation, means that it diverged.
_MAX_STANDARD_ERROR = 100.0


def standardize_held_out_scores(nested: NestedSelection) -> Tensor:
    """Put the outer folds' scores on one scale, on which 0 is the median of the training rows.

    The median and the standard deviation are those of each fold's inner folds, so no test row
    contributes to its own cut-off.
    """
    held_out, standardized = nested.held_out, []
    for fold, selected in zip(nested.splits.outer, held_out.selected_candidates, strict=True):
        inner = nested.fits.concatenate_splits(fold.inner).scores[selected.index, :, 0].double()
        scores = nested.fits.get_split_scores(fold.test)[selected.index, :, 0]
        standardized.append((scores - inner.quantile(0.5)) / (float(inner.std()) or 1.0))
    return torch.cat(standardized)


def estimate_hazard_ratios(variables: pd.DataFrame, outcome: SurvivalOutcome) -> pd.DataFrame:
    """Fit one Cox model to the rows that have all ``variables``, and return a row for each column.

    An estimate is NaN if the data do not determine it, as for a category without events.
    """
    is_complete = variables.notna().all(axis=1).to_numpy()
    x = torch.tensor(variables.to_numpy(dtype=float)[is_complete])
    outcome = outcome[torch.tensor(is_complete)]
    coefficients = errors = proportionality = np.full(x.shape[1], np.nan)
    if int(outcome.events.sum()) > x.shape[1]:
        arguments = x, outcome.values, outcome.events
        fit = fit_cox(*arguments, outcome.batches)
        p_values = compute_proportionality_p_values(*arguments, fit.coefficients, outcome.batches)
        is_finite = fit.standard_errors * x.std(0) < _MAX_STANDARD_ERROR
        coefficients, errors, proportionality = (
            values.where(is_finite, torch.nan).numpy() for values in (*fit, p_values)
        )
    margins = ndtri(0.975) * errors
    with np.errstate(over="ignore"):
        columns = {
            "variable": variables.columns,
            "coefficient": coefficients,
            "hazard_ratio": np.exp(coefficients),
            "low": np.exp(coefficients - margins),
            "high": np.exp(coefficients + margins),
            "p_value": 2 * ndtr(-np.abs(coefficients / errors)),
            "proportional_hazards_p": proportionality,
        }
    return pd.DataFrame(columns).assign(patients=len(outcome), events=int(outcome.events.sum()))


def compute_time_dependent_auc(predictions: FoldPredictions, times: Sequence[float]) -> list[float]:
    """Return the cumulative/dynamic AUC at each of ``times``, averaged over the folds.

    Cases are weighted by their inverse probability of being uncensored (Uno et al. 2007).
    """
    outcome = predictions.outcome
    assert isinstance(outcome, SurvivalOutcome)
    case_weights = 1 / compute_survival_before(outcome.values, ~outcome.events)
    scores, values = torch.cat([-predictions.scores, predictions.scores], -1), []
    for time in times:
        is_case = outcome.events & (outcome.values <= time)
        weights = torch.where(is_case, case_weights, (outcome.values > time).double())
        by_fold = [
            compute_ranking_metrics(scores[rows], is_case[rows].long(), weights[rows])["auroc"]
            for rows in predictions.ranking_groups
        ]
        values.append(float(torch.stack(by_fold).nanmean()))
    return values
