"""Infer the scale of a training matrix from its values; docs/scales.md states the rules."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import linregress

from tbio.data.expression import (
    MAX_LOG_VALUE,
    Floats,
    compute_integer_fraction,
    compute_sorted_quantiles,
    detect_scale,
    select_inspected_columns,
)
from tbio.errors import DataError

_MIN_LIBRARY_FEATURES = 20
_MIN_VARIANCE_SAMPLES = 4
# Values that are rounded to one decimal are integers in 10% of the cases.
_MIN_INTEGER_FRACTION = 0.2
_MAX_LOWEST_COUNT = 1000
_MAX_ZEROS_PER_ONE = 100
_MIN_LOG2_DEPTH_DEVIATION = 0.2
_MIN_POISSON_DISPERSION, _MAX_POISSON_DISPERSION = 0.6, 2.5
_MAX_OVERDISPERSION = 10  # of a negative binomial; human tissues have about 0.1 to 1
_MAX_LOW_COUNT_MEAN = 10
_MAX_POISSON_TERM_MEAN = 30  # above it, overdispersion masks the Poisson term
_MIN_READS_FOR_DISPERSION = 10
_MAX_FRACTION_AT_MAXIMUM = 0.01
_MIN_MIXED_FEATURES = 40
_MIN_BLOCK_FEATURES = 5
_MAX_LOG_LEVEL = 20
_MAX_LOG_DEVIATION = 3
_MAX_LOG_SLOPE = 0.45


def infer_scale(values: Floats) -> str:
    """Return ``log``, ``linear`` or ``counts`` for ``values[samples, features]``, finite or NaN.

    Raises `DataError` if some features or samples are on a log scale and others are not.
    """
    inspected = np.ascontiguousarray(values[:, select_inspected_columns(*values.shape)])
    has_log_range, is_informative = detect_scale(inspected) == "log", np.abs(inspected) > 0
    informative_rows, informative_columns = is_informative.any(1), is_informative.any(0)
    if not (informative_rows.all() and informative_columns.all()):
        inspected = inspected[informative_rows][:, informative_columns]
    is_counts = (
        inspected.shape[1] >= _MIN_LIBRARY_FEATURES
        and not (values < 0).any()
        and (_is_shallow_counts if has_log_range else _is_deep_counts)(inspected)
    )
    if inspected.shape[1] >= _MIN_MIXED_FEATURES and (np.abs(inspected) > MAX_LOG_VALUE).any():
        conflict = _describe_mixed_samples(inspected) or _describe_mixed_features(
            inspected, has_log_range, is_counts
        )
        if conflict:
            raise DataError(
                f"The matrix mixes scales: {conflict}. Put all values on one scale, or use "
                "`scale=log` to keep them as they are, or `scale=linear` to take the logarithm "
                "of all."
            )
    return "counts" if is_counts else "log" if has_log_range else "linear"


def _compute_dispersions(values: Floats) -> tuple[Floats, Floats, float]:
    """Return the features' means in ascending order, their dispersions, and the depth deviation.

    A dispersion is the variance over the mean at equal depth, which is 1 for Poisson counts. The
    last is the standard deviation of the samples' log2 depths.
    """
    means = np.nanmean(values, 0)
    # These weights keep a few abundant features from determining a sample's depth.
    weights = 1 / means.clip(min=np.median(means))
    depths = np.nansum(values * weights, 1) / (~np.isnan(values) @ (means * weights))
    expected = depths[:, None] * means
    degrees_of_freedom = ((~np.isnan(values)).sum(0) - 1).clip(min=1)
    dispersions = np.nansum((values - expected) ** 2 / expected, 0) / degrees_of_freedom
    order = np.argsort(means, kind="stable")
    # The median ratio ignores differential expression, but needs features that are rarely zero.
    abundant = order[len(order) // 2 :]
    log_values = np.log2(values[:, abundant] + 1)
    log_ratios = compute_sorted_quantiles(np.sort(log_values - np.nanmean(log_values, 0)), [0.5])
    depth_deviation = np.nanstd(log_ratios) if means[abundant[0]] > 5 else np.log2(depths).std()
    return means[order], dispersions[order], float(depth_deviation)


def _is_deep_counts(values: Floats) -> bool:
    """Test non-negative values that exceed the range of logarithms."""
    positive = values[values > 0]
    lowest = np.quantile(positive, 0.01)
    # Counts reach zero through 1, 2, 3; the zeros of intensities are undetected values.
    has_gap = (values == 0).mean() > 0.01 and (values == 0).sum() > _MAX_ZEROS_PER_ONE * (
        positive < 2
    ).sum()
    if lowest > _MAX_LOWEST_COUNT or has_gap:
        return False
    has_integers = compute_integer_fraction(positive) > _MIN_INTEGER_FRACTION
    if len(values) < _MIN_VARIANCE_SAMPLES:
        return has_integers
    means, dispersions, depth_deviation = _compute_dispersions(values)
    if has_integers:
        # The dispersion of a few reads is usually far below its expectation of 1.
        start = min(int((means * len(values) < _MIN_READS_FOR_DISPERSION).sum()), len(means) // 2)
        means, dispersions = means[start:], dispersions[start:]
    low = slice(max(len(means) // 10, 5))
    low_mean, low_dispersion = np.median(means[low]), np.median(dispersions[low])
    max_dispersion = _MAX_POISSON_DISPERSION + _MAX_OVERDISPERSION * low_mean
    if not _MIN_POISSON_DISPERSION <= low_dispersion <= max_dispersion:
        return False
    has_shot_noise = low_dispersion < _MAX_POISSON_DISPERSION and (
        low_mean < _MAX_LOW_COUNT_MEAN or np.median(dispersions) < _MAX_POISSON_DISPERSION
    )
    depth_varies = depth_deviation > _MIN_LOG2_DEPTH_DEVIATION
    if has_integers:
        return bool(has_shot_noise or depth_varies)
    return bool(depth_varies and (has_shot_noise or _has_poisson_term(values, means, dispersions)))


def _has_poisson_term(values: Floats, means: Floats, dispersions: Floats) -> bool:
    """Test for unnormalised totals and ``variance = a * mean + b * mean**2`` with ``a`` near 1.

    ``a`` is 0 for multiplicative noise. It is estimated in the lowest tenth of the ascending
    ``means``, and bounded in the next two, with ``b`` from the upper half.
    """
    totals_vary = np.log2(np.nanmean(values, 1)).std() > _MIN_LOG2_DEPTH_DEVIATION
    if not totals_vary or np.quantile(means, 0.05) > _MAX_POISSON_TERM_MEAN:
        return False
    overdispersion = np.median(((dispersions - 1) / means)[len(means) // 2 :])
    terms = [np.median(part) for part in np.array_split(dispersions - overdispersion * means, 10)]
    return bool(terms[0] > _MIN_POISSON_DISPERSION and max(terms[:3]) < _MAX_POISSON_DISPERSION)


def _is_shallow_counts(values: Floats) -> bool:
    """Test non-negative values that lie within the range of logarithms."""
    integer_fraction = compute_integer_fraction(values)
    if integer_fraction <= _MIN_INTEGER_FRACTION:
        return False
    positive = values[values > 0]
    # Mutation calls, genotypes and grades are bounded, so their maximum is a frequent value.
    maximum = positive.max()
    if maximum < 3 or (positive == maximum).sum() > max(
        _MAX_FRACTION_AT_MAXIMUM * positive.size, 1
    ):
        return False
    # log2(count + 1) is an integer for the counts 1, 3 and 7.
    fractional = positive[(positive != positive.round()) & (positive < 4)]
    if fractional.size and np.mean(np.abs(2**fractional - np.round(2**fractional)) < 0.05) > 0.9:
        return False
    if len(values) < _MIN_VARIANCE_SAMPLES:
        return integer_fraction == 1
    dispersions = _compute_dispersions(values)[1]
    return bool(np.median(dispersions[-max(len(dispersions) // 10, 5) :]) > _MIN_POISSON_DISPERSION)


def _describe_mixed_samples(values: Floats) -> str | None:
    ordered = np.sort(np.where(values == 0, np.nan, np.abs(values)))
    upper_values = compute_sorted_quantiles(ordered, [0.95])[0]
    is_log, is_linear = upper_values <= _MAX_LOG_LEVEL, upper_values > 2 * MAX_LOG_VALUE
    # Libraries and intensities of very different depth fill the range between the two.
    if not (is_log.any() and is_linear.any()) or (is_log | is_linear).mean() < 0.9:
        return None
    if compute_integer_fraction(values[is_log]) > _MIN_INTEGER_FRACTION:
        return None
    return (
        f"{is_log.sum():,} samples have log-scale values and {is_linear.sum():,} have linear values"
    )


def _describe_mixed_features(values: Floats, has_log_range: bool, is_counts: bool) -> str | None:
    levels = compute_sorted_quantiles(np.sort(np.abs(values.T, order="C")), [0.5])[0]
    linear_count = int((levels > MAX_LOG_VALUE).sum())
    if linear_count < (_MIN_BLOCK_FEATURES if has_log_range else 1):
        return None
    is_low = (levels > 0) & (levels <= _MAX_LOG_LEVEL)
    if is_low.sum() < max(_MIN_LIBRARY_FEATURES, len(levels) / 10):
        return None
    if is_counts and compute_integer_fraction(values[:, is_low]) > _MIN_INTEGER_FRACTION:
        return None
    if not _has_log_variances(values[:, is_low]) and not _has_level_gap(levels):
        return None
    return (
        f"{is_low.mean():.0%} of the features have log-scale values and "
        f"{linear_count / len(levels):.1%} have a median above {MAX_LOG_VALUE}"
    )


def _has_log_variances(values: Floats) -> bool:
    """Test for small standard deviations that, unlike linear values', do not grow with the mean."""
    means, deviations = np.nanmean(values, 0), np.nanstd(values, 0)
    if (
        len(values) < _MIN_VARIANCE_SAMPLES
        or compute_integer_fraction(values) > _MIN_INTEGER_FRACTION
        or np.median(deviations) > _MAX_LOG_DEVIATION
    ):
        return False
    if (values < 0).mean() > 0.1:
        return True
    is_usable: NDArray[np.bool_] = (means > 1) & (deviations > 0)
    if is_usable.sum() < _MIN_LIBRARY_FEATURES or not np.ptp(means[is_usable]):
        return False
    fit = linregress(np.log(means[is_usable]), np.log(deviations[is_usable]))
    return bool(fit.slope + 2 * fit.stderr < _MAX_LOG_SLOPE)


def _has_level_gap(levels: Floats) -> bool:
    """Test whether the features' levels end where logarithms do, and resume above."""
    below, within, above = np.histogram(levels, [4, _MAX_LOG_LEVEL, MAX_LOG_VALUE, np.inf])[0]
    return bool(below > 5 * (within + 2) and above > within / 2)
