"""The lasso and the elastic net, for a batch of problems with any smooth likelihood.

Each problem minimises ``loss + penalty * (l1_ratio * |b| + (1 - l1_ratio) * b^2 / 2)``, summed over
the coefficients b of standardised features. It is solved on a working set, the features that are
active or nearest to entering, by proximal Newton steps with the likelihood's diagonal Hessian.
ADMM solves each step's quadratic: an iteration is one small matrix product, a linear constraint
costs nothing, and there is no host synchronisation. One pass over all features then tests the
optimality conditions. A problem that meets them is frozen, so it does not depend on its batch.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.linear.likelihoods import Derivatives

_MIN_CANDIDATES = 16
_MAX_WORKING_SETS, _MAX_NEWTON_STEPS, _ADMM_ITERATIONS = 30, 1000, 20
# Slower convergence means that the diagonal Hessian is a poor model, as with several classes.
_STEPS_WITHOUT_MOMENTUM = 3
_RELAXATION = 1.6
# ADMM's augmentation, relative to the mean diagonal of the Hessian.
_AUGMENTATION, _UNPENALIZED_AUGMENTATION = 1.0, 1e-8
# A step is shortened if the loss has this many times the curvature of its quadratic model.
_MAX_CURVATURE_RATIO = 1.5
_MIN_TOLERANCE = 1e-9
# The path ends at a hundredth of the largest penalty.
_PATH_RATIO, _PATH_STEPS = 0.01 ** (1 / 40), 40
_TINY = 1e-30


class LassoSolver:
    """Solves a sequence of penalties, each warm-started from the previous one.

    ``x[problems, rows, features]`` is standardised, and ``unpenalized[problems, rows, columns]``
    holds the intercept and any covariates. With ``constraint[problems, features]``, each output's
    coefficients are orthogonal to it. The optimality conditions are met within ``tolerance``
    times the penalty. The solver starts from the fit of the unpenalised columns alone, which is
    the solution from ``max_penalties[problems]`` upwards. Under a constraint it may be so earlier.
    """

    def __init__(
        self,
        x: Tensor,
        unpenalized: Tensor,
        compute_derivatives: Derivatives,
        output_count: int,
        *,
        l1_ratio: float = 1.0,
        constraint: Tensor | None = None,
        tolerance: float = 1e-4,
    ) -> None:
        self._x, self._unpenalized, self._constraint = x, unpenalized, constraint
        self._compute_derivatives = compute_derivatives
        self._l1_ratio, self._tolerance = l1_ratio, tolerance
        problem_count, row_count, feature_count = x.shape
        self.coefficients = x.new_zeros(problem_count, output_count, feature_count)
        self.unpenalized_coefficients = x.new_zeros(len(x), output_count, unpenalized.shape[2])
        self.converged = torch.ones(problem_count, dtype=torch.bool, device=x.device)
        self._multipliers = x.new_zeros(problem_count, output_count, 1)
        self._predictors = x.new_zeros(problem_count, output_count, row_count)
        self._gradient, self._hessian = compute_derivatives(self._predictors)
        self._feature_gradient = torch.zeros_like(self.coefficients)
        no_columns = torch.zeros(problem_count, 0, dtype=torch.long, device=x.device)
        null_penalty = x.new_full((problem_count, 1, 1), _MIN_TOLERANCE / tolerance)
        self._solve_working_set(no_columns, no_columns.bool(), null_penalty, self.converged)
        gradient = self._feature_gradient
        if constraint is not None:
            gradient = _project_orthogonally(gradient, constraint[:, None])
        self.max_penalties = gradient.abs().amax((1, 2)) / l1_ratio

    def estimate_entry_penalties(self) -> Tensor:
        """Estimate the penalty ``[problems, features]`` at which each feature enters.

        It is the size of the gradient after one Newton step that sets the coefficient to zero,
        which is continuous along the path and equals the current penalty where a feature enters.
        """
        curvature = self._hessian.sum(2, keepdim=True)
        gradient = self._compute_lagrangian_gradient() - curvature * self.coefficients
        return gradient.abs_().amax(1) / self._l1_ratio

    def solve(self, penalties: Tensor) -> None:
        """Solve at ``penalties[problems]``, and clear ``converged`` where a step limit is hit."""
        penalties = penalties[:, None, None]
        threshold = self._l1_ratio * penalties[:, 0] + self._get_tolerances(penalties)[:, None]
        is_pending = torch.ones_like(self.converged)
        is_included = torch.zeros_like(self.coefficients[:, 0], dtype=torch.bool)
        for index in range(_MAX_WORKING_SETS):
            priority = self._compute_lagrangian_gradient().abs().amax(1)
            if index:
                is_pending = ((priority > threshold) & ~is_included).any(1)
            is_retained = is_included | (self.coefficients != 0).any(1)
            counts = _MIN_CANDIDATES + is_retained.sum(1) * 3 // 2
            counts = counts.clamp_(max=priority.shape[1]) * is_pending
            if not (width := int(counts.max())):
                return
            columns = priority.masked_fill_(is_retained, torch.inf).topk(width).indices
            is_valid = torch.arange(width, device=counts.device) < counts[:, None]
            is_included |= torch.zeros_like(is_included).scatter_(1, columns, is_valid)
            self._solve_working_set(columns, is_valid, penalties, is_pending)
        self.converged = self.converged & ~is_pending

    def _get_tolerances(self, penalties: Tensor) -> Tensor:
        return (self._tolerance * self._l1_ratio * penalties[:, 0, 0]).clamp(min=_MIN_TOLERANCE)

    def _compute_lagrangian_gradient(self) -> Tensor:
        if self._constraint is None:
            return self._feature_gradient
        return self._feature_gradient.addcmul(self._multipliers, self._constraint[:, None])

    def _solve_working_set(
        self, columns: Tensor, is_valid: Tensor, penalties: Tensor, is_pending: Tensor
    ) -> None:
        """Optimise the problems of ``is_pending`` over their ``columns`` that are ``is_valid``."""
        fixed_count, indices = self._unpenalized.shape[2], columns[:, None]
        features = self._x.gather(2, indices.expand(-1, self._x.shape[1], -1)) * is_valid[:, None]
        design = torch.cat([self._unpenalized, features], 2)
        indices = indices.expand(-1, self.coefficients.shape[1], -1)
        initial = self.coefficients.gather(2, indices)
        weights = torch.cat([self.unpenalized_coefficients, initial * is_valid[:, None]], 2)
        is_penalized = torch.arange(design.shape[2], device=design.device) >= fixed_count
        l1, l2 = (
            ratio * penalties * is_penalized for ratio in (self._l1_ratio, 1 - self._l1_ratio)
        )
        normal = None
        if self._constraint is not None:
            normal = pad(self._constraint.gather(1, columns) * is_valid, (fixed_count, 0))[:, None]
        tolerances, duals = self._get_tolerances(penalties), None
        previous, run_lengths = weights, torch.zeros_like(penalties)
        for index in range(_MAX_NEWTON_STEPS):
            gradient = (self._gradient @ design).addcmul_(l2, weights)
            residuals = gradient if normal is None else gradient.addcmul(self._multipliers, normal)
            subgradient = torch.where(
                weights == 0, (-residuals).clamp(-l1, l1), l1 * weights.sign()
            )
            errors = (residuals + subgradient).abs_()
            if normal is not None:
                errors += (weights - _project_orthogonally(weights, normal)).abs_()
            is_pending = is_pending & (errors.amax((1, 2)) > tolerances)
            if not is_pending.any():
                break
            hessian = (design.mT[:, None] * self._hessian[:, :, None]).flatten(1, 2) @ design
            hessian = hessian.unflatten(1, weights.shape[1:])
            hessian.diagonal(dim1=2, dim2=3).add_(l2)
            scale = self._hessian.sum(2, keepdim=True).clamp_(min=_MIN_TOLERANCE)
            augmentation = scale * torch.where(
                is_penalized, _AUGMENTATION, _UNPENALIZED_AUGMENTATION
            )
            duals = subgradient if duals is None else duals
            solution, duals, multipliers = _solve_quadratic(
                hessian, gradient, weights, duals, l1, augmentation, normal
            )
            is_updated = is_pending[:, None, None]
            self._multipliers = multipliers.where(is_updated, self._multipliers)
            step, advance, previous = solution - weights, solution - previous, solution
            if index >= _STEPS_WITHOUT_MOMENTUM:
                # Nesterov's momentum, which restarts when a step turns against it.
                is_aligned = (step * advance).sum((1, 2), keepdim=True) > 0
                run_lengths = (run_lengths + 1) * is_aligned
                step += advance * run_lengths / (run_lengths + 3)
            step = step.where(is_updated, 0)
            length = self._apply_step(step @ design.mT)
            weights, run_lengths = weights.addcmul(step, length), run_lengths * (length == 1)
        self.converged = self.converged & ~is_pending
        self.unpenalized_coefficients = weights[:, :, :fixed_count]
        solved = weights[:, :, fixed_count:].where(is_valid[:, None], initial)
        self.coefficients = self.coefficients.scatter(2, indices, solved)
        self._feature_gradient = self._gradient @ self._x

    def _apply_step(self, change: Tensor) -> Tensor:
        """Add a safe fraction ``[problems, 1, 1]`` of ``change`` to the predictors; return it."""
        gradient, hessian = self._compute_derivatives(self._predictors + change)
        actual = ((gradient - self._gradient) * change).sum((1, 2), keepdim=True)
        modelled = (self._hessian * change.square()).sum((1, 2), keepdim=True)
        is_overshoot = actual > _MAX_CURVATURE_RATIO * modelled + _TINY
        length = torch.where(is_overshoot, modelled / actual, 1)
        self._predictors = self._predictors.addcmul(length, change)
        if is_overshoot.any():
            gradient, hessian = self._compute_derivatives(self._predictors)
        self._gradient, self._hessian = gradient, hessian
        return length

    def compute_feasible_coefficients(self) -> Tensor:
        """Return `coefficients`, with the constraint met exactly on their support."""
        if self._constraint is None:
            return self.coefficients
        normal = self._constraint[:, None] * (self.coefficients != 0)
        return _project_orthogonally(self.coefficients, normal)


def trace_entry_penalties(solver: LassoSolver, pick_count: int) -> Tensor:
    """Follow the path of a new ``solver`` until ``pick_count`` features have entered.

    Returns the penalty ``[problems, features]`` at which each feature first entered, as a fraction
    of the largest. The other features have their lower estimate at the end of the path.
    """
    penalties = solver.max_penalties
    solver.solve(penalties)
    scores = solver.estimate_entry_penalties().minimum(penalties[:, None])
    has_entered = torch.zeros_like(scores, dtype=torch.bool)
    for _ in range(_PATH_STEPS):
        is_pending = has_entered.sum(1) < pick_count
        if not is_pending.any():
            break
        upper = penalties[:, None]
        penalties = torch.where(is_pending, penalties * _PATH_RATIO, penalties)
        solver.solve(penalties)
        lower, estimates = penalties[:, None], solver.estimate_entry_penalties()
        is_active = (solver.coefficients != 0).any(1)
        slack, excess = upper - scores, (estimates - lower).clamp_(min=_TINY)
        crossings = upper + (lower - upper) * slack / (slack + excess)
        updated = torch.where(is_active, crossings, estimates.minimum(lower))
        scores = torch.where(is_pending[:, None] & ~has_entered, updated, scores)
        has_entered |= is_active
    return scores / solver.max_penalties[:, None].clamp(min=_TINY)


def _project_orthogonally(vectors: Tensor, normal: Tensor) -> Tensor:
    squared_norm = normal.square().sum(-1, keepdim=True).clamp_(min=_TINY)
    return vectors - normal * ((vectors * normal).sum(-1, keepdim=True) / squared_norm)


def _solve_quadratic(
    hessian: Tensor,
    gradient: Tensor,
    weights: Tensor,
    duals: Tensor,
    l1: Tensor,
    augmentation: Tensor,
    normal: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Run ADMM on the quadratic model at ``weights``, whose ``hessian`` is overwritten.

    Returns the new weights, the ``duals`` of the L1 term, and the multiplier of ``normal``.
    """
    linear = (hessian * weights[:, :, None]).sum(3) - gradient
    hessian.diagonal(dim1=2, dim2=3).add_(augmentation)
    inverse = torch.linalg.inv_ex(hessian).inverse
    multiplier_row = torch.zeros_like(weights)
    if normal is not None:
        direction = (inverse * normal[:, :, None]).sum(3)
        multiplier_row = direction / (direction * normal).sum(2, keepdim=True).clamp_(min=_TINY)
        inverse -= direction[..., None] * multiplier_row[:, :, None]
    # In Douglas-Rachford form, the state is the weights plus the scaled duals.
    relaxation = torch.where(l1 > 0, _RELAXATION, 1.0).to(weights).expand_as(weights)
    offset = relaxation * (inverse * linear[:, :, None]).sum(3)
    operator = inverse.mul_(augmentation[..., None] * relaxation[:, :, None])
    operator.diagonal(dim1=2, dim2=3).sub_(relaxation / 2)
    operator = operator.flatten(0, 1)
    state, offset, decay, upper = (
        tensor.flatten(0, 1)[:, None]
        for tensor in (
            weights + duals / augmentation,
            offset,
            1 - relaxation / 2,
            l1 / augmentation,
        )
    )
    lower = -upper
    for _ in range(_ADMM_ITERATIONS):
        reflected = state.sub(state.clamp(lower, upper), alpha=2)
        state = offset.addcmul(decay, state).baddbmm_(reflected, operator)
    state, scaled_duals = state.view_as(weights), state.clamp(lower, upper).view_as(weights)
    right_side = linear + augmentation * (state - 2 * scaled_duals)
    multipliers = (multiplier_row * right_side).sum(2, keepdim=True)
    return state - scaled_duals, scaled_duals * augmentation, multipliers
