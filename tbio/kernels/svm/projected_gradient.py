"""Projected gradient steps for many SVMs, of the lengths that Barzilai and Borwein proposed.

All weights move at once, so some twenty steps solve a well-conditioned problem of any size. They
bring any other near enough for Newton steps.
"""

import torch
from torch import Tensor

from tbio.kernels.svm.dual import Box, Gram, Solution, select_problems

_STEPS_PER_CHECK = 4
_MIN_STEPS = 8
# A Newton step is cubic in the free weights, so more of those justify more gradient steps.
_EXTRA_STEP_FACTOR = 1 / 32
# A problem that is still far from its optimum then is ill-conditioned.
_MAX_DISTANT_STEPS = 20
_PROJECTION_STEPS = 2
# Relative to a row's squared length.
_INITIAL_STEP, _MIN_STEP_LENGTH, _MAX_STEP_LENGTH = 0.3, 1e-5, 100.0
_SHORT_STEP_RATIO = 0.6


def solve_projected_gradient(gram: Gram, box: Box, start: Tensor | None) -> Solution:
    """Maximise the SVM dual from ``start[problems, n]``, or from 0 if that is None.

    The weights of unsolved problems sum to 0 only approximately.
    """
    weights = torch.zeros_like(box.y) if start is None else start
    (n_problems, n), gradient = weights.shape, box.y - gram.multiply_weights(weights)
    is_free = (weights - box.lower).mul_(box.upper - weights).sign_()
    n_free = is_free.sum(1, keepdim=True).clamp_(min=1)
    intercepts = is_free.mul_(gradient).sum(1, keepdim=True) / n_free
    result = Solution.from_weights(weights)
    active, length = torch.arange(n_problems, device=weights.device), _INITIAL_STEP / box.scale
    recent = length.new_full((n_problems, 3), torch.inf)
    min_steps = _MIN_STEPS * (2 if start is None else 1)
    for step in range(min_steps + n + _STEPS_PER_CHECK):
        if step and step % _STEPS_PER_CHECK == 0:
            solved = box.check_optimality(weights, gradient)[0]
            promising = n_free[:, 0].square() * (_EXTRA_STEP_FACTOR / n) > step - min_steps
            if step >= _MAX_DISTANT_STEPS:
                promising &= box.is_near_optimum(weights, gradient - intercepts)[:, 0]
            remaining = (promising & ~solved).nonzero()[:, 0]
            if len(remaining) < len(active):
                result.record_solutions(active, weights, solved, intercepts)
                if not len(remaining):
                    break
                gram, box = gram.select_problems(remaining), box.select_problems(remaining)
                active, weights, intercepts, gradient, length, recent = select_problems(
                    remaining, active, weights, intercepts, gradient, length, recent
                )
        # From 0, weights approach their bounds slowly, so one full step follows the first check.
        is_full_step = start is None and step == _STEPS_PER_CHECK
        length = box.scale.reciprocal() if is_full_step else length
        moved, shift, n_free = _project_weights_(
            torch.addcmul(weights, gradient - intercepts, length), box
        )
        intercepts, move = intercepts + shift / length, moved - weights
        change = gram.multiply_weights(move)
        long, short = _estimate_step_lengths_(move, change)
        fraction = (long / length).nan_to_num_(1).clamp_(float(is_full_step), 1)
        weights = torch.lerp(weights, moved, fraction)
        gradient.addcmul_(change, fraction, value=-1)
        # The shortest recent step damps high-curvature directions, after which a long step is safe.
        recent[:, step % 3] = short[:, 0]
        length = torch.where(short < _SHORT_STEP_RATIO * long, recent.amin(1, keepdim=True), long)
        length = (
            length.mul_(box.scale)
            .nan_to_num_(1)
            .clamp_(_MIN_STEP_LENGTH, _MAX_STEP_LENGTH)
            .div_(box.scale)
        )
    return result


def _project_weights_(trial: Tensor, box: Box) -> tuple[Tensor, Tensor, Tensor]:
    """Project ``trial[problems, n]`` on the constraints; also return the shift and free count."""
    moved, is_free = trial.clamp(box.lower, box.upper), torch.empty_like(trial)
    total = torch.zeros_like(box.scale)
    for _ in range(_PROJECTION_STEPS):
        n_free = torch.eq(trial, moved, out=is_free).sum(1, keepdim=True).clamp_(min=1)
        shift = moved.sum(1, keepdim=True).div_(n_free)
        torch.clamp(trial.sub_(shift), box.lower, box.upper, out=moved)
        total += shift
    return moved, total, n_free


def _estimate_step_lengths_(move: Tensor, change: Tensor) -> tuple[Tensor, Tensor]:
    """Two estimates of the inverse curvature, from a ``move`` and the margins' ``change``."""
    curvature, moving = (move * change).sum(1, keepdim=True), move.sign().abs_()
    free_change = change * moving
    free_change -= moving.mul_(free_change.sum(1, keepdim=True) / moving.sum(1, keepdim=True))
    squared_norm = free_change.square_().sum(1, keepdim=True)
    return move.square_().sum(1, keepdim=True) / curvature, curvature / squared_norm
