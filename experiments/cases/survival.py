"""The survival kernels, and the analyses around a signature that use them."""

import numpy as np
import torch

import tbio
from experiments.cases.signature import simulate_matrix
from tbio.data.dataset import as_tensor
from tbio.kernels.statistics.survival import (
    compute_concordance,
    compute_cox_scores,
    compute_log_rank,
    compute_median_times,
    fit_kaplan_meier,
)


def simulate_follow_up(device: str, samples: int, genes: int, batch: int) -> list[torch.Tensor]:
    """Values, tied times, events and a batch of row masks."""
    rng = np.random.default_rng(0)
    time, event = rng.exponential(20, samples).round(), rng.random(samples) < 0.6
    arrays = simulate_matrix(samples, genes)[0], time, event, rng.random((batch, samples)) < 0.7
    return [as_tensor(array, torch.device(device)) for array in arrays]


def run_cox(device: str, full: bool) -> np.ndarray:
    return (
        compute_cox_scores(
            *simulate_follow_up(device, *((200, 20_000, 16) if full else (20, 12, 3)))
        )
        .cpu()
        .numpy()
    )


def compute_curves(device: str, full: bool) -> np.ndarray:
    _, time, event, masks = simulate_follow_up(device, *((1000, 10, 500) if full else (20, 10, 3)))
    members = torch.stack([masks, ~masks], 1)
    fitted = fit_kaplan_meier(members, time, event)
    results = [
        *compute_log_rank(members, time, event),
        *fitted,
        compute_median_times(fitted).nan_to_num(),
    ]
    return torch.cat([part.flatten() for part in results]).cpu().numpy()


def compute_c_index(device: str, full: bool) -> np.ndarray:
    x, time, event, masks = simulate_follow_up(device, *((300, 200, 200) if full else (20, 10, 10)))
    return compute_concordance(x.T.nan_to_num(), time, event, masks).cpu().numpy()


def run_checked_study(device: str, full: bool) -> np.ndarray:
    x, y = simulate_matrix(*((200, 5000) if full else (24, 12)))
    rng, genes = np.random.default_rng(0), [f"x{number}" for number in range(12)]
    result = tbio.find_signature(
        x, y, gene_list=genes[:4], batches=np.arange(len(y)) // 2 % 3,
        covariates=rng.normal(size=(len(y), 2)), random_draws=2, device=device,
    )  # fmt: skip
    survival = {"time": rng.exponential(size=len(y)), "event": rng.random(len(y)) < 0.7}
    explained = tbio.explain_signature(result, gene_sets={"set": genes[2:6]}, **survival)
    evaluation = tbio.evaluate_predictor(result, x + 3, y, device=device, **survival)
    aurocs = [
        part["auroc"]
        for part in (result.batch.left_out, result.covariates.gain, evaluation.held_out)
    ]
    return np.r_[aurocs, explained.gene_survival.tests.p_value, explained.enrichment.p_value]


CASES = {
    "Cox scores": (run_cox, 1e-8),
    "log-rank and Kaplan-Meier": (compute_curves, 1e-8),
    "concordance": (compute_c_index, 1e-9),
    "checked and explained study": (run_checked_study, 5e-2),
}
