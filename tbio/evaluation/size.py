"""Choosing how many features to keep, from cross-validated scores."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from tbio.data.outcome import Outcome
from tbio.evaluation.metric_names import METRIC_LABELS
from tbio.evaluation.predictions import FoldPredictions
from tbio.settings.signature import SizeRule

_MAX_ROWS_FOR_ALL_SIZES = 300
_DENSE_SIZES = 50
_SPARSE_GROWTH = 1.05
_ROUND_SIZES = (
    *(1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 25, 30, 40, 50, 75, 100, 150),
    *(lead * 10**power for power in range(2, 6) for lead in (2, 3, 5, 10)),
)
_TOLERANCE, _TARGET = 0.02, 40
_FORMULA_TARGET, _SURVIVAL_FORMULA_TARGET = 10, 15
# Each class adds the larger number of features until the target reaches the limit.
_FEATURES_PER_CLASS, _MIN_FEATURES_PER_CLASS, _CLASS_TARGET_LIMIT = 5, 2, 30
_MAX_SIZE_PER_TARGET = 3
# The noise in a difference between two sizes, times the root of the effective sample size.
_METRIC_NOISE = 0.8
_ROUNDING = 1e-9


def adapt_rule_to_formula(rule: SizeRule, outcome: Outcome, patients: NDArray[np.intp]) -> SizeRule:
    """Give ``size="auto"`` the firm preference for a small size that suits a linear model.

    The inner curve of such a model is nearly flat. With a fixed tolerance, its noise would select
    the size in small cohorts, and the size would change with the seed.
    """
    if rule.size in ("best", "near_best"):
        return rule
    target, tolerance = rule.fixed_size or rule.target, rule.tolerance
    if target == "auto":
        target = _SURVIVAL_FORMULA_TARGET if outcome.kind == "survival" else _FORMULA_TARGET
        for_classes = min(_FEATURES_PER_CLASS * outcome.output_count, _CLASS_TARGET_LIMIT)
        target = max(target, for_classes, _MIN_FEATURES_PER_CLASS * outcome.output_count)
    if tolerance == "auto":
        counts = outcome.count_effective_patients(torch.from_numpy(patients))
        noise = _METRIC_NOISE / counts[outcome.resolve_metric(rule.metric)] ** 0.5
        tolerance = max(_TOLERANCE, round(noise, 2))
    max_features = min(rule.max_features, _MAX_SIZE_PER_TARGET * target)
    return replace(rule, target=target, tolerance=tolerance, max_features=max_features)


def _get_target_and_tolerance(rule: SizeRule) -> tuple[int, float]:
    return (
        _TARGET if rule.target == "auto" else rule.target,
        _TOLERANCE if rule.tolerance == "auto" else rule.tolerance,
    )


def list_candidate_sizes(
    max_size: int, grid: str, row_count: int, fixed_size: int | None
) -> tuple[int, ...]:
    """Return every size; if ``sparse``, every size to 50, then steps of 5%; or ``round`` ones."""
    if grid == "all" or (grid == "auto" and row_count <= _MAX_ROWS_FOR_ALL_SIZES):
        return tuple(range(1, max_size + 1))
    sizes = list(_ROUND_SIZES if grid == "round" else range(1, _DENSE_SIZES + 1))
    while sizes[-1] < max_size:
        sizes.append(round(sizes[-1] * _SPARSE_GROWTH))
    return tuple(sorted({min(size, max_size) for size in (*sizes, fixed_size or 1)}))


def select_size(
    rule: SizeRule, predictions: FoldPredictions, sizes: Sequence[int], balance_classes: bool
) -> int:
    """Return the index of the size that ``rule`` selects among those that ``predictions`` covers.

    ``best`` takes the best metric, and on ties the least loss. ``near_best`` takes the smallest
    size within the tolerance of the best. ``auto`` takes, of those, the size nearest to the target:
    inner folds are too small to show that a handful of genes generalises less well.
    """
    available = np.array(sizes[: len(predictions.scores)])
    if rule.fixed_size:
        return int(np.abs(available - rule.fixed_size).argmin())
    metric = predictions.outcome.resolve_metric(rule.metric)
    quality = np.nan_to_num(predictions.compute_metrics()[metric].numpy())
    if rule.size == "best":
        tolerance, preference = (
            0.0,
            predictions.outcome.compute_mean_loss(predictions.scores, balance_classes).numpy(),
        )
    else:
        target, tolerance = _get_target_and_tolerance(rule)
        preference = np.abs(np.log(available / (target if rule.size == "auto" else 1)))
    is_near_best = quality >= quality.max() - tolerance - _ROUNDING
    return int(np.where(is_near_best, preference, np.inf).argmin())


def describe_size_rule(rule: SizeRule) -> str:
    """Return the size that ``rule`` selects, as a phrase for a report."""
    metric = METRIC_LABELS.get(rule.metric, "headline metric")
    target, tolerance = _get_target_and_tolerance(rule)
    near = f"whose {metric} is within {tolerance:g} of the best"
    return {
        "best": f"the one with the best {metric}",
        "near_best": f"the smallest {near}",
        "auto": f"the nearest to {target} {near}",
    }.get(str(rule.size), f"fixed at {rule.size}")
