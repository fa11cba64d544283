"""The upper tail of the hypergeometric distribution, in log space so that it never underflows."""

from functools import lru_cache
from math import log

import torch
from torch import Tensor

_TERMS_PER_CHECK = 4
_NEGLIGIBLE = 1e-11


def compute_upper_tail_scores(
    overlap: Tensor, drawn: Tensor, marked: Tensor, population: int
) -> Tensor:
    """Return -log10 P(at least ``overlap`` of the ``drawn`` items are ``marked``).

    The integer tensors broadcast, and must describe feasible overlaps. The result is float64, in
    their broadcast shape.
    """
    arguments = torch.broadcast_tensors(overlap, drawn, marked)
    overlap, drawn, marked = (part.flatten() for part in arguments)
    # Terms shrink away from the mode, so below it the other tail is summed: that of the unmarked.
    below = (overlap.long() * (population + 2) <= (drawn.long() + 1) * (marked + 1)).to(drawn.dtype)
    first = overlap + below * (drawn + 1 - 2 * overlap)
    marked = marked + below * (population - 2 * marked)
    possible = first <= torch.minimum(drawn, marked)
    first = torch.minimum(first, torch.minimum(drawn, marked))
    cells = first, drawn - first, marked - first, population - marked - drawn + first

    factorials = _compute_log_factorials(population, overlap.device)
    log_tail = _sum_relative_tail(torch.stack(cells).double()).log_() - factorials[-1]
    for margin in (drawn, population - drawn, marked, population - marked):
        log_tail += factorials.index_select(0, margin)
    for cell in cells:
        log_tail -= factorials.index_select(0, cell)
    log_p = torch.where(below > 0, log_tail.exp().mul_(possible).neg_().log1p_(), log_tail)
    return log_p.div_(log(10)).abs_().view(arguments[0].shape)


@lru_cache(maxsize=4)
def _compute_log_factorials(largest: int, device: torch.device) -> Tensor:
    """Return log(k!) for k from 0 to ``largest``, as ``[largest + 1]``."""
    return torch.arange(1, largest + 2, dtype=torch.float64, device=device).lgamma()


def _sum_relative_tail(cells: Tensor) -> Tensor:
    """Sum by the ratio of successive terms, from the 2 x 2 tables ``cells[4, n]``."""
    sums = torch.empty_like(cells[0])
    active = torch.arange(len(sums), device=sums.device)
    state = [*cells, torch.ones_like(sums), torch.ones_like(sums)]
    while len(active):
        both, only_drawn, only_marked, neither, term, total = state
        for _ in range(_TERMS_PER_CHECK):
            term.mul_(only_drawn).mul_(only_marked).div_(both.add_(1)).div_(neither.add_(1))
            total += term
            only_drawn -= 1
            only_marked -= 1
        sums.index_copy_(0, active, total)
        active_indices = (term > _NEGLIGIBLE).nonzero()[:, 0]
        active, *state = (part.index_select(0, active_indices) for part in (active, *state))
    return sums
