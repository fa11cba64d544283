"""Minimum redundancy, maximum relevance: Peng, Long and Ding (2005)."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tbio.data.dataset import Dataset
from tbio.data.ranking import Ranking
from tbio.data.training import TrainingBatch
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics import binning
from tbio.kernels.statistics.information import DiscreteVariables
from tbio.kernels.statistics.mrmr import CRITERIA, rank_by_mrmr
from tbio.rankers.base import Ranker, map_training_batches

BINNINGS = ("sd", "width", "integer")
NONE_ASSOCIATED = "no feature reached min_cramers_v, so correlation alone set the order"
_BYTES_PER_VALUE, _SECONDS_PER_VALUE = 64, 1e-7


class MRMR(Ranker):
    """Select features by maximum relevance to the class and minimum mutual redundancy.

    Parameters
    ----------
    k : int or "all", default=50
        Number of features that ``transform`` keeps.
    criterion : {"mid", "miq"}, default="mid"
        How relevance and mean redundancy combine: "mid" is their difference, "miq" their quotient.
    binning : {"sd", "width", "integer"}, default="sd"
        Discretisation of the features. "sd" cuts at the mean plus and minus ``threshold`` standard
        deviations, "width" makes ``bins`` equal-width bins, and "integer" truncates.
    threshold : float, default=1.0
        Distance of the "sd" cuts from the mean, in standard deviations.
    bins : int, default=10
        Number of bins for "width" binning.
    picks : int, default=500
        Number of greedy steps, if larger than ``k``. The other features follow by their score after
        the last step.
    pool : int or None, default=None
        Number of most relevant features that are candidates. None is all; Peng's program uses 500.
    min_cramers_v : float, default=0.0
        Minimum Cramér's V with the class for a feature to be a candidate.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Score at the step that selected the feature, which need not decrease along ``order_``. It is
        -inf for a feature that is not a candidate.
    order_ : ndarray of shape (n_features,)
        Column indices, best first.
    relevance_, relevance_order_ : ndarray of shape (n_features,)
        Mutual information with the class in bits, and the MaxRel order.
    cramers_v_ : ndarray of shape (n_features,)
        Cramér's V of each binned feature with the class.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.random.default_rng(0).normal(size=(40, 5)), np.repeat([0, 1], 20)
    >>> X[:, 3] += 5 * y
    >>> ranker = tbio.MRMR(k=1).fit(X, y)
    >>> ranker.get_support(indices=True).tolist()
    [3]
    """

    def __init__(
        self,
        k: int | str = 50,
        *,
        criterion: str = "mid",
        binning: str = "sd",
        threshold: float = 1.0,
        bins: int = 10,
        picks: int = 500,
        pool: int | None = None,
        min_cramers_v: float = 0.0,
        device: str = "auto",
    ) -> None:
        self.k = k
        self.criterion = criterion
        self.binning = binning
        self.threshold = threshold
        self.bins = bins
        self.picks = picks
        self.pool = pool
        self.min_cramers_v = min_cramers_v
        self.device = device

    def check_settings(self) -> None:
        super().check_settings()
        self._require("criterion", str(self.criterion).lower() in CRITERIA, " or ".join(CRITERIA))
        self._require("binning", self.binning in BINNINGS, f"one of {', '.join(BINNINGS)}")
        self._require_positive("threshold", or_else=0)
        self._require_count("bins", 2)
        self._require_count("picks", 1)
        self._require_count("pool", 1, or_else=None)
        self._require("min_cramers_v", 0 <= self.min_cramers_v <= 1, "between 0 and 1")

    def describe(self) -> str:
        states = {
            "sd": f"three states cut at {self.threshold:g} standard deviations",
            "width": f"{self.bins} bins of equal width",
            "integer": "values cut to whole numbers",
        }[self.binning]
        return f"mRMR (Peng et al. 2005; {self.criterion.upper()}, on {states})"

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        runtime = runtime.plan_workers(_SECONDS_PER_VALUE * data.x.numel() * len(masks))
        return [each for (each,) in map_training_batches(self._rank_masks, data, masks, runtime)]

    def _rank_all_rows(self, data: Dataset, runtime: Runtime) -> Ranking:
        rank, masks = partial(self._rank_masks, with_details=True), data.all_rows_mask
        ((ranking, relevance, association),) = map_training_batches(rank, data, masks, runtime)
        self.relevance_, self.relevance_order_ = relevance.scores.numpy(), relevance.order.numpy()
        self.cramers_v_ = association.scores.numpy()
        return ranking

    def get_feature_details(self) -> dict[str, NDArray[Any]]:
        return {"relevance": self.relevance_, "cramers_v": self.cramers_v_}

    def _rank_masks(
        self, batch: TrainingBatch, *, with_details: bool = False
    ) -> Iterable[tuple[Ranking, ...]]:
        """Return each mask's ranking, and ``with_details`` those by relevance and Cramér's V."""
        screening, variables = batch.screening, self._discretize_batch(batch)
        allowed = is_usable = ~screening.correlation.gather(1, screening.order).isnan()
        if with_details or self.min_cramers_v:
            association = variables.compute_association()
            allowed = is_usable & (association >= self.min_cramers_v)
        picks = max(self.picks, 0 if self.k == "all" else int(self.k))
        criterion = self.criterion.lower()
        lists = rank_by_mrmr(variables, batch.executor, picks, criterion, self.pool, allowed)
        scores = [lists.scores, lists.relevance, association] if with_details else [lists.scores]
        by_column = map(screening.scatter_to_columns, scores)
        rankings, *details = map(screening.build_rankings, by_column)
        columns = screening.order.gather(1, lists.order)[is_usable.gather(1, lists.order)]
        for index, order in enumerate(columns.cpu().split(screening.usable_counts)):
            if rankings[index].scores.isfinite().any():
                rankings[index].order[: len(order)] = order
            elif len(order):
                rankings[index] = replace(rankings[index], caveat=NONE_ASSOCIATED)
        return zip(rankings, *details, strict=True)

    def _discretize_batch(self, batch: TrainingBatch) -> DiscreteVariables:
        """Return each mask's binned columns, in the order of screening."""

        def encode_block(x: Tensor) -> Tensor:
            by_mask = [self._encode_states(x[:n, index]) for index, n in enumerate(batch.sizes)]
            return pad_sequence(by_mask).permute(1, 2, 0)

        states = batch.map_column_blocks(encode_block, _BYTES_PER_VALUE)
        masks = torch.arange(len(states), device=states.device)[:, None]
        indices = (masks * states.shape[1] + batch.screening.order).flatten()
        states = states.flatten(0, 1).index_select(0, indices).view_as(states)
        y = batch.y.masked_fill(batch.y == batch.n_classes, -1).T
        return DiscreteVariables.from_states(states, y, batch.executor)

    def _encode_states(self, values: Tensor) -> Tensor:
        if self.binning == "sd":
            return binning.bin_by_deviation_(values, self.threshold)
        if self.binning == "width":
            return binning.bin_by_width(values, self.bins)
        return binning.bin_by_integer(values)
