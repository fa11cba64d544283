"""How well genes are ranked once the attention that they have received is accounted for."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch

from tbio.evaluation.intervals import Bootstrap, Intervals
from tbio.evaluation.matched import assign_strata, compute_matched_auroc
from tbio.evaluation.predictions import FoldPredictions
from tbio.studies.prioritize.problem import PrioritizationProblem

MIN_CLASS_SIZE = 10


@dataclass(frozen=True)
class PoorlyStudiedGenes:
    """The third of the network's genes whose ``measure`` is at most ``maximum``.

    ``measure`` is ``annotations``, or ``degree`` without gene sets. The counts are of labelled
    genes. ``metrics`` and ``interval`` are empty if either is under `MIN_CLASS_SIZE`.
    """

    measure: str
    maximum: int
    known_count: int
    other_count: int
    metrics: dict[str, dict[str, float]]
    interval: Intervals


def select_ranking_metrics[Value](metrics: Mapping[str, Value]) -> dict[str, Value]:
    return {name: metrics[name] for name in ("auroc", "auprc")}


def compute_matched_aurocs(
    problem: PrioritizationProblem, predictions: Mapping[str, FoldPredictions]
) -> dict[str, float]:
    """Return each AUROC within strata of the labelled genes' degree and annotation count."""
    measures, is_labelled = problem.annotated_network.study_bias_measures, problem.y >= 0
    strata = np.zeros_like(problem.y)
    strata[is_labelled] = assign_strata([values[is_labelled] for values in measures.values()])
    return {name: compute_matched_auroc(item, strata) for name, item in predictions.items()}


def evaluate_poorly_studied(
    problem: PrioritizationProblem, predictions: Mapping[str, FoldPredictions], method: str
) -> PoorlyStudiedGenes:
    """Score ``predictions`` within the least studied third, with an interval for ``method``."""
    measure, values = problem.annotated_network.study_bias_measures.popitem()
    maximum = int(np.quantile(values, 1 / 3, method="lower"))
    known_count, other_count = (int((problem.y[values <= maximum] == y).sum()) for y in (1, 0))
    if min(known_count, other_count) < MIN_CLASS_SIZE:
        return PoorlyStudiedGenes(measure, maximum, known_count, other_count, {}, {})
    mask = torch.from_numpy(values <= maximum)[predictions[method].rows]
    subsets = {name: item.select_rows(mask) for name, item in predictions.items()}
    subsets["majority"] = subsets[method].predict_trivially()
    metrics = {name: select_ranking_metrics(p.summarize_metrics()) for name, p in subsets.items()}
    bootstrap = Bootstrap(subsets[method], problem.genes, problem.seed)
    interval = select_ranking_metrics(bootstrap.intervals)
    return PoorlyStudiedGenes(measure, maximum, known_count, other_count, metrics, interval)
