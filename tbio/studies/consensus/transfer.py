"""How well given signatures predict in one cohort, through a principal component.

``x[signatures, rows, genes]`` is padded with constant genes. All arguments are on the host.
Performance runs from 0.5 by chance to 1: see `Outcome.compute_concordance`.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import t as student
from torch import Tensor

from tbio.data.outcome import Outcome
from tbio.data.splits import Indices
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.pca import compute_principal_components

_BYTES_PER_VALUE = 48
# An association that is 0 but for rounding must not give a component a sign.
_DECIMALS = 12


def compute_held_out_performance(
    x: Tensor, outcome: Outcome, tests: Tensor, components: int, runtime: Runtime
) -> Tensor:
    """Return each signature's mean over the splits ``tests[splits, rows]``.

    The PCA, the component and its sign come from the training rows.
    """
    train, device_outcome, selected = ~tests.to(runtime.device), outcome.to(runtime.device), []
    for batch in x.split(runtime.chunk_bytes // (_BYTES_PER_VALUE * len(tests) * x[0].numel()) + 1):
        scores = compute_principal_components(batch.to(train.device).double(), train, components)
        # An association omits the rows that a column lacks, so one call serves all splits.
        by_row = scores.where(train[:, None, :, None], torch.nan).movedim(2, 0)
        r = device_outcome.compute_associations(by_row.flatten(1)).view(by_row.shape[1:])
        best = r.round_(decimals=_DECIMALS).abs().argmax(2, keepdim=True)
        component = scores.take_along_dim(best[..., None], 3)[..., 0]
        selected.append(component * r.gather(2, best).sign())
    by_split = torch.cat(selected, 1).cpu().mT
    concordances = [
        outcome[test].compute_concordance(scores[test])
        for scores, test in zip(by_split, tests, strict=True)
    ]
    return torch.stack(concordances).nanmean(0)


def compute_published_performance(x: Tensor, outcome: Outcome, test: Tensor) -> Tensor:
    """Follow the paper: fit the PCA on the test rows, and select component and sign on them."""
    if test.sum() < 2:
        return x.new_full((len(x),), torch.nan)
    (scores,) = compute_principal_components(x.double(), test[None], x.shape[2])
    concordances = outcome[test].compute_concordance(scores.transpose(0, 1)[test].flatten(1))
    return torch.maximum(concordances, 1 - concordances).view(len(x), -1).amax(1)


def gather_signatures(values: NDArray[np.floating], signatures: list[Indices]) -> Tensor:
    """Return ``x`` from ``values[rows, columns]`` and column indices, with -1 if unmeasured."""
    measured = [columns[columns >= 0] for columns in signatures]
    x = np.zeros((len(measured), len(values), max(1, *map(len, measured))), values.dtype)
    for block, columns in zip(x, measured, strict=True):
        block[:, : len(columns)] = values[:, columns]
    return torch.from_numpy(x)


def compute_clustered_interval(
    values: NDArray[np.float64], clusters: Indices
) -> tuple[float, float]:
    """Return the cluster-robust 95% t-interval of a mean, which is unbounded for one cluster."""
    _, codes, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    cluster_count, mean = len(sizes), values.mean()
    if cluster_count < 2:
        return -np.inf, np.inf
    # With few clusters, the jackknife has better coverage than the sandwich estimator.
    jackknife_means = (values.sum() - np.bincount(codes, values)) / (len(values) - sizes)
    error = np.sqrt((cluster_count - 1) * np.mean((jackknife_means - mean) ** 2))
    margin = student.ppf(0.975, cluster_count - 1) * error
    return float(mean - margin), float(mean + margin)
