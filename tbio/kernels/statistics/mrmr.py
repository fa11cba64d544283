"""Minimum redundancy, maximum relevance (Peng, Long and Ding 2005)."""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from tbio.kernels.blocks import VECTOR_WIDTH, BlockExecutor
from tbio.kernels.statistics.information import DiscreteVariables, MutualInformation

CRITERIA = ("mid", "miq")
_MIN_REDUNDANCY = 1e-4
_REBUILD_FRACTION = 0.8
_CACHED_BATCHES = 8


@dataclass(frozen=True)
class MrmrLists:
    """Each variable's ``relevance``, and its ``score`` when it was picked or else at the end."""

    relevance: Tensor
    scores: Tensor
    order: Tensor


def rank_by_mrmr(
    variables: DiscreteVariables,
    executor: BlockExecutor,
    n_selected: int,
    criterion: str,
    pool: int | None = None,
    allowed: Tensor | None = None,
) -> MrmrLists:
    """Greedily select ``n_selected`` variables by relevance against mean redundancy.

    ``criterion`` is their difference ("mid") or quotient ("miq"); ties go to the lowest index.
    Candidates are the ``pool`` most relevant of ``allowed``. The others score -inf, and
    follow by relevance. All tensors are ``[variables]`` or ``[folds, variables]``.
    """
    relevance = variables.compute_relevance()
    scores = relevance.view(-1, len(variables)).cpu()
    is_allowed = scores >= 0 if allowed is None else allowed.view_as(scores).cpu()
    order = scores.argsort(descending=True, stable=True)
    order = order.gather(1, (~is_allowed).gather(1, order).argsort(stable=True))
    scores = scores.masked_fill(~is_allowed | (order.argsort() >= (pool or inf)), -inf)
    candidates = scores.isfinite().any(0).nonzero()[:, 0]
    if len(candidates) < len(variables):
        variables = variables[candidates.to(relevance.device)]
    selections = [_GreedySelection(fold, n_selected, criterion) for fold in scores[:, candidates]]
    _run_selections(selections, variables, executor)
    for fold, selection in enumerate(selections):
        scores[fold, candidates], indices = selection.compute_results()
        order[fold, : len(indices)] = candidates[indices]
    scores, order = (part.view_as(relevance).to(relevance.device) for part in (scores, order))
    return MrmrLists(relevance, scores, order)


class _GreedySelection:
    """One fold's steps, on the host. Only the candidates have a finite ``relevance``."""

    def __init__(self, relevance: Tensor, n_selected: int, criterion: str) -> None:
        self.unselected, self._current = relevance, relevance.clone()
        self._redundancy, self._criterion = torch.zeros_like(relevance), criterion
        self._candidate_count = int(relevance.isfinite().sum())
        self._n_selected = min(n_selected, self._candidate_count)
        self._selected: dict[int, float] = {}
        self.cache: dict[int, Tensor] = {}  # each variable's information with all others

    def advance(self) -> bool:
        """Select while the best variable is in the `cache`; return whether steps remain."""
        while len(self._selected) < self._n_selected:
            if (best := int(self._current.numpy().argmax())) not in self.cache:
                return True
            self._selected[best], self.unselected[best] = float(self._current[best]), -inf
            mean = self._redundancy.add_(self.cache.pop(best)) / len(self._selected)
            is_mid, unselected = self._criterion == "mid", self.unselected
            self._current = unselected - mean if is_mid else unselected / (mean + _MIN_REDUNDANCY)
        return False

    def list_likely_picks(self, count: int, is_cpu: bool) -> list[int]:
        """Return up to ``count`` uncached variables, from the best on, and evict unlikely ones."""
        step = len(self._selected)
        top = self._current.topk(min(_CACHED_BATCHES * count, self._candidate_count - step))
        likely = dict.fromkeys([int(self._current.numpy().argmax()), *top.indices.tolist()])
        self.cache = {other: self.cache[other] for other in likely.keys() & self.cache.keys()}
        if is_cpu:  # Unused rows cost time here, and the first selections are hard to predict.
            count = min(count, step + 1, self._n_selected - step)
        return [other for other in likely if other not in self.cache][:count]

    def compute_results(self) -> tuple[Tensor, Tensor]:
        """Return the scores ``[variables]``, and the candidates in the order of selection."""
        scores = self._current
        first = scores.new_tensor([*self._selected], dtype=torch.long)
        order = torch.cat([first, scores.argsort(descending=True, stable=True)])
        scores[first] = scores.new_tensor([*self._selected.values()])
        return scores, order[: self._candidate_count]


def _run_selections(
    selections: list[_GreedySelection], variables: DiscreteVariables, executor: BlockExecutor
) -> None:
    """Alternate between the steps on the host, and one call for the likely picks of all folds."""
    device, requested_count = variables.states.device, inf
    while active := {fold: each for fold, each in enumerate(selections) if each.advance()}:
        # Selected variables need no more redundancy, which saves much in a small pool.
        unselected = torch.stack([each.unselected for each in active.values()])
        requested = unselected.amax(0).isfinite().nonzero()[:, 0]
        if len(requested) < _REBUILD_FRACTION * requested_count - VECTOR_WIDTH:
            information = MutualInformation(variables, requested.to(device), executor)
            requested_count = len(requested)
        picks = [
            (fold, pick)
            for fold, each in active.items()
            for pick in each.list_likely_picks(information.batch_size, device.type == "cpu")
        ]
        others = torch.tensor([fold * len(variables) + pick for fold, pick in picks], device=device)
        for (fold, pick), row in zip(picks, information(others).cpu(), strict=True):
            selections[fold].cache[pick] = row
