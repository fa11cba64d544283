"""Likelihood ratios for transforms that an input may have undergone, such as another log base.

The distance from a centroid has little power against these, above all if it ignores a sample's
level. But each changes three statistics together: the sample's level, its slope against the
centroid, and its spread around that line.
"""

import numpy as np

from tbio.data.expression import Floats, compute_row_means

_LOG_FACTORS = {
    "natural logarithms instead of log2": np.log(2),
    "base-10 logarithms instead of log2": np.log10(2),
    "log2 values, but the model was trained on natural logarithms": 1 / np.log(2),
}
TRANSFORM_NAMES = [*_LOG_FACTORS, "z-scores"]
_FACTORS = np.array([1, *_LOG_FACTORS.values(), 0])[:, None]  # the first is for no transform
# Standard deviations between samples, which remain however many features are measured.
_LEVEL_ERROR, _SLOPE_ERROR, _LOG_SPREAD_ERROR = 0.5, 0.06, 0.2
_DEGREES_OF_FREEDOM = 4  # heavy tails keep one statistic from overruling the others
_BATCH_CORRELATION = 0.2  # between the slopes, or spreads, of samples processed together
_MAX_LEVEL_RATIO = 2.5  # any level could be an offset, so it is never sufficient evidence
_MIN_LEVEL_RATIO = 0.5
_MIN_RELATIVE_SPREAD = 0.1
_MIN_FEATURES = 5
_MIN_OFFSET_FEATURES = 20  # fewer cannot tell an offset from a group's effect
_MAX_STANDARD_MEAN, _MAX_STANDARD_SCALE_ERROR = 0.5, 0.25
_Z_95 = 1.645


def invert_transforms(values: Floats, means: Floats, deviations: Floats) -> Floats:
    """Return the original values ``[transforms, samples, features]`` under each transform."""
    rescaled = [values / factor for factor in _LOG_FACTORS.values()]
    return np.stack([*rescaled, means + values * deviations])


def estimate_offsets(
    values: Floats, centroids: Floats, scales: Floats, min_offset: float
) -> Floats:
    """Return each sample's offset from the most similar centroid; 0 below ``min_offset`` scales."""
    residuals = (values - centroids[:, None]) / scales
    offsets = compute_row_means(residuals / scales) / np.mean(scales**-2)
    errors = compute_row_means(np.abs(residuals - offsets[..., None] / scales))
    offsets = offsets[np.nan_to_num(errors).argmin(0), np.arange(len(values))]
    is_large = np.abs(offsets) > min_offset * np.median(scales)
    return np.where(is_large & (len(scales) >= _MIN_OFFSET_FEATURES), offsets, 0)


def compute_log_likelihood_ratios(
    values: Floats, centroids: Floats, scales: Floats, group_sizes: Floats, distance_quantile: float
) -> tuple[Floats, Floats]:
    """Compare each transform with none, for the samples ``[transforms, samples]`` and the batch.

    ``distance_quantile`` is the 95th percentile of held-out distances, in units of ``scales``.
    """
    groups = zip(centroids, group_sizes, strict=True)
    with np.errstate(all="ignore"):
        losses = np.array(
            [_compute_losses(values, *group, scales, distance_quantile) for group in groups]
        )
    losses[~np.isfinite(losses) | (np.isfinite(values).sum(1) < _MIN_FEATURES)] = 0
    if _is_standardized(np.average(centroids, 0, group_sizes), scales):
        losses[:, :, -1] = losses[:, :, 0]  # z-scores are then the training scale
    nearest = losses.sum(1, keepdims=True).argmin(0, keepdims=True)
    losses = np.take_along_axis(losses, nearest, axis=0)[0]
    levels, shapes = losses[:, :1] - losses[:, 1:]
    levels = levels.clip(max=_MAX_LEVEL_RATIO)
    # A level that the batch shares counts once.
    shared_levels = np.median(levels, axis=1)
    effective_count = len(values) / (1 + (len(values) - 1) * _BATCH_CORRELATION)
    batch_ratios = shared_levels + effective_count * shapes.mean(1)
    # In an untransformed batch, only a level of its own can single out a sample.
    own_levels = levels - shared_levels.clip(min=0)[:, None]
    exceptions = np.where(own_levels > _MIN_LEVEL_RATIO, own_levels + shapes, 0)
    return np.where(batch_ratios[:, None] < 0, exceptions, levels + shapes), batch_ratios


def _is_standardized(means: Floats, scales: Floats) -> bool:
    return bool(
        np.median(np.abs(means)) < _MAX_STANDARD_MEAN
        and np.median(np.abs(scales - 1)) < _MAX_STANDARD_SCALE_ERROR
    )


def _compute_losses(
    values: Floats, centroid: Floats, group_size: float, scales: Floats, distance_quantile: float
) -> tuple[Floats, Floats]:
    """Return the negative log likelihoods ``[factors, samples]`` of the level and of the shape."""
    weights = np.isfinite(values) / scales**2
    values, totals, counts = np.nan_to_num(values), weights.sum(1), (weights > 0).sum(1)
    levels, centroid_levels = (weights * values).sum(1) / totals, weights @ centroid / totals
    x, y = centroid - centroid_levels[:, None], values - levels[:, None]
    sums_of_squares = (weights * x**2).sum(1)
    slopes = (weights * x * y).sum(1) / sums_of_squares
    spreads = np.sqrt((weights * (y - slopes[:, None] * x) ** 2).sum(1) / (counts - 2))

    spread_variances = _LOG_SPREAD_ERROR**2 + 0.5 / (counts - 2)
    median_distances = distance_quantile / np.exp(_Z_95 * np.sqrt(spread_variances))
    expected_spreads = _FACTORS * median_distances
    expected_spreads[-1] = np.sqrt(totals / counts) * median_distances.clip(max=1)
    # The centroid's sampling error attenuates the slope.
    noise = counts * median_distances.clip(max=1) ** 2 / group_size
    attenuations = (noise / sums_of_squares).clip(max=1)
    # If the samples are equally noisy, their median distance is near the quantile itself.
    expected_spreads[0] = spreads.clip(median_distances, distance_quantile)
    # A few features can fit the line closely by chance.
    variances = np.fmax(spreads, expected_spreads[1]) ** 2
    level_errors = np.sqrt(_LEVEL_ERROR**2 + variances / totals)
    slope_errors = np.sqrt(_SLOPE_ERROR**2 + attenuations**2 + variances / sums_of_squares)
    spread_errors = np.sqrt(spread_variances + 0.5 / group_size)
    # No transform explains a sample without noise, such as a class mean.
    has_noise = spreads > _MIN_RELATIVE_SPREAD * median_distances
    spread_scores = np.where(has_noise, np.log(spreads / expected_spreads) / spread_errors, 0)
    return (
        _compute_t_loss((levels - _FACTORS * centroid_levels) / level_errors),
        _compute_t_loss((slopes - _FACTORS * (1 - attenuations)) / slope_errors)
        + _compute_t_loss(spread_scores),
    )


def _compute_t_loss(z: Floats) -> Floats:
    return (_DEGREES_OF_FREEDOM + 1) / 2 * np.log1p(z**2 / _DEGREES_OF_FREEDOM)
