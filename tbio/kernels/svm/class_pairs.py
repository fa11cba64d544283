"""The one-against-one problems of several classes, and the vote among them."""

from typing import NamedTuple

import torch
from torch import Tensor

_ROW_ALIGNMENT = 16
# A group's Gram matrices hold at most this multiple of the cells of a fold's. A row counts as at
# least a fraction of a fold's width, for its features, and a small fold as `_MIN_ROWS` rows.
_MAX_CELL_GROWTH, _MIN_ROW_FRACTION, _MIN_ROWS = 3, 1 / 8, 128
_MIN_WIDTH_FRACTION = 0.6  # of the widest pair of the group


class PairGroup(NamedTuple):
    """Pairs of classes that are solved together, each with at most ``width`` training rows."""

    pairs: list[int]
    width: int

    def find_rows(self, lower: Tensor, upper: Tensor) -> Tensor:
        """Return the rows of each pair and then padding, from the bounds ``[..., n]``."""
        return (upper == lower).byte().argsort(stable=True)[..., : self.width]


def list_class_pairs(n_classes: int, device: torch.device) -> Tensor:
    """The (negative, positive) classes of each one-against-one problem, as ``[2, pairs]``."""
    return torch.triu_indices(n_classes, n_classes, 1, device=device)


def group_class_pairs(class_counts: Tensor) -> list[PairGroup]:
    """Group the pairs of similar size, from the training rows' ``class_counts[folds, classes]``."""
    classes = list_class_pairs(class_counts.shape[1], class_counts.device)
    pair_counts = class_counts[:, classes].sum(1).amax(0).clamp_(min=1)
    counts, order = pair_counts.sort(descending=True, stable=True)
    n = max(int(class_counts.sum(1).max()), _MIN_ROWS)
    widths, min_width, capacity = (counts + -counts % _ROW_ALIGNMENT).tolist(), 0.0, 0.0
    groups: list[PairGroup] = []
    for pair, width in zip(order.tolist(), widths, strict=True):
        if not groups or width < min_width or len(groups[-1].pairs) >= capacity:
            groups.append(PairGroup([], width))
            min_width = _MIN_WIDTH_FRACTION * width
            capacity = _MAX_CELL_GROWTH * n**2 / (width * max(width, _MIN_ROW_FRACTION * n))
        groups[-1].pairs.append(pair)
    return groups


def compute_pair_bounds(y: Tensor, cost: Tensor, n_classes: int) -> tuple[Tensor, Tensor]:
    """Bounds ``[folds, pairs, n]`` on the signed weights of rows ``y[folds, n]``."""
    negative, positive = list_class_pairs(n_classes, y.device)[:, :, None]
    return -cost[:, None] * (y[:, None] == negative), cost[:, None] * (y[:, None] == positive)


def compute_class_scores(decisions: Tensor, n_classes: int) -> Tensor:
    """Turn ``decisions[..., pairs]`` into scores ``[..., classes]``, the prediction's highest.

    Beyond two classes a score is the class's votes, plus under half a vote for its margins.
    """
    negative, positive = list_class_pairs(n_classes, decisions.device)
    identity = torch.eye(n_classes, dtype=decisions.dtype, device=decisions.device)
    direction = identity[positive] - identity[negative]
    margins = decisions @ direction
    if n_classes == 2:
        return margins / 2
    votes = identity[negative].sum(0) + (decisions > 0).to(decisions.dtype) @ direction
    return votes + margins / (3 * (margins.abs() + 1))
