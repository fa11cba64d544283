"""Score propagation over a graph: NetRank, personalised PageRank, random walks with restart.

All solve ``r_j = (1 - d) s_j + d sum_i w_ij r_i / deg_i``, where ``deg_i`` is the weight of the
edges that leave node i. A step is one sparse product for the whole batch, which is fastest in
chunks of `Graph.get_vectors_per_chunk`. Each vector converges independently of the batch.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tbio.kernels.graph.adjacency import Graph

MAX_DAMPING = 0.99
_MAX_STEPS = 6000
_STEPS_PER_CHECK = 2
_FLOAT32_TOLERANCE = 1e-5
_NOT_CONVERGED = f"No convergence in {_MAX_STEPS:,} steps. Use a damping of at most {MAX_DAMPING}."


@dataclass(frozen=True)
class _Transition:
    """The network term of each vector. Tensors are ``[nodes, batch]``, or broadcast to it."""

    graph: Graph
    out_weights: Tensor  # d / deg
    present: Tensor | None

    def __call__(self, values: Tensor) -> Tensor:
        received = self.graph.sum_incoming(values * self.out_weights)
        return received if self.present is None else received.mul_(self.present)

    def to_float32(self) -> "_Transition":
        present = None if self.present is None else self.present.float()
        return _Transition(self.graph, self.out_weights.float(), present)


def propagate_scores(
    graph: Graph,
    scores: Tensor,
    damping: Tensor | float,
    present: Tensor | None = None,
    tolerance: float = 1e-7,
) -> Tensor:
    """Solve for ``scores[batch, nodes]``, with one ``damping`` or one for each vector.

    Nodes outside the mask ``present[batch, nodes]`` (or ``[1, nodes]``) neither send nor receive.
    The result has the type of ``scores``, and is off by about ``tolerance`` times their largest.
    A walk that restarts with probability p has a damping of 1 - p.
    """
    step, start, restart_weight = _prepare_iteration(graph, scores, damping, present)
    restart, scale = start * restart_weight, start.abs().amax(0) * restart_weight
    # All iterations run in single precision, which is several times faster. One step of iterative
    # refinement on the exact residual removes their rounding error.
    step_float32, start_float32 = step.to_float32(), start.float()
    residual = step_float32(start_float32).add_(restart.float()).sub_(start_float32)
    limit = scale * max(tolerance, _FLOAT32_TOLERANCE)
    ranks = start + _sum_power_series(step_float32, residual, limit)
    if tolerance < _FLOAT32_TOLERANCE:
        residual = step(ranks).add_(restart).sub_(ranks).float()
        ranks += _sum_power_series(step_float32, residual, scale * tolerance)
    return ranks.T


def propagate_capped(
    graph: Graph,
    scores: Tensor,
    damping: Tensor | float,
    present: Tensor | None = None,
    cap: float = 1.0,
    rms_change: float = 0.01,
) -> Tensor:
    """Propagate ``scores[batch, nodes]`` as the NetRank authors' R code does.

    The network term is limited to ``cap``, and a vector stops once its RMS change is at most
    ``rms_change``.
    """
    step, ranks, restart_weight = _prepare_iteration(graph, scores, damping, present)
    restart = ranks * restart_weight
    counted = torch.ones_like(ranks) if step.present is None else step.present
    active_mask = torch.ones(len(scores), dtype=torch.bool, device=scores.device)
    for _ in range(_MAX_STEPS):
        following = step(ranks).clamp_(max=cap).add_(restart)
        change = (following - ranks).mul_(counted).square_().sum(0) / counted.sum(0)
        ranks = torch.where(active_mask, following, ranks)
        active_mask &= change > rms_change**2
        if not active_mask.any():
            return ranks.T
    raise ArithmeticError(_NOT_CONVERGED)


def _prepare_iteration(
    graph: Graph, scores: Tensor, damping: Tensor | float, present: Tensor | None
) -> tuple[_Transition, Tensor, Tensor]:
    """The step, the scores with nodes in rows, and 1 - d."""
    damping = torch.as_tensor(damping, dtype=scores.dtype, device=scores.device)
    if present is not None:
        present = present.T.to(scores.dtype).contiguous()
    receivers = scores.new_ones(graph.n_nodes, 1) if present is None else present
    degree = graph.reversed.sum_incoming(receivers).mul_(receivers)
    out_weights = degree.reciprocal_().nan_to_num_(posinf=0.0) * damping
    return _Transition(graph, out_weights, present), scores.T.contiguous(), 1 - damping


def _sum_power_series(step: _Transition, change: Tensor, limit: Tensor) -> Tensor:
    """Power iteration as a sum of its changes, which shrink with no floor of rounding error."""
    total, active_mask = torch.zeros_like(change), change.abs().amax(0) > limit
    sending = change * step.out_weights
    for _ in range(_MAX_STEPS // _STEPS_PER_CHECK):
        sending *= active_mask
        for _ in range(_STEPS_PER_CHECK):
            received = step.graph.sum_incoming(sending)
            total += received
            torch.mul(received, step.out_weights, out=sending)
        active_mask = received.abs_().amax(0) > limit
        if not active_mask.any():
            return change.add_(total if step.present is None else total.mul_(step.present))
    raise ArithmeticError(_NOT_CONVERGED)
