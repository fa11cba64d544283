"""The signatures that permuted labels select, as the null distribution of enrichment."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from tbio.data.dataset import Dataset
from tbio.data.outcome import Outcome
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.correlation import normalize_columns
from tbio.rankers.base import Ranker

_PERMUTATION_COUNT = 499
_RERUN_PERMUTATION_COUNT = 99
_BYTES_PER_PRODUCT = 12
_SECONDS_PER_RANKED_COLUMN = 5e-6


def select_null_signatures(
    data: Dataset, ranker: Ranker, size: int, seed: int, runtime: Runtime
) -> NDArray[np.intp]:
    """Return the best ``size`` columns of ``data`` for each permutation of its labels.

    Columns are ranked by their correlation with the outcome, which captures co-expression at the
    cost of one matrix product. A ranker that uses a network favours linked genes, so it is rerun.
    """
    rng, outcome, device = np.random.default_rng(seed), data.outcome.to("cpu"), data.x.device
    count = _RERUN_PERMUTATION_COUNT if ranker.uses_network else _PERMUTATION_COUNT
    outcomes = [outcome.permute_rows(data.patients, rng) for _ in range(count)]
    if ranker.uses_network:

        def rank_columns(permuted: Outcome) -> NDArray[np.intp]:
            null = replace(data, outcome=permuted.to(device))
            (ranking,) = ranker.rank_batch(null, data.all_rows_mask, replace(runtime, workers=1))
            return ranking.order[:size].numpy()

        seconds = _SECONDS_PER_RANKED_COLUMN * data.x.shape[1] * count
        return np.stack(runtime.plan_workers(seconds).map(rank_columns, outcomes))
    training = data.build_training_set(data.all_rows_mask[0])
    values = normalize_columns(training.compute_offsets())
    residuals = torch.stack([each.compute_null_residuals() for each in outcomes]).to(values)
    step = runtime.chunk_bytes // (_BYTES_PER_PRODUCT * residuals.shape[1] * values.shape[1]) + 1
    selected = [
        (batch @ values).square_().sum(1).topk(min(size, values.shape[1])).indices
        for batch in residuals.split(step)
    ]
    return training.screening.columns[torch.cat(selected)].cpu().numpy()
