"""Linear signatures in NumPy, so that applying one does not import PyTorch."""

from dataclasses import dataclass

import numpy as np

from tbio.data.expression import Floats, subtract_levels

_ZERO_SUM_TOLERANCE = 1e-5  # relative to the sum of the absolute coefficients


@dataclass(frozen=True)
class LinearScorer:
    """The fitted parameters of a linear model, on log-scale values."""

    coefficients: Floats  # [outputs, features]
    intercepts: Floats  # [outputs]
    means: Floats  # [features], of the training values

    @property
    def is_zero_sum(self) -> bool:
        """Whether adding a constant to all values of a sample leaves its scores unchanged."""
        error = np.abs(self.coefficients.sum(1)).max()
        return bool(error < _ZERO_SUM_TOLERANCE * np.abs(self.coefficients).sum(1).max())

    def compute_scores(self, values: Floats) -> Floats:
        """Return ``[rows, outputs]``. If `is_zero_sum`, imputation follows each row's level."""
        if self.is_zero_sum:
            values = subtract_levels(values, self.means)
        imputed = np.where(np.isnan(values), self.means, values)
        return np.asarray(imputed @ self.coefficients.T + self.intercepts)


@dataclass(frozen=True)
class Formula:
    """The calibrated equations of a linear signature: ``intercepts + coefficients @ values``.

    Attributes
    ----------
    coefficients : numpy.ndarray of shape (equations, features)
        One row, or one for each class if there are more than two.
    intercepts : numpy.ndarray of shape (equations,)
    thresholds : numpy.ndarray of shape (equations,), or None
        A score above its threshold means the positive class or high risk. Of several classes, the
        label is the one with the largest score minus threshold. None for a continuous outcome.
    """

    coefficients: Floats
    intercepts: Floats
    thresholds: Floats | None
