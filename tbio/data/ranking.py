"""Orders of features: a ranker's result, and the univariate screening that breaks its ties."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tbio.kernels.columns import gather_flat


def build_descending_keys(values: Tensor) -> Tensor:
    """Return integer keys for a descending sort, which is ten times as fast as on floats."""
    dtype = torch.int32 if values.dtype == torch.float32 else torch.int64
    bits = (0 - values).nan_to_num_(nan=-torch.inf).view(dtype)
    return bits ^ (bits >> torch.iinfo(dtype).bits - 1 & torch.iinfo(dtype).max)


def sort_columns_by_keys(columns: Tensor, keys: Tensor) -> Tensor:
    """Sort ``columns[..., n]`` stably by each of ``keys[batch, n]``, which are in their order."""
    # Only one dimension gets the radix sort.
    return columns.expand_as(keys).gather(1, keys.squeeze(0).argsort(stable=True).view_as(keys))


@dataclass(frozen=True)
class Ranking:
    """Every feature's score (NaN if it was screened out), and the features from best to worst."""

    scores: Tensor
    order: Tensor
    n_usable: int
    caveat: str | None = None

    @classmethod
    def from_batch(cls, scores: Tensor, tie_order: Tensor) -> list["Ranking"]:
        """Rank by each of ``scores[batch, columns]``. ``tie_order[..., columns]`` breaks ties."""
        ordered = scores.gather(1, tie_order.expand_as(scores)).nan_to_num_(nan=-torch.inf)
        orders = sort_columns_by_keys(tie_order, build_descending_keys(ordered)).cpu()
        scores = scores.cpu().double()
        return list(map(cls, scores, orders, (~scores.isnan()).sum(1).tolist()))

    def promote_columns(self, columns: Sequence[int]) -> "Ranking":
        """Move ``columns`` to the front, and count even screened-out ones as usable."""
        if not len(columns):
            return self
        is_promoted = torch.isin(self.order, self.order.new_tensor(columns))
        return replace(
            self,
            order=torch.cat([self.order[is_promoted], self.order[~is_promoted]]),
            n_usable=self.n_usable + int(is_promoted[self.n_usable :].sum()),
        )

    def select_top(self, size: int, forced_columns: Sequence[int]) -> Tensor:
        """Return ``forced_columns`` and then the best usable columns, at most ``size`` in all."""
        ranking = self.promote_columns(forced_columns)
        return ranking.order[: min(size, ranking.n_usable)].clone()


@dataclass(frozen=True)
class Screening:
    """The usable features of a training set, by descending univariate score (``correlation``)."""

    columns: Tensor
    correlation: Tensor
    n_features: int

    def build_ranking(self, scores: Tensor, caveat: str | None = None) -> Ranking:
        """Rank by one score per entry of ``columns``, so that correlation breaks the ties."""
        scores = scores if scores.dtype == torch.float32 else scores.double()
        all_scores = scores.new_full((self.n_features,), torch.nan, dtype=torch.float64)
        all_scores.scatter_(0, self.columns, scores.double())
        order = self.columns
        if scores is not self.correlation:
            order = gather_flat(order, build_descending_keys(scores).argsort(stable=True))
        if len(order) < self.n_features:
            order = torch.cat([order, all_scores.isnan().nonzero()[:, 0]])
        return Ranking(all_scores.cpu(), order.to("cpu", copy=True), len(self.columns), caveat)


@dataclass(frozen=True)
class BatchScreening:
    """The `Screening` of several masks. Both tensors are ``[masks, columns]``."""

    order: Tensor  # the usable columns by descending correlation, and then the others
    correlation: Tensor  # by column, NaN if it is not usable
    usable_counts: list[int]

    def scatter_to_columns(self, values: Tensor) -> Tensor:
        """Arrange ``values[masks, n]``, which follow the first ``n`` of ``order``, by column."""
        return values.new_zeros(self.order.shape).scatter_(
            1, self.order[:, : values.shape[1]], values
        )

    def build_rankings(self, scores: Tensor) -> list[Ranking]:
        """Rank by ``scores[masks, columns]``, so that correlation breaks the ties."""
        if scores is self.correlation:
            return list(map(Ranking, scores.cpu().double(), self.order.cpu(), self.usable_counts))
        scores = scores.masked_fill(self.correlation.isnan(), torch.nan)
        return Ranking.from_batch(scores, self.order)
