"""Degree-matched null distributions for genes that a network method selected."""

import numpy as np
from numpy.typing import NDArray

from tbio.data.splits import Indices

_STRATUM_SIZE = 50
_POOLED_STRATUM_SIZE = 500
_MIN_STRATA = 10


def assign_degree_strata(degree: Indices, size: int = _STRATUM_SIZE) -> list[Indices]:
    """Partition the genes by descending degree into strata of at least ``size``, keeping ties."""
    size = max(min(size, len(degree) // _MIN_STRATA), 2)
    order = np.argsort(-degree, kind="stable")
    boundaries = [0]
    for boundary in (np.flatnonzero(np.diff(degree[order])) + 1).tolist():
        if boundary - boundaries[-1] >= size and len(degree) - boundary >= size:
            boundaries.append(boundary)
    return np.split(order, boundaries[1:])


def draw_degree_matched_permutations(
    degree: Indices, draws: int, rng: np.random.Generator
) -> Indices:
    """Return permutations ``[draws, genes]`` within the degree strata."""
    permutations = np.empty((draws, len(degree)), dtype=np.intp)
    for genes in assign_degree_strata(degree):
        permutations[:, genes] = rng.permuted(np.tile(genes, (draws, 1)), axis=1)
    return permutations


def compute_degree_matched_probabilities(selected: Indices, degree: Indices) -> NDArray[np.float64]:
    """Return each gene's probability of being in a degree-matched resample of ``selected``."""
    probabilities = np.zeros(len(degree))
    probabilities[selected] = 1
    for genes in assign_degree_strata(degree):
        probabilities[genes] = probabilities[genes].mean()
    return probabilities


def compute_permutation_p_values(
    scores: NDArray[np.float64], degree: Indices
) -> NDArray[np.float64]:
    """Upper p-values of ``scores[0]`` among the permuted ``scores[1:]``; NaN if they are equal.

    Each gene is standardised by its own draws. Pooling the draws of a degree stratum then gives
    p-values small enough to survive a correction for all genes.
    """
    (varying,) = np.nonzero(np.ptp(scores, axis=0) > 0)
    z = scores[:, varying]
    z = (z - z.mean(0)) / z.std(0)
    p_values = np.full(len(degree), np.nan)
    for genes in assign_degree_strata(degree[varying], _POOLED_STRATUM_SIZE):
        null = np.sort(z[1:, genes], axis=None)
        larger_counts = len(null) - null.searchsorted(z[0, genes])
        p_values[varying[genes]] = (1 + larger_counts) / (1 + len(null))
    return p_values
