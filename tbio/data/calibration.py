"""Affine calibration of scores: one slope, and an offset for each output (Platt's scaling)."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

# A negative slope would invert an uninformative model's ranking because of noise.
_MIN_SLOPE = 0.05
_RIDGE = 1e-3
_MAX_ITERATIONS = 100
_STEP_TOLERANCE, _LOSS_TOLERANCE = 1e-5, 1e-12
_CELLS_PER_CHUNK = 1 << 16


@dataclass(frozen=True)
class Calibration:
    """Maps class scores to probabilities, ``softmax(slope * scores + offsets)``, and to classes.

    ``prevalence`` holds the class frequencies at which the probabilities apply, if known. With
    ``balanced``, the predicted class is the most probable one at equal class frequencies.
    """

    slope: float
    offsets: tuple[float, ...]
    prevalence: tuple[float, ...] | None = None
    balanced: bool = False

    def __call__(self, scores: Floats) -> Floats:
        return self.apply_link(self.slope * scores + np.array(self.offsets))

    def apply_link(self, logits: Floats) -> Floats:
        """Apply the inverse link function to ``logits[..., outputs]``."""
        return np.exp(_compute_log_softmax(logits, axis=-1))

    def predict(self, calibrated: Floats) -> NDArray[Any]:
        """Return the prediction for each row of this calibration's output."""
        weighted = calibrated / np.array(self.prevalence) if self.balanced else calibrated
        return np.asarray(weighted.argmax(-1))

    def adjust_prevalence(self, prevalence: tuple[float, ...]) -> "Calibration":
        """Return the calibration for a population with other class frequencies."""
        offsets = np.array(self.offsets) + np.log(np.divide(prevalence, np.array(self.prevalence)))
        return replace(self, offsets=tuple(offsets.tolist()), prevalence=prevalence)


class LinearCalibration(Calibration):
    """A calibration with the identity link, for a single score such as a log hazard."""

    def apply_link(self, logits: Floats) -> Floats:
        return logits

    def predict(self, calibrated: Floats) -> NDArray[Any]:
        return calibrated[..., 0]


def _compute_log_softmax(logits: Floats, axis: int) -> Floats:
    """Importing ``scipy.special`` for this would take a quarter of the time of a prediction."""
    shifted = logits - logits.max(axis, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))


def fit_least_squares_parameters(scores: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return the slopes and offsets that regress ``y`` on ``scores[candidates, rows, 1]``."""
    means = scores.mean(1)
    centred = scores[..., 0] - means
    slopes = (centred @ y / (centred**2).sum(1).clip(min=np.finfo(float).eps)).clip(min=_MIN_SLOPE)
    return slopes, y.mean() - slopes[:, None] * means


def fit_calibration(
    scores: Floats, y: NDArray[np.intp], weights: Floats, *, with_offsets: bool = True
) -> Calibration:
    """Fit on ``scores[rows, classes]`` from models that did not train on those rows."""
    slopes, offsets = fit_platt_parameters(scores[None], y, weights, with_offsets=with_offsets)
    return Calibration(float(slopes[0]), tuple(offsets[0].tolist()))


def fit_platt_parameters(
    scores: Floats, y: NDArray[np.intp], weights: Floats, *, with_offsets: bool = True
) -> tuple[Floats, Floats]:
    """Return the slopes and offsets for ``scores[candidates, rows, classes]``."""
    class_count = scores.shape[-1]
    # Platt's soft targets keep a few separable rows from claiming certainty.
    smoothing = 1 / (np.bincount(y, minlength=class_count)[y, None] + 2)
    is_label = y[:, None] == np.arange(class_count)
    targets = np.where(is_label, 1 - smoothing, smoothing / (class_count - 1))
    chunk_size = max(1, _CELLS_PER_CHUNK // scores[0].size)
    chunks = np.split(scores, range(chunk_size, len(scores), chunk_size))
    parameters = np.concatenate(
        [_fit_softmax(chunk, targets, weights, _MIN_SLOPE, with_offsets) for chunk in chunks]
    )
    return parameters[:, 0], parameters[:, 1:]


def compute_calibration_slope(probabilities: Floats, y: NDArray[np.intp]) -> float:
    """Return the slope of the logistic regression of ``y`` on the predicted log odds."""
    log_probabilities = np.log(probabilities.clip(min=np.finfo(float).eps))
    targets = np.eye(probabilities.shape[1])[y]
    return float(_fit_softmax(log_probabilities[None], targets, np.ones(len(y)), -np.inf)[0, 0])


def _fit_softmax(
    scores: Floats, targets: Floats, weights: Floats, min_slope: float, with_offsets: bool = True
) -> Floats:
    """Return ``[candidates, 1 + classes]``: each candidate's slope, then its offsets."""
    centred = scores - scores.mean(-1, keepdims=True)
    scale = centred.std((1, 2)).clip(min=1.0)
    # With rows on the last axis, reductions over the few classes are vectorised.
    x = np.ascontiguousarray(centred.transpose(0, 2, 1)) / scale[:, None, None]
    minimize = partial(_minimize_cross_entropy, targets=targets.T.copy(), weights=weights)
    is_free = np.r_[True, np.full(targets.shape[1], with_offsets)]
    parameters = minimize(x, np.zeros((len(x), len(is_free))), is_free)
    # The loss is convex, so a violated bound is active at the constrained minimum.
    at_bound = parameters[:, 0] < min_slope
    parameters[at_bound, 0], is_free[0] = min_slope, False
    parameters[at_bound] = minimize(x[at_bound], parameters[at_bound], is_free)
    parameters[:, 0] /= scale
    return parameters


def _minimize_cross_entropy(
    x: Floats, parameters: Floats, is_free: NDArray[np.bool_], targets: Floats, weights: Floats
) -> Floats:
    """Run Newton's method with step halving on ``x[candidates, classes, rows]``."""
    parameters, identity = parameters.copy(), np.eye(len(is_free))
    steps, losses = np.zeros_like(parameters), np.full(len(x), np.inf)
    active = np.arange(len(x))
    for _ in range(_MAX_ITERATIONS):
        if not len(active):
            break
        values, trial = x[active], parameters[active] - steps[active]
        log_p = _compute_log_softmax(trial[:, :1, None] * values + trial[:, 1:, None], axis=1)
        loss = _RIDGE * (trial**2).sum(1) / 2 - (targets * log_p).sum(1) @ weights
        p = np.exp(log_p)
        residual, weighted_p = (p - targets) * weights, p * weights
        gradient = np.c_[(residual * values).sum((1, 2)), residual.sum(2)] + _RIDGE * trial
        deviation = values - (p * values).sum(1, keepdims=True)
        hessian = np.empty((len(active), *identity.shape))
        hessian[:, 0, 0] = (weighted_p * deviation**2).sum((1, 2))
        hessian[:, 0, 1:] = hessian[:, 1:, 0] = (weighted_p * deviation).sum(2)
        hessian[:, 1:, 1:] = weighted_p.sum(2)[:, None] * identity[1:, 1:] - weighted_p @ p.mT
        hessian = hessian * np.outer(is_free, is_free) + _RIDGE * identity
        newton_step = np.linalg.solve(hessian, (gradient * is_free)[..., None])[..., 0]

        accepted = loss <= losses[active] * (1 + _LOSS_TOLERANCE)
        parameters[active[accepted]], losses[active[accepted]] = trial[accepted], loss[accepted]
        steps[active] = np.where(accepted[:, None], newton_step, steps[active] / 2)
        active = active[np.abs(steps[active]).max(1) > _STEP_TOLERANCE]
    return parameters - steps
