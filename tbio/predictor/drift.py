"""Testing samples and batches against the distribution of a predictor's training data.

Values are ``[samples, features]`` on the model's scale: the signature's features, then background
features. The training samples form groups (classes, or any strata of the outcome). A sample is
compared with its nearest group centroid, so no test depends on the group mix of a batch.
For a zero-sum model, each block of a sample is first shifted to the level of the training means.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.expression import Floats, compute_row_means, subtract_levels
from tbio.errors import InputError
from tbio.predictor.transforms import (
    compute_log_likelihood_ratios,
    estimate_offsets,
    invert_transforms,
)

OK, OUT_OF_DISTRIBUTION, MISSING_VALUES = "ok", "out_of_distribution", "missing_values"
MIN_BATCH_SIZE = 3
MIN_RESCALE_SIZE = 6
_DISTANCE_QUANTILE = 0.95
_MIN_RELATIVE_DEVIATION = 0.5  # of the median feature's, for nearly constant features
_MAX_ROBUST_Z = 20
_MAX_GROUP_ODDS = 9  # admits a group of 10% of the training samples, however well it separates
# A shifted batch passes if the shift is moderate, and too small to change most of its labels.
_MAX_TOLERATED_SHIFT = 1.0  # in training standard deviations
_MARGIN_FACTOR = 2.0  # standard deviations of the change in score that the shift implies
_MIN_ROBUST_FRACTION = 0.9
_NOISY_RATIO = 2.0  # replaces `plausible_ratio`
_POOLED_TOLERANCE, _PROFILE_TOLERANCE = 1.0, 0.25  # in training standard deviations
_POOLED_Z = 2  # standard errors of a batch mean


@dataclass(frozen=True)
class DriftThresholds:
    """The defaults were chosen on half of the cohorts by ``python -m experiments.drift``."""

    sample_factor: float = 1.5  # times the held-out distance quantile
    min_sample_limit: float = 0.25  # in training standard deviations
    batch_tolerance: float = 0.25  # in training standard deviations
    # Log likelihood ratios of a transform, such as another log base, against none.
    sample_ratio: float = 3.0
    batch_ratio: float = 5.0
    plausible_ratio: float = 0.5  # above it, a label must hold with and without the transform
    plausible_offset: float = 0.75  # likewise for a sample's offset, in standard deviations


DEFAULT_THRESHOLDS = DriftThresholds()
# Rescaling does not restore the spread within groups, so only gross outliers are flagged after it.
RESCALED_THRESHOLDS = DriftThresholds(min_sample_limit=2.5, sample_ratio=np.inf, batch_ratio=np.inf)


@dataclass(frozen=True)
class DriftResult:
    statuses: NDArray[np.object_]  # of each sample
    is_batch_outside: bool


@dataclass(frozen=True)
class DriftReference:
    """Summary statistics of the training data."""

    centroids: Floats  # [groups, features]
    deviations: Floats  # [features], over all groups
    group_sizes: Floats  # [groups]
    block_sizes: NDArray[np.int64]  # the counts of signature and background features
    distance_quantiles: Floats  # of held-out samples in each block
    ignores_level: bool = False

    @cached_property
    def scales(self) -> Floats:
        return np.concatenate([_floor_deviations(self.deviations[block]) for block in self._blocks])

    @property
    def _blocks(self) -> list[slice]:
        ends = self.block_sizes.cumsum().tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def _remove_levels(self, values: Floats) -> Floats:
        if not self.ignores_level:
            return values
        means = self.compute_moments()[0]
        return np.hstack([subtract_levels(values[:, part], means[part]) for part in self._blocks])

    def check_samples(
        self,
        values: Floats,
        thresholds: DriftThresholds = DEFAULT_THRESHOLDS,
        margins: Floats | None = None,
        predict_labels: Callable[[Floats], NDArray[np.intp]] | None = None,
    ) -> DriftResult:
        """Test the distances from the centroids, and the likelihood of each known transform.

        ``margins`` are the samples' distances from a linear decision boundary, in units of
        `scales`. Independent offsets of each feature with deviation d move it with deviation d.
        With ``predict_labels``, a sample fails if undoing a plausible transform changes its label.
        """
        result = self._check_distances(values, thresholds, margins)
        # Without group means, a group could have any slope against the overall mean.
        if len(self.centroids) == 1 or not len(values):
            return result
        # The background has more features than the signature, and none that were selected.
        has_background, is_batch = self.block_sizes[1] > 0, len(values) >= MIN_BATCH_SIZE
        index = int(has_background and not _is_mostly_missing(values[:, self._blocks[1]]).all())
        parts = self._select_block(values, self._blocks[index])
        sample_ratios, batch_ratios = compute_log_likelihood_ratios(
            *parts, self.group_sizes, self.distance_quantiles[index]
        )
        is_transformed = sample_ratios.max(0) > thresholds.sample_ratio
        if predict_labels:
            # A single sample's ratio is noisy, as is that of a model without a background.
            min_ratio = thresholds.plausible_ratio if is_batch and has_background else _NOISY_RATIO
            originals = invert_transforms(values, *self.compute_moments())[batch_ratios > min_ratio]
            offsets = estimate_offsets(*parts, thresholds.plausible_offset)
            labels = predict_labels(values)
            for original in (*originals, values - offsets[:, None]):
                is_transformed |= predict_labels(original) != labels
        is_transformed &= result.statuses == OK
        statuses = np.where(is_transformed, OUT_OF_DISTRIBUTION, result.statuses)
        is_batch_transformed = is_batch and bool(batch_ratios.max() > thresholds.batch_ratio)
        return DriftResult(statuses, result.is_batch_outside or is_batch_transformed)

    def _check_distances(
        self, values: Floats, thresholds: DriftThresholds, margins: Floats | None
    ) -> DriftResult:
        """Test each sample's distance, then the mean residual of the samples that pass."""
        values, is_outside = self._remove_levels(values), np.zeros(len(values), dtype=bool)
        blocks = []
        for block, quantile in zip(self._blocks, self.distance_quantiles, strict=True):
            residuals, groups = _compute_residuals(*self._select_block(values, block))
            if block.start:  # A few background values are too noisy to test.
                residuals[_is_mostly_missing(residuals)] = np.nan
            limit = max(thresholds.sample_factor * quantile, thresholds.min_sample_limit)
            is_outside |= _compute_rms(residuals) > limit
            blocks.append((residuals, groups, quantile))
        statuses = np.where(is_outside, OUT_OF_DISTRIBUTION, OK).astype(object)
        statuses[_is_mostly_missing(values[:, self._blocks[0]]) & ~is_outside] = MISSING_VALUES
        if len(values) < MIN_BATCH_SIZE or is_outside.mean() > 0.5:
            return DriftResult(statuses, len(values) >= MIN_BATCH_SIZE)
        blocks = [
            (residuals[~is_outside], groups[~is_outside], q) for residuals, groups, q in blocks
        ]
        is_shifted = any(
            self._is_mean_shifted(*block, thresholds.batch_tolerance) for block in blocks
        )
        if is_shifted and margins is not None:
            shifts = [_compute_rms(compute_row_means(residuals.T)) for residuals, _, _ in blocks]
            is_robust = (margins > _MARGIN_FACTOR * shifts[0]) & ~is_outside
            if (
                np.nanmax(shifts) < _MAX_TOLERATED_SHIFT
                and is_robust.mean() >= _MIN_ROBUST_FRACTION
            ):
                statuses[~is_robust & (statuses == OK)] = OUT_OF_DISTRIBUTION
                return DriftResult(statuses, False)
        return DriftResult(statuses, is_shifted)

    def _select_block(self, values: Floats, block: slice) -> tuple[Floats, Floats, Floats]:
        return values[:, block], self.centroids[:, block], self.scales[block]

    def _is_mean_shifted(
        self, residuals: Floats, groups: NDArray[np.intp], quantile: float, tolerance: float
    ) -> bool:
        counts = np.isfinite(residuals).sum(0)
        is_tested = counts >= MIN_BATCH_SIZE
        if not is_tested.any():
            return False
        if len(self.centroids) == 1:
            return _exceeds_group_shift(residuals[:, is_tested])
        groups = groups[np.isfinite(residuals).any(1)]
        fractions = np.bincount(groups, minlength=len(self.group_sizes)) / len(groups)
        # Both the batch mean and the centroids have sampling error.
        variance = (1 / counts[is_tested]).mean() + (fractions**2 / self.group_sizes).sum()
        distance = _compute_rms(np.nanmean(residuals[:, is_tested], axis=0))
        return bool(distance > np.hypot(tolerance, quantile * np.sqrt(variance)))

    def compute_moments(self, group_fractions: Floats | None = None) -> tuple[Floats, Floats]:
        """Return each feature's mean and deviation at ``group_fractions`` (default: training's)."""
        training_fractions = self.group_sizes / self.group_sizes.sum()
        fractions = training_fractions if group_fractions is None else group_fractions
        between, training_between = (
            weights @ (self.centroids - weights @ self.centroids) ** 2
            for weights in (fractions, training_fractions)
        )
        within = (self.deviations**2 - training_between).clip(min=0)
        return fractions @ self.centroids, np.sqrt(within + between)

    def rescale_values(self, values: Floats, group_fractions: Floats | None = None) -> Floats:
        """Give each feature its training moments. Constant features become missing."""
        if group_fractions is not None and len(self.centroids) != len(group_fractions):
            raise InputError(
                "Rescaling to known class frequencies needs the class means, which this model of "
                "format 1 lacks. Give its whole run directory (two classes), or train it again."
            )
        if len(values) < MIN_RESCALE_SIZE:
            raise InputError(
                f"Rescaling within the batch needs {MIN_RESCALE_SIZE} samples, not {len(values)}. "
                "Add samples, or set `rescale=false` if they were measured as in training."
            )
        table = pd.DataFrame(self._remove_levels(values))
        errors = (table - table.median()).abs()
        robust_z = (errors / errors.median().replace(0, np.nan)).median(axis=1)
        # One sample on another scale would otherwise determine every feature's moments.
        inliers = table[~(robust_z > _MAX_ROBUST_Z)]
        standardized = (table - inliers.mean()) / inliers.std().where(inliers.nunique() > 1)
        means, deviations = self.compute_moments(group_fractions)
        return (standardized * deviations + means).to_numpy()


def _exceeds_group_shift(residuals: Floats) -> bool:
    """Test whether the mean of standardised ``residuals`` is too large for any mix of groups.

    A group at odds of 1 to r that explains a fraction b of the unit variance has a squared mean of
    r * b. Its batches vary by only 1 - b across the direction of their mean, which estimates b.
    A technical offset moves the mean and leaves that variance at 1.
    """
    means, counts = np.nanmean(residuals, axis=0), np.isfinite(residuals).sum(0)
    centered = np.nan_to_num(residuals - means)
    variances = (centered**2).sum(0) / (counts - 1)
    direction = means / max(float(np.linalg.norm(means)), np.finfo(float).eps)
    parallel_variance = ((centered @ direction) ** 2).sum() / (counts.max() - 1)
    explained = max(1 - (variances.sum() - parallel_variance) / len(means), 0)
    margin = _MAX_GROUP_ODDS * explained + _POOLED_Z**2 * (variances / counts).mean()
    # Selected features separate the groups about equally well, and in either direction.
    profile_error = max(np.abs(means).var(), means.mean() ** 2)
    return bool(
        (means**2).mean() > _POOLED_TOLERANCE**2 + margin
        or profile_error > _PROFILE_TOLERANCE**2 + margin
    )


def fit_drift_reference(
    values: Floats,
    groups: NDArray[np.intp],
    signature_size: int,
    held_out_distances: Floats,
    ignores_level: bool = False,
) -> DriftReference:
    """``held_out_distances[samples, 2]`` come from `compute_held_out_distances`, for each block."""
    if ignores_level:
        blocks = np.hsplit(values, [signature_size])
        values = np.hstack([subtract_levels(part, compute_row_means(part.T)) for part in blocks])
    centroids, deviations = _compute_group_statistics(values, groups)
    return DriftReference(
        centroids,
        deviations,
        np.unique(groups, return_counts=True)[1].astype(float),
        np.array([signature_size, values.shape[1] - signature_size], dtype=np.int64),
        np.array([_compute_quantile(distances) for distances in held_out_distances.T]),
        ignores_level,
    )


def compute_held_out_distances(
    values: Floats,
    groups: NDArray[np.intp],
    train_mask: NDArray[np.bool_],
    rows: Iterable[int],
    ignores_level: bool = False,
) -> Floats:
    """Return the distance of ``rows`` from the centroids of the rows in ``train_mask``."""
    if ignores_level:
        values = subtract_levels(values, compute_row_means(values[train_mask].T))
    centroids, deviations = _compute_group_statistics(values[train_mask], groups[train_mask])
    scales = _floor_deviations(deviations)
    return _compute_rms(_compute_residuals(values[list(rows)], centroids, scales)[0])


def _compute_group_statistics(values: Floats, groups: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """A feature that is missing throughout a group takes its overall mean there."""
    means = np.nan_to_num(compute_row_means(values.T))
    centroids = np.stack(
        [compute_row_means(values[groups == group].T) for group in np.unique(groups)]
    )
    degrees_of_freedom = (np.isfinite(values).sum(0) - 1).clip(min=1)
    deviations = np.sqrt(np.nansum((values - means) ** 2, axis=0) / degrees_of_freedom)
    return np.where(np.isnan(centroids), means, centroids), deviations


def _compute_residuals(
    values: Floats, centroids: Floats, scales: Floats
) -> tuple[Floats, NDArray[np.intp]]:
    """Return the standardised differences from the nearest centroid, and its index."""
    distances = np.stack([_compute_rms((values - centroid) / scales) for centroid in centroids])
    groups = np.nan_to_num(distances).argmin(0)
    return (values - centroids[groups]) / scales, groups


def _floor_deviations(deviations: Floats) -> Floats:
    positive = deviations[deviations > 0]
    return deviations.clip(
        min=_MIN_RELATIVE_DEVIATION * np.median(positive) if positive.size else 1
    )


def _compute_rms(residuals: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return np.sqrt(compute_row_means(residuals**2))


def _compute_quantile(distances: Floats) -> float:
    finite = distances[np.isfinite(distances)]
    return float(np.quantile(finite, _DISTANCE_QUANTILE)) if finite.size else 0.0


def _is_mostly_missing(values: Floats) -> NDArray[np.bool_]:
    return np.asarray(2 * np.isnan(values).sum(1) > values.shape[1])
