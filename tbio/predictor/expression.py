"""A fitted signature that classifies new samples."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tbio.data.expression import Floats
from tbio.predictor.drift import DEFAULT_THRESHOLDS, DriftResult, DriftThresholds
from tbio.predictor.formula import Formula, LinearScorer
from tbio.predictor.predictions import (
    ClassPredictor,
    Prevalence,
    convert_to_scores,
    resolve_prevalence,
)
from tbio.predictor.signature import SignaturePredictor


@dataclass(frozen=True, repr=False, kw_only=True)
class ExpressionPredictor(ClassPredictor, SignaturePredictor):
    """A classifier on a few features, which it prepares from raw values.

    Attributes
    ----------
    classes : numpy.ndarray
        The class names. Of two, the second is the positive class.
    features, genes : list of str
        The signature's features, and their gene symbols.
    scale : {"log", "linear", "counts"}
        The scale of the values that it takes.
    formula : Formula or None
        The ``coefficients``, ``intercepts`` and ``thresholds`` of a linear model.
    """

    def check_drift(
        self, values: Floats, thresholds: DriftThresholds = DEFAULT_THRESHOLDS
    ) -> DriftResult:
        margins = self.compute_margins(values)
        return self.drift.check_samples(values, thresholds, margins, self.predict_class_indices)

    def predict_class_indices(self, values: Floats) -> NDArray[np.intp]:
        """Return each row's index in ``classes``, for the values of `encode_samples`."""
        return self.calibration.predict(self.calibration(self.compute_scores(values)))

    def compute_margins(self, values: Floats) -> Floats | None:
        """Return each row's distance from the nearest decision boundary of a zero-sum model."""
        if not (isinstance(self.model, LinearScorer) and self.drift.ignores_level):
            return None
        offsets = np.array(self.calibration.offsets) - self._class_thresholds
        scores = self.compute_scores(values) + offsets / self.calibration.slope
        weights = self.model.coefficients * self.drift.scales[: len(self.features)]
        norms = np.linalg.norm(weights[:, None] - weights, axis=2)[scores.argmax(1)]
        gaps = scores.max(1, keepdims=True) - scores
        distances = np.divide(gaps, norms, out=np.full_like(gaps, np.inf), where=norms > 0)
        return np.asarray(distances.min(1))

    @property
    def _class_thresholds(self) -> Floats:
        """The label maximises the calibrated score minus these."""
        prevalence = self.calibration.prevalence if self.calibration.balanced else None
        return np.log(prevalence) if prevalence else np.zeros(len(self.classes))

    @property
    def _coefficient_headings(self) -> list[str]:
        is_binary = len(self.classes) == 2
        return ["coefficient"] if is_binary else [f"coefficient_{name}" for name in self.classes]

    def _build_formula(self, coefficients: Floats, intercepts: Floats) -> Formula:
        thresholds = self._class_thresholds
        if len(self.classes) > 2:
            return Formula(coefficients, intercepts, thresholds)
        return Formula(*(np.diff(part, axis=0) for part in (coefficients, intercepts, thresholds)))

    def _compute_predictions(
        self,
        X: ArrayLike,
        groups: ArrayLike | None = None,
        tissues: ArrayLike | None = None,
        *,
        rescale: bool = False,
        prevalence: Prevalence = None,
    ) -> tuple[pd.DataFrame, Floats]:
        fractions = resolve_prevalence(prevalence, self.classes)
        # A calibration of format 1 cannot be adjusted, so `prevalence` only guides its rescaling.
        is_fixed = rescale and self.calibration.prevalence is None
        calibration = self._adjust_calibration(None if is_fixed else fractions)
        ids, values, statuses = self.prepare_samples(X, groups, tissues, rescale, fractions)
        scores = self.compute_scores(values)
        table, probabilities = self._tabulate_scores(ids, scores, statuses, calibration)
        if not rescale or fractions is not None:
            return table, probabilities
        warnings.warn(
            "After rescaling, labels and probabilities depend on the batch's class mix, so samples "
            "only get a ranking score. For labels, set `prevalence`.",
            stacklevel=3,
        )
        return convert_to_scores(table), probabilities * float("nan")
