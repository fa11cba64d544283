"""Leaks in a matrix: a feature that restates the outcome, or a duplicated sample."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from scipy.special import gammaln

from tbio.data.expression import Floats, find_detected
from tbio.data.names import mask_matching_names, require_name
from tbio.data.outcome import Outcome
from tbio.data.scale_inference import infer_scale
from tbio.errors import DataError, format_preview

_MAX_CODES = 20
_MAX_LISTED_FEATURES = 20
# With fewer distinct values than this, two samples could be equal by chance.
_MIN_DISTINCT_VALUES = 10
_FEATURES_COMPARED, _PROJECTION_COUNT = 500, 16
_MAX_COPIES = 20  # linked to each sample; further ones are linked through those
_MAX_CHANCE_MATCHES = 0.01
_PRESCREEN_SAMPLES, _SAMPLES_INSPECTED = 8, 200
# Rounding moves a duplicate by less than this fraction of the distance between similar samples.
_DUPLICATE_DISTANCE_RATIO = 0.05


def find_label_columns(values: Floats, labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Which features are the label in other codes, or a grade that the label was cut from.

    A gene counted in one class only is like a grade, so those are sought only where the other
    features are not whole numbers.
    """
    classes, names = pd.factorize(labels)
    is_constant, is_integer = np.ones((2, values.shape[1]), dtype=bool)
    # A few samples rule out most features, which spares a pass through the rest.
    for row_limit in (_PRESCREEN_SAMPLES, len(values)):
        for code in range(len(names)):
            block = values[np.ix_(np.flatnonzero(classes == code)[:row_limit], is_constant)]
            low, high = np.fmin.reduce(block), np.fmax.reduce(block)
            is_constant[is_constant] = low == high if row_limit == len(values) else ~(low < high)
    for row in values[:_SAMPLES_INSPECTED]:
        is_integer &= ~(row > np.floor(row))
    suspects = is_constant | (is_integer if is_integer.mean() <= 0.5 else False)
    block = values[:, suspects]
    suspects[suspects] = np.fmin.reduce(block) < np.fmax.reduce(block)
    for column in np.flatnonzero(suspects):
        is_observed = ~np.isnan(values[:, column])
        levels, codes = np.unique(values[is_observed, column], return_inverse=True)
        pair_count = len(np.unique(codes * len(names) + classes[is_observed]))
        max_levels = min(_MAX_CODES, is_observed.sum() / (2 if is_constant[column] else 4))
        determines_class = pair_count == len(levels) and len(np.unique(classes[is_observed])) > 1
        suspects[column] = len(levels) <= max_levels and (is_constant[column] or determines_class)
    return suspects


def select_excluded_features(
    values: Floats,
    labels: NDArray[Any],
    outcome: Outcome | None,
    features: pd.Index,
    outcome_names: Sequence[object],
    keep_features: Sequence[str],
    exclude_features: Sequence[str],
    scale: str,
) -> NDArray[np.bool_]:
    """Return a mask of ``exclude_features`` and of the outcome's own columns.

    Any other feature that determines the class or the event is either a copy of it or a perfect
    marker. The values cannot tell which, so it must be in ``keep_features`` or
    ``exclude_features``. ``outcome`` is None if ``labels`` are classes.
    """
    kept = _match_features(features, keep_features, "keep_features")
    excluded = _match_features(features, exclude_features, "exclude_features")
    if (kept & excluded).any():
        raise DataError(
            f"{format_preview(features[kept & excluded])} is in both `keep_features` and "
            "`exclude_features`. Remove it from one."
        )
    if outcome is not None:
        excluded |= (values == outcome.values.numpy()[:, None]).all(0) & ~kept
        if outcome.kind == "continuous":
            return excluded
        labels = outcome.strata
    suspects = find_label_columns(values, labels) & ~kept & ~excluded
    excluded[suspects] = mask_matching_names(features[suspects], filter(None, outcome_names))
    suspects &= ~excluded
    if suspects.any() and (infer_scale(values) if scale == "auto" else scale) == "counts":
        suspects &= ~_mask_chance_matches(values, labels)
    if len(ambiguous := features[suspects]):
        listed = ",".join(ambiguous[:_MAX_LISTED_FEATURES])
        raise DataError(
            f"The values of {format_preview(ambiguous, _MAX_LISTED_FEATURES)} determine the label "
            f"exactly. For a copy of the label, set `exclude_features=[{listed}]`. For a real "
            f"marker, set `keep_features=[{listed}]`."
        )
    return excluded


def _mask_chance_matches(counts: Floats, labels: NDArray[Any]) -> NDArray[np.bool_]:
    """Mark the undetected genes, if they are so many that one could match ``labels`` by chance.

    No fit uses an undetected gene, so a copy of the label among them does not leak.
    """
    is_undetected = ~find_detected(counts).any(0)
    class_sizes = np.unique(labels, return_counts=True)[1]
    match_probability = np.exp(gammaln(class_sizes + 1).sum() - gammaln(len(labels) + 1))
    return np.asarray(
        is_undetected & (is_undetected.sum() * match_probability > _MAX_CHANCE_MATCHES)
    )


def _match_features(features: pd.Index, names: Sequence[str], parameter: str) -> NDArray[np.bool_]:
    matches = [
        require_name(name, features, f"The matrix has no feature '{name}' for `{parameter}`.")
        for name in ([names] if isinstance(names, str) else names)
    ]
    return features.isin(matches)


def find_original_samples(values: Floats) -> NDArray[np.intp]:
    """Return for each sample the index of the first with the same values, up to rounding.

    Random projections preserve the distances well enough, and let a k-d tree skip most pairs.
    """
    (varying,) = np.nonzero(np.fmin.reduce(values) < np.fmax.reduce(values))
    subset = values.take(varying[:: len(varying) // _FEATURES_COMPARED + 1], axis=1)
    originals = np.arange(len(values))
    (comparable,) = np.nonzero((np.diff(np.sort(subset)) > 0).sum(1) + 1 >= _MIN_DISTINCT_VALUES)
    if len(comparable) < 2:
        return originals
    subset = np.nan_to_num((subset - np.nanmean(subset, 0)) / np.nanstd(subset, 0), copy=False)
    projections = np.random.default_rng(0).normal(size=(subset.shape[1], _PROJECTION_COUNT))
    scores = (subset @ projections)[comparable]
    low_distance = np.quantile(pdist(scores[:: len(scores) // _SAMPLES_INSPECTED + 1]), 0.1)
    # The floor is for the error in computing a distance of zero.
    radius = max(_DUPLICATE_DISTANCE_RATIO * low_distance, 1e-4)
    distances, neighbors = KDTree(scores).query(scores, _MAX_COPIES, distance_upper_bound=radius)
    is_copy = np.isfinite(distances)
    components = _find_components(is_copy.nonzero()[0], neighbors[is_copy], len(scores))
    _, first, group = np.unique(components, return_index=True, return_inverse=True)
    originals[comparable] = comparable[first[group]]
    return originals


def link_duplicate_samples(
    rows: NDArray[np.intp], rows_of_originals: NDArray[np.intp], patients: NDArray[Any] | None
) -> NDArray[np.intp]:
    """Number each row's patient, joining any who share a sample, which would predict itself."""
    numbers = np.arange(rows.max() + 1)
    if patients is not None:
        # As text, so that numeric ids sort as they do when read from a file.
        numbers = pd.factorize(patients.astype(str), sort=True)[0]
    patient_count = int(numbers.max()) + 1
    return _find_components(numbers[rows], numbers[rows_of_originals], patient_count)[numbers]


def _find_components(
    sources: NDArray[np.intp], targets: NDArray[np.intp], node_count: int
) -> NDArray[np.intp]:
    graph = sparse.csr_array((np.ones(len(sources)), (sources, targets)), shape=(node_count,) * 2)
    return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)
