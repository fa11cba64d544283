"""Predictors with one numeric output: a continuous outcome, or the log hazard of survival."""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tbio.data.expression import Floats
from tbio.errors import InputError
from tbio.predictor.drift import OK
from tbio.predictor.formula import Formula
from tbio.predictor.signature import SignaturePredictor


@dataclass(frozen=True)
class BaselineHazard:
    """Breslow's cumulative hazard at a risk score of 0, as a right-continuous step function."""

    times: Floats  # ascending; the last is the longest follow-up
    cumulative_hazards: Floats

    def compute_survival(self, risk_scores: Floats, times: Floats) -> Floats:
        """Return the survival probabilities ``[risk_scores, times]``."""
        if not ((times >= 0) & (times <= self.times[-1])).all():
            raise InputError(
                f"`times={','.join(f'{time:g}' for time in times)}` must lie between 0 and "
                f"{self.times[-1]:g}, the longest follow-up in training, in the same units."
            )
        hazards = np.r_[0, self.cumulative_hazards][self.times.searchsorted(times, side="right")]
        return np.asarray(np.exp(-np.outer(np.exp(risk_scores), hazards)))


def fit_baseline_hazard(
    risk_scores: Floats, times: Floats, events: NDArray[np.bool_]
) -> BaselineHazard:
    distinct_times, indices = np.unique(times, return_inverse=True)
    risk_sums = np.bincount(indices, np.exp(risk_scores))[::-1].cumsum()[::-1]
    return BaselineHazard(distinct_times, (np.bincount(indices, events) / risk_sums).cumsum())


@dataclass(frozen=True, repr=False, kw_only=True)
class RegressionPredictor(SignaturePredictor):
    """A signature with a single score."""

    @abstractmethod
    def tabulate_outputs(self, outputs: Floats, times: Sequence[float] = ()) -> pd.DataFrame:
        """Return the prediction columns for the calibrated ``outputs[rows]``."""

    def _compute_predictions(
        self,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        tissues: ArrayLike | None = None,
        *,
        rescale: bool = False,
        times: Sequence[float] = (),
    ) -> tuple[pd.DataFrame, Floats]:
        if rescale and np.size(times):
            raise InputError("After `rescale=true`, scores only rank samples. Leave `times` out.")
        ids, values, statuses = self.prepare_samples(X, groups, tissues, rescale, None)
        outputs = self.calibration(self.compute_scores(values))
        outputs[statuses != OK] = np.nan
        table = self.tabulate_outputs(outputs[:, 0], times)
        if rescale:
            warnings.warn(
                "Rescaling gives every batch the mean prediction of the training cohort, so "
                "samples only get a ranking score.",
                stacklevel=3,
            )
            table = pd.DataFrame({"score": outputs[:, 0]})
        return self._add_statuses(table, ids, statuses), outputs


@dataclass(frozen=True, repr=False, kw_only=True)
class ContinuousPredictor(RegressionPredictor):
    """A signature that predicts a continuous or ordinal value.

    Attributes
    ----------
    features, genes, scale, formula
        As for `ExpressionPredictor`.
    """

    outcome_kind = "continuous"

    @property
    def target(self) -> str:
        return "a continuous outcome"

    def tabulate_outputs(self, outputs: Floats, times: Sequence[float] = ()) -> pd.DataFrame:
        return pd.DataFrame({"prediction": outputs})

    def _build_formula(self, coefficients: Floats, intercepts: Floats) -> Formula:
        return Formula(coefficients, intercepts, None)


@dataclass(frozen=True, repr=False, kw_only=True)
class SurvivalPredictor(RegressionPredictor):
    """A signature whose ``risk_score`` is the log hazard ratio to the median training sample.

    Attributes
    ----------
    features, genes, scale, formula
        As for `ExpressionPredictor`.
    baseline : BaselineHazard
        The cumulative hazard at a risk score of 0.
    """

    outcome_kind = "survival"

    baseline: BaselineHazard

    @property
    def target(self) -> str:
        return "survival"

    def tabulate_outputs(self, outputs: Floats, times: Sequence[float] = ()) -> pd.DataFrame:
        horizons = np.atleast_1d(np.asarray(times, dtype=float))
        survival = self.baseline.compute_survival(outputs, horizons)
        groups = pd.Series(np.where(outputs > 0, "high", "low")).mask(np.isnan(outputs))
        columns = {f"survival_{time:g}": survival[:, index] for index, time in enumerate(horizons)}
        return pd.DataFrame({"risk_score": outputs, "risk_group": groups, **columns})

    def _build_formula(self, coefficients: Floats, intercepts: Floats) -> Formula:
        return Formula(coefficients, intercepts, np.zeros(1))
