"""The phrases that several studies' verdicts and methods share."""

from collections.abc import Mapping
from math import isnan
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from tbio.data.splits import NestedSplits
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.intervals import Intervals
from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.studies.result import StudyResult

INTERNAL, EXTERNAL = "Internal cross-validation", "External validation"
LEAKY = "Leaky published protocol"
SIGNIFICANCE = 0.05


def join_sentences(*sentences: str) -> str:
    """Return a paragraph of those ``sentences`` that are not empty."""
    return " ".join(filter(None, sentences))


def format_interval(low: float, high: float, spec: str = ".2f") -> str:
    return "" if isnan(low) else f"{low:{spec}} to {high:{spec}}"


def format_estimate(value: float, low: float, high: float, spec: str = ".2f") -> str:
    return f"{value:{spec}}, 95% interval {low:{spec}} to {high:{spec}}"


def format_metric(metrics: Mapping[str, float], intervals: Intervals, metric: str = "auroc") -> str:
    """Return the name, the value and the interval of ``metric``."""
    return f"{METRIC_NAMES[metric]} {format_estimate(metrics[metric], *intervals[metric])}"


def format_difference(paired: PairedDifference, spec: str = "+.2f") -> str:
    return format_estimate(paired.difference, paired.low, paired.high, spec)


def format_class_sizes(labels: ArrayLike) -> str:
    counts = pd.Series(np.asarray(labels)).value_counts()
    return "Classes: " + ", ".join(f"{count} '{name}'" for name, count in counts.items()) + "."


def describe_contrast(classes: NDArray[Any]) -> str:
    names = [f"'{name}'" for name in classes]
    return f"{names[1]} from {names[0]}" if len(names) == 2 else f"the {len(names)} classes apart"


def describe_claim(claim: str, is_above_chance: bool) -> str:
    """Return the opening of a verdict on ``claim``, a clause that starts in lower case."""
    text = claim if is_above_chance else f"these data do not show that {claim}"
    return f"{text[0].upper()}{text[1:]} better than chance"


def describe_folds(fold_count: int, repeats: int, over: str = "") -> str:
    repeated = f", repeated {repeats} times" if repeats > 1 else ""
    return f"{fold_count}-fold cross-validation{over}{repeated}"


def describe_cross_validation(splits: NestedSplits) -> str:
    if splits.leaves_batches_out:
        return "leave-batch-out cross-validation"
    repeats = splits.outer[-1].repeat + 1
    return describe_folds(len(splits.outer) // repeats, repeats)


def describe_comparison(paired: PairedDifference) -> str:
    """Return the verb phrase that compares a method with a baseline."""
    if paired.beats_baseline:
        return "beats"
    return "does not clearly beat" if paired.difference > 1e-9 else "does not beat"


def describe_majority_difference(metric_name: str, paired: PairedDifference) -> str:
    return (
        f"Its {metric_name}, {paired.value:.0%}, {describe_comparison(paired)} always guessing the "
        f"largest class ({paired.baseline_value:.0%}; difference "
        f"{format_difference(paired, '+.0%')})."
    )


def is_published_optimistic(result: StudyResult, *metrics: str) -> bool:
    """Whether the published protocol is higher in those of ``metrics`` that both protocols have.

    Values are compared at the two decimals that are shown.
    """
    published, held_out = result.published_protocol, result.held_out
    keys = published.keys() & held_out.keys() & set(metrics)
    return bool(keys) and all(round(published[key], 2) > round(held_out[key], 2) for key in keys)


def describe_optimism(is_optimistic: bool) -> str:
    if is_optimistic:
        return "That figure is optimistic: quote the held-out one."
    return "Quote the held-out figure all the same."


def mark_optimistic(label: str, result: StudyResult, *metrics: str) -> str:
    return f"{label} (optimistic)" if is_published_optimistic(result, *metrics) else label
