"""Equal-length runs of ascending prefix sizes, in which each fit warm-starts the next.

The chains advance in lockstep, which gives large batches and few calls.
"""

from collections.abc import Sequence
from math import ceil

import torch
from torch import Tensor

Chains = Sequence[Sequence[int]]


def partition_into_chains(sizes: Sequence[int], length: int) -> Chains:
    """Partition ``sizes`` into chains of at most ``length``, padded with the last size."""
    length = ceil(len(sizes) / ceil(len(sizes) / length))
    filled = [*sizes, *[sizes[-1]] * (-len(sizes) % length)]
    return [filled[start : start + length] for start in range(0, len(filled), length)]


def gather_added_features(x: Tensor, chains: Chains, sizes: Tensor, link_index: int) -> Tensor:
    """Return the features added at ``link_index``, as ``[chains x folds, features, rows]``.

    ``x`` is ``[folds, features, rows]``, and ``sizes`` holds a subset of ``chains``. The padding is
    0.
    """
    n_folds, n_features, _ = x.shape
    added = sizes[:, link_index - 1, None, None] + torch.arange(
        _get_max_increment(chains, link_index), device=x.device
    )
    mask = (added < sizes[:, link_index, None, None]).to(x.dtype)
    first_indices = torch.arange(n_folds, device=x.device)[:, None] * n_features
    row_indices = first_indices + added.clamp_(max=n_features - 1)
    block = x.flatten(0, 1).index_select(0, row_indices.flatten()).view(*row_indices.shape, -1)
    return block.mul_(mask[..., None]).flatten(0, 1)


def get_max_added_features(chains: Chains) -> int:
    """Return the largest feature count that `gather_added_features` gives a chain."""
    return max(
        (_get_max_increment(chains, link_index) for link_index in range(1, len(chains[0]))),
        default=0,
    )


def _get_max_increment(chains: Chains, link_index: int) -> int:
    """Return the largest number of features that any chain adds at ``link_index``."""
    return max(chain[link_index] - chain[link_index - 1] for chain in chains)
