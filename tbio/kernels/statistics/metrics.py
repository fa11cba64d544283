"""Classification metrics for many predictors, or many weightings of the rows, at once."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

_ABSENT_CLASS_MARGIN = 20


def compute_confusion_metrics(
    predicted: Tensor, y: Tensor, weights: Tensor, n_classes: int
) -> dict[str, Tensor]:
    """Metrics of ``predicted[..., n]`` with row ``weights[..., n]``; leading axes broadcast.

    Class 1 is the positive one of two; more classes are each taken against the rest and averaged.
    """
    cell, weights = torch.broadcast_tensors(y * n_classes + predicted, weights)
    confusion = weights.new_zeros(*cell.shape[:-1], n_classes**2).scatter_add_(-1, cell, weights)
    confusion = confusion.unflatten(-1, (n_classes, n_classes))
    actual, n_predicted, n_correct = (
        confusion.sum(-1),
        confusion.sum(-2),
        confusion.diagonal(0, -2, -1),
    )
    total = actual.sum(-1)
    others = total[..., None] - actual
    variance_product = (total**2 - actual.square().sum(-1)) * (
        total**2 - n_predicted.square().sum(-1)
    )
    covariance = n_correct.sum(-1) * total - (actual * n_predicted).sum(-1)
    positives = _get_positive_classes(n_classes)
    return {
        "accuracy": n_correct.sum(-1) / total,
        "sensitivity": (n_correct / actual)[..., positives].nanmean(-1),
        "specificity": (1 - (n_predicted - n_correct) / others)[..., positives].nanmean(-1),
        "mcc": torch.where(variance_product > 0, covariance / variance_product.sqrt(), 0.0),
    }


def compute_ranking_metrics(scores: Tensor, y: Tensor, weights: Tensor) -> dict[str, Tensor]:
    """AUROC and average precision of ``scores[..., n, classes]``; NaN without both outcomes.

    Both are sums over the rows of a class, so only one running sum passes over the other rows.
    """
    classes = _get_positive_classes(scores.shape[-1])
    is_positive = y == torch.arange(scores.shape[-1], device=y.device)[classes, None]
    # Each class's rows, padded with rows of weight 0.
    is_member, members = is_positive.sort(descending=True, stable=True)
    members = members[:, : max(int(is_positive.sum(1).max()), 1)]
    negated = scores.mT[..., classes, :].neg().contiguous()
    ascending, order = negated.sort()
    thresholds, member_order = _gather_last(negated, members).sort()
    positive = _gather_last(weights[..., members] * is_member[:, : members.shape[1]], member_order)
    retrieved = pad(_gather_last(weights[..., None, :], order), (1, 0)).cumsum_(-1)
    # Rows with equal scores pass the threshold together.
    before, through = (
        _gather_last(retrieved, torch.searchsorted(ascending, thresholds, side=side))
        for side in ("left", "right")
    )
    last_members = torch.searchsorted(thresholds, thresholds, right=True) - 1
    true_positives = _gather_last(positive.cumsum(-1), last_members)
    n_positive, n_negative = positive.sum(-1), weights @ (~is_positive).to(weights).T
    pair_counts = n_positive * n_negative
    discordant = ((positive * (before + through)).sum(-1) - n_positive**2) / 2
    precision = (positive * true_positives / through).nansum(-1) / n_positive
    return {
        "auroc": ((pair_counts - discordant) / pair_counts).nanmean(-1),
        "auprc": precision.masked_fill(n_negative == 0, torch.nan).nanmean(-1),
    }


def _gather_last(values: Tensor, indices: Tensor) -> Tensor:
    """Gather along the last axis. The leading axes broadcast."""
    shape = torch.broadcast_tensors(values[..., :1], indices[..., :1])[0].shape[:-1]
    return values.expand(*shape, -1).gather(-1, indices.expand(*shape, -1))


def compute_cross_entropy(scores: Tensor, y: Tensor) -> Tensor:
    """The loss ``[..., n]`` of each row, taking ``scores[..., n, classes]`` as log odds."""
    true_scores = scores.gather(-1, y[:, None].expand(*scores.shape[:-1], 1))
    return scores.logsumexp(-1) - true_scores[..., 0]


def compute_brier_score(probabilities: Tensor, y: Tensor) -> Tensor:
    """Mean squared error of ``probabilities[n, classes]``: of class 1, or summed if over two."""
    n_classes = probabilities.shape[-1]
    errors = probabilities - one_hot(y, n_classes)
    return errors[:, _get_positive_classes(n_classes)].square().sum(-1).mean()


def _get_positive_classes(n_classes: int) -> slice:
    """Return the slice of class 1 for two classes, and of all classes otherwise."""
    return slice(1 if n_classes == 2 else 0, None)


def center_on_margin(scores: Tensor) -> Tensor:
    """Shift each row of ``scores[..., classes]`` so that 0 lies between its two best classes.

    One class's scores then rank the rows even where its probability rounds to 1. A class that
    cannot occur, at -inf, is put far below the others.
    """
    lowest = scores.nan_to_num(neginf=torch.inf).amin(-1, keepdim=True).nan_to_num_(posinf=0.0)
    scores = scores.maximum(lowest - _ABSENT_CLASS_MARGIN)
    return scores - scores.topk(2).values.mean(-1, keepdim=True)
