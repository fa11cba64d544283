"""The kernels of the signature study."""

from functools import lru_cache, partial

import numpy as np
import torch
from sklearn.model_selection import LeaveOneOut, StratifiedKFold

import tbio
from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.metrics import compute_confusion_metrics, compute_ranking_metrics
from tbio.models.base import FoldBatch


@lru_cache(2)
def simulate_matrix(samples: int, features: int, classes: int = 2) -> tuple[np.ndarray, np.ndarray]:
    """Rounded values, so that there are ties, with a few missing and ten that matter."""
    rng = np.random.default_rng(0)
    y = np.arange(samples) % classes
    x = rng.normal(size=(samples, features))
    x[:, :10] += y[:, None]
    x[rng.random(x.shape) < 0.01] = np.nan
    return x.round(3), y


def run_correlation(device: str, full: bool) -> np.ndarray:
    return (
        tbio.Filter(device=device)
        .fit(*simulate_matrix(*((200, 100_000) if full else (20, 30))))
        .scores_
    )


def run_mcfs(classes: int, device: str, full: bool) -> np.ndarray:
    shape = ((50, 50_984) if classes == 2 else (150, 2000)) if full else (30, 40)
    fitted = tbio.MCFS(device=device).fit(*simulate_matrix(*shape, classes))
    return np.r_[fitted.scores_, fitted.interdependencies_.weight.mean()]


def score_svm_prefixes(kernel: str, classes: int, device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((50, 500 if kernel == "rbf" else 100) if full else (15, 7)), classes)
    runtime = Runtime.create(device)
    data = Dataset(
        as_tensor(x, runtime.device), ClassOutcome(as_tensor(y, runtime.device), classes)
    )
    test = torch.eye(len(y), dtype=torch.bool, device="cpu")
    columns = torch.arange(x.shape[1], device="cpu").expand(len(y), -1)
    batch = FoldBatch(~test, test, columns, tuple(range(1, x.shape[1] + 1)))
    return torch.stack(tbio.SVM(kernel).score_batch(data, batch, runtime)).numpy()


def fit_multiclass_svm(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((1000, 100) if full else (24, 12)), 3)
    model = tbio.SVM(class_weight="balanced", tol=1e-6, device=device).fit(x, y)
    return np.c_[model.pair_decisions(x), model.predict_proba(x)]


def score_tall_svm(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((2096, 100) if full else (60, 4)), 5)
    return tbio.ifs_curve(tbio.SVM(device=device), x, y, StratifiedKFold(5))["auroc"].to_numpy()


def compute_ifs_curve(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((50, 500) if full else (12, 6)))
    return tbio.ifs_curve(tbio.SVM(device=device), x, y, LeaveOneOut())["auroc"].to_numpy()


def compute_metrics(device: str, full: bool) -> np.ndarray:
    n, rng = 2000 if full else 20, np.random.default_rng(0)
    arrays = rng.normal(size=(n, 3)).round(1), np.arange(n) % 3, rng.poisson(size=(n, n)) * 1.0
    scores, y, weights = (as_tensor(array, torch.device(device)) for array in arrays)
    results = compute_ranking_metrics(scores, y, weights) | compute_confusion_metrics(
        scores.argmax(1), y, weights, 3
    )
    return torch.stack(list(results.values())).cpu().numpy()


def run_nested_study(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((50, 50_984) if full else (20, 30)))
    result = tbio.find_signature(
        x, y, tbio.MCFS(), "svm", device=device, random_draws=50 if full else 3
    )
    return np.r_[result.held_out["auroc"], result.predict_proba(x)[:, 1]]


CASES = {
    "correlation": (run_correlation, 1e-6, 100_000),
    "MCFS, two classes": (partial(run_mcfs, 2), 1e-6, 112_795),
    "MCFS, three classes": (partial(run_mcfs, 3), 1e-6),
    "SVM prefixes, RBF": (partial(score_svm_prefixes, "rbf", 2), 2e-2, 25_000),
    "SVM prefixes, linear": (partial(score_svm_prefixes, "linear", 2), 2e-2),
    "SVM prefixes, polynomial": (partial(score_svm_prefixes, "poly", 2), 2e-2),
    "SVM, three classes": (fit_multiclass_svm, 1e-3),
    "SVM prefixes, many rows": (score_tall_svm, 1e-2, 5000),
    "IFS curve": (compute_ifs_curve, 2e-2),
    "metrics": (compute_metrics, 1e-9),
    "nested study": (run_nested_study, 5e-2, None, 10),
}
