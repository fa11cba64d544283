"""The kernels of the comparison study."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import tbio
from experiments.cases.signature import simulate_matrix
from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.intersection import compute_intersection_score
from tbio.models.base import FoldBatch


def run_ranker(method: str, classes: int, device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((50, 50_984) if full else (30, 40)), classes)
    return tbio.Filter(method, device=device).fit(x, y).scores_


def score_prefixes(model: Callable, device: str, full: bool) -> np.ndarray:
    """Leave-one-out scores of every prefix, then those of a plain fit."""
    x, y = simulate_matrix(*((200, 500) if full else (45, 7)), 3)
    runtime = Runtime.create(device)
    data = Dataset(as_tensor(x, runtime.device), ClassOutcome(as_tensor(y, runtime.device), 3))
    test = torch.eye(len(y), dtype=torch.bool, device="cpu")
    columns = torch.arange(x.shape[1], device="cpu").expand(len(y), -1)
    batch = FoldBatch(~test, test, columns, tuple(range(1, x.shape[1] + 1)))
    scores = torch.stack(model().score_batch(data, batch, runtime)).numpy()
    return np.r_[scores.ravel(), model(device=device).fit(x, y).decision_function(x).ravel()]


def compute_overlap(device: str, full: bool) -> np.ndarray:
    sizes = [2000] * 8 if full else [20, 30, 40]
    return np.array([compute_intersection_score(5, sizes, 50_984, torch.device(device))])


def run_study(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((50, 50_984) if full else (20, 12)))
    rankers = None if full else [tbio.Filter(), tbio.Filter("chi2"), tbio.RankAggregate()]
    models = None if full else [tbio.KNN()]
    result = tbio.compare_methods(x, y, rankers, models, random_draws=3, device=device)
    return result.league.sort_values(["ranker", "model"])["auroc"].to_numpy()


CASES = {
    "MDL, two classes": (partial(run_ranker, "chi2", 2), 1e-8, 50_984),
    "MDL, three classes": (partial(run_ranker, "gain_ratio", 3), 1e-8),
    "OneR": (partial(run_ranker, "one_r", 3), 1e-9, 50_984),
    "ReliefF": (partial(run_ranker, "relieff", 2), 1e-5, 50_984),
    "tree prefixes": (
        partial(score_prefixes, partial(tbio.DecisionTree, class_weight="balanced")),
        1e-8,
        100_000,
    ),
    "neighbour prefixes": (partial(score_prefixes, partial(tbio.KNN, 3)), 1e-8, 100_000),
    "naive Bayes prefixes": (partial(score_prefixes, tbio.NaiveBayes), 1e-8, 100_000),
    "multi-set overlap": (compute_overlap, 1e-6),
    "comparison study": (run_study, 5e-2),
}
