"""Batch correction inside folds: each fit gets the values as its own training rows correct them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.ranking import Ranking
from tbio.data.splits import Indices
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.batch_correction import correct_batches
from tbio.models.base import FoldBatch, Model
from tbio.rankers.aggregate import rank_together
from tbio.rankers.base import Ranker


@dataclass(frozen=True, kw_only=True)
class CorrectedDataset(Dataset):
    """``x`` is corrected from all rows, for the fits that have no test rows."""

    uncorrected: Tensor
    batch_codes: Tensor  # on the CPU

    @classmethod
    def from_dataset(cls, data: Dataset, batches: Indices) -> "CorrectedDataset":
        codes = torch.from_numpy(batches)
        corrected = replace(data, x=correct_batches(data.x, codes, data.all_rows_mask[0]))
        values = {field.name: getattr(corrected, field.name) for field in fields(Dataset)}
        return cls(**values, uncorrected=data.x, batch_codes=codes)

    def correct_for_fit(self, train: Tensor, columns: Tensor | slice = slice(None)) -> Tensor:
        return correct_batches(self.uncorrected, self.batch_codes, train, columns)


def _map_fits[Result](
    function: Callable[[Tensor, Tensor, Runtime], list[Result]], masks: Tensor, runtime: Runtime
) -> list[Result]:
    """Return a result for each of ``masks``, calling ``function`` once for each distinct one.

    ``function`` takes that mask, and the indices at which it occurs.
    """
    distinct, codes = masks.unique(dim=0, return_inverse=True)
    silent = runtime.to_silent()

    def run_fits(code: int) -> list[Result]:
        return function(distinct[code], (codes == code).nonzero()[:, 0], silent)

    results = [iter(part) for part in runtime.map(run_fits, range(len(distinct)))]
    return [next(results[code]) for code in codes.tolist()]


def rank_folds(ranker: Ranker, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
    """Run `Ranker.rank_batch`, with any batch correction inside each fit."""
    return rank_folds_together([ranker], data, masks, runtime, {})[0]


def rank_folds_together(
    rankers: Sequence[Ranker],
    data: Dataset,
    masks: Tensor,
    runtime: Runtime,
    known: Mapping[Ranker, list[Ranking]],
) -> list[list[Ranking]]:
    """Run `rank_together`, with any batch correction inside each fit."""
    if not isinstance(data, CorrectedDataset):
        return rank_together(rankers, data, masks, runtime, known)

    def rank_fits(mask: Tensor, fits: Tensor, stage: Runtime) -> list[list[Ranking]]:
        subset = {ranker: [rankings[i] for i in fits] for ranker, rankings in known.items()}
        corrected = replace(data, x=data.correct_for_fit(mask))
        by_ranker = rank_together(rankers, corrected, masks[fits], stage, subset)
        return list(map(list, zip(*by_ranker, strict=True)))

    return list(map(list, zip(*_map_fits(rank_fits, masks, runtime), strict=True)))


def score_folds(model: Model, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
    """Run `Model.score_batch`, with any batch correction inside each fit."""
    if not isinstance(data, CorrectedDataset):
        return model.score_batch(data, batch, runtime)

    def score_fits(mask: Tensor, fits: Tensor, stage: Runtime) -> list[Tensor]:
        used, columns = batch.columns[fits].unique(return_inverse=True)
        x = data.correct_for_fit(mask, used.to(data.x.device))
        folds = FoldBatch(batch.train[fits], batch.test[fits], columns, batch.sizes)
        return model.score_batch(replace(data.select_columns(used), x=x), folds, stage)

    return _map_fits(score_fits, batch.train, runtime)
