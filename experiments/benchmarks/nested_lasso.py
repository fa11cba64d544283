"""The nested lasso of other tools, on tbio's folds.

Each tries 40 penalties down to a tenth of the largest, with the other outer folds as inner folds.
"""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import StandardScaler

from experiments.benchmarks.originals import run_r
from tbio.data.outcome import Outcome, SurvivalOutcome
from tbio.data.splits import NestedSplits, OuterFold

PENALTY_FRACTIONS = np.geomspace(1, 0.1, 40)
# Maps standardised rows, their outcome and penalties to coefficients [features, penalties].
PathFitter = Callable[[np.ndarray, Outcome, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class NestedLassoResult:
    """The CPU time of a nested lasso, the size that each outer fold chose, and held-out scores."""

    cpu_seconds: float
    sizes: np.ndarray
    scores: np.ndarray

    def compute_concordance(self, outcome: Outcome, splits: NestedSplits) -> float:
        """Return the mean over the outer folds of the C-index or the AUROC."""
        scores = torch.from_numpy(self.scores)[:, None]
        by_fold = [outcome[test].compute_concordance(scores[test]) for test in splits.test_masks]
        return float(torch.cat(by_fold).mean())


def run_nested_glmnet(x: np.ndarray, outcome: Outcome, splits: NestedSplits) -> NestedLassoResult:
    """Run ``cv.glmnet`` in each outer fold, and predict at ``lambda.min``."""
    y, events = outcome.values.numpy(), np.full(len(x), -1)
    if isinstance(outcome, SurvivalOutcome):
        # glmnet refuses a time of zero, and the partial likelihood depends on the ranks only.
        y, events = rankdata(y, method="dense"), outcome.events.numpy()
    folds = splits.test_masks.numpy().argmax(0)
    table = np.column_stack([y, events, folds, SimpleImputer().fit_transform(x)])
    seconds, numbers = run_r("glmnet", "nested_lasso", table)
    return NestedLassoResult(seconds, numbers[: -len(x)], numbers[-len(x) :])


def fit_outer_fold(
    fit_path: PathFitter, x: np.ndarray, outcome: Outcome, splits: NestedSplits, fold: OuterFold
) -> np.ndarray:
    """Return the test scores of ``fold``, at the penalty with the least loss in its inner folds."""
    train = splits.train[fold.test.fit_index]
    penalties = _compute_max_penalty(x[train], outcome[train]) * PENALTY_FRACTIONS

    def compute_scores(split) -> np.ndarray:
        mask = splits.train[split.fit_index]
        scaler = StandardScaler().fit(x[mask])
        with warnings.catch_warnings(action="ignore"):
            path = fit_path(np.asfortranarray(scaler.transform(x[mask])), outcome[mask], penalties)
        return scaler.transform(x[split.rows]) @ path

    losses = 0
    for split in fold.inner:
        scores = torch.from_numpy(compute_scores(split)).T[:, :, None]
        scores = torch.nn.functional.pad(scores, (outcome.output_count - 1, 0))
        losses += outcome[torch.from_numpy(split.rows)].compute_mean_loss(scores, True)
    return compute_scores(fold.test)[:, int(losses.argmin())]


def _compute_max_penalty(x: np.ndarray, outcome: Outcome) -> float:
    scores = torch.zeros(len(x), outcome.output_count, dtype=torch.float64, requires_grad=True)
    outcome.compute_losses(scores).mean().backward()
    return float(np.abs(scores.grad[:, -1].numpy() @ StandardScaler().fit_transform(x)).max())


def fit_skglm_path(x: np.ndarray, outcome: Outcome, penalties: np.ndarray) -> np.ndarray:
    from skglm.datafits import Cox, Logistic
    from skglm.penalties import L1
    from skglm.solvers import ProxNewton

    is_survival, values = isinstance(outcome, SurvivalOutcome), outcome.values.double().numpy()
    y = np.column_stack([values, outcome.events]) if is_survival else 2 * values - 1
    solver = ProxNewton(fit_intercept=not is_survival)
    weights, path = np.zeros(x.shape[1] + solver.fit_intercept), []
    for penalty in penalties:
        predictors = x @ weights[: x.shape[1]] + weights[x.shape[1] :].sum()
        datafit = Cox() if is_survival else Logistic()
        weights = solver.solve(x, y, datafit, L1(penalty), weights.copy(), predictors)[0]
        path.append(weights[: x.shape[1]])
    return np.column_stack(path)


def fit_coxnet_path(x: np.ndarray, outcome: SurvivalOutcome, penalties: np.ndarray) -> np.ndarray:
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    y = np.rec.fromarrays([outcome.events.numpy(), outcome.values.numpy()])
    path = CoxnetSurvivalAnalysis(l1_ratio=1.0, alphas=penalties).fit(x, y).coef_
    # The path ends early once the fit is saturated.
    return np.pad(path, ((0, 0), (0, len(penalties) - path.shape[1])), mode="edge")
