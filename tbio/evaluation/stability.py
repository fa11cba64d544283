"""Stability selection (Meinshausen and Bühlmann 2010): rankings of half-samples of patients."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import clone
from torch import Tensor

from tbio.data.calibration import Floats
from tbio.data.dataset import Dataset
from tbio.data.outcome import Outcome
from tbio.data.splits import Indices, assign_round_robin, get_patient_strata
from tbio.execution.runtime import Runtime
from tbio.rankers.base import Ranker


def draw_half_samples(outcome: Outcome, patients: Indices, count: int, seed: int) -> Tensor:
    """Return ``count`` masks ``[count, rows]``, in complementary pairs, stratified by outcome."""
    _, first_rows, patient_of_row = np.unique(patients, return_index=True, return_inverse=True)
    strata, rng = (
        get_patient_strata(outcome.strata, patients)[first_rows],
        np.random.default_rng(seed),
    )
    masks: list[NDArray[np.bool_]] = []
    while len(masks) < count:
        half = assign_round_robin(strata, 2, rng.permutation(len(strata)))[patient_of_row]
        masks += [half == 0, half == 1]
    return torch.from_numpy(np.stack(masks[:count]))


def compute_selection_frequencies(
    ranker: Ranker, data: Dataset, size: int, count: int, seed: int, runtime: Runtime
) -> Floats:
    """Return the fraction of ``count`` half-samples that rank each feature in the top ``size``."""
    if "picks" in ranker.get_params(deep=False):
        # A greedy ranker's later picks do not change its earlier ones.
        ranker = clone(ranker).set_params(picks=size)
    masks = draw_half_samples(data.outcome, data.patients, count, seed)
    selected = torch.cat(ranker.select_batch(data, masks, size, runtime))
    return (selected.bincount(minlength=data.x.shape[1]).double() / count).numpy()
