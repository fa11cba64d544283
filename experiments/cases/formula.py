"""The default signature study, and the kernels that only it uses."""

from functools import partial

import numpy as np
import torch

import tbio
from experiments.cases.signature import simulate_matrix
from tbio.data.dataset import as_tensor
from tbio.kernels.statistics.batch_correction import correct_batches
from tbio.kernels.statistics.moderated import analyze_variance, moderate_variances


def run_default_study(kind: str, device: str, full: bool) -> np.ndarray:
    """Even the small matrix has more features than the pool of `tbio.Distill`."""
    x, y = simulate_matrix(*((200, 20_000) if full else (24, 300)))
    if kind == "survival":
        y = tbio.Survival(np.arange(len(y)) % 7 + 5 * (1 - y), np.arange(len(y)) % 5 > 0)
    options = {} if full else {"max_features": 3, "random_draws": 2, "half_samples": 4}
    result = tbio.find_signature(x, y, device=device, **options)
    signature = result.signature[["coefficient", "selection_frequency", "q_value"]]
    return np.r_[result.held_out[result.headline_metric], signature.to_numpy().ravel()]


def run_moderated_test(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((200, 20_000) if full else (24, 12)))
    rows = np.arange(len(y))
    arrays = x, np.sin(rows)[:, None], np.eye(2)[y], rows // 4
    analysis = analyze_variance(*(as_tensor(a, torch.device(device)) for a in arrays), len(y) // 4)
    return torch.stack(moderate_variances(analysis)).cpu().numpy()


def run_batch_correction(device: str, full: bool) -> np.ndarray:
    x = simulate_matrix(*((500, 20_000) if full else (24, 12)))[0]
    batches = torch.from_numpy(np.digitize(np.arange(len(x)), [4, len(x) // 2]))
    return correct_batches(as_tensor(x, torch.device(device)), batches, batches < 2).cpu().numpy()


CASES = {
    "default study, classes": (partial(run_default_study, "classes"), 5e-2),
    "default study, survival": (partial(run_default_study, "survival"), 5e-2),
    "moderated test": (run_moderated_test, 1e-6),
    "batch correction": (run_batch_correction, 1e-9),
}
