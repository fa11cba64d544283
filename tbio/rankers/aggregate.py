"""Rank aggregation, and the sharing of computation between rankers."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.ranking import Ranking
from tbio.execution.runtime import Runtime
from tbio.rankers.base import Ranker, create_ranker
from tbio.registry import FILTERS, METHODS

_MEMBER_NAMES = tuple(name for name in METHODS["ranker"] if name != "aggregate")
_FIXED_POINT_SCALE = 2**40


class RankAggregate(Ranker):
    """Select the features with the lowest geometric mean of their ranks under several rankers.

    Ties keep the order of the first ranker.

    Parameters
    ----------
    rankers : sequence of estimators or str, default=None
        Rankers to aggregate: estimators that score features, or names such as "chi2" or "mcfs".
        None uses all seven filters.
    k : int or "all", default=50
        Number of features that ``transform`` keeps.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Reciprocal of the geometric mean rank.
    order_ : ndarray of shape (n_features,)
        Column indices, best first.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.random.default_rng(0).normal(size=(40, 5)), np.repeat([0, 1], 20)
    >>> X[:, 3] += 5 * y
    >>> ranker = tbio.RankAggregate(["correlation", "relieff"], k=1).fit(X, y)
    >>> ranker.get_support(indices=True).tolist()
    [3]
    """

    outcome_kinds = ("classes", "continuous", "survival")

    def __init__(
        self, rankers: Sequence[Any] | None = None, k: int | str = 50, device: str = "auto"
    ) -> None:
        self.rankers = rankers
        self.k = k
        self.device = device

    def supports_outcome(self, kind: str) -> bool:
        return all(member.supports_outcome(kind) for member in self.list_members())

    def check_settings(self) -> None:
        super().check_settings()
        members = FILTERS if self.rankers is None else self.rankers
        is_valid = isinstance(members, Sequence | dict) and len(members) > 0
        is_valid = is_valid and all(hasattr(m, "fit") or m in _MEMBER_NAMES for m in members)
        self._require("rankers", is_valid, f"a list of estimators or of {', '.join(_MEMBER_NAMES)}")
        for member in self.list_members():
            member.check_settings()

    def list_members(self) -> list[Ranker]:
        # A Ranker is not copied, so that `rank_together` recognises it by its identity.
        members = FILTERS if self.rankers is None else self.rankers
        return [each if isinstance(each, Ranker) else create_ranker(each) for each in members]

    def describe(self) -> str:
        names = [getattr(member, "method", type(member).__name__) for member in self.list_members()]
        return f"the geometric mean of their ranks under {', '.join(names)}"

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        return rank_together([self], data, masks, runtime)[0]


def rank_together(
    rankers: Sequence[Ranker],
    data: Dataset,
    masks: Tensor,
    runtime: Runtime,
    known: Mapping[Ranker, list[Ranking]] | None = None,
) -> list[list[Ranking]]:
    """Return each ranker's ranking per mask, reusing duplicates and those in ``known``."""
    computed = {_get_cache_key(ranker): rankings for ranker, rankings in (known or {}).items()}
    groups = [ranker.list_members() or [ranker] for ranker in rankers]
    missing: dict[type[Ranker], dict[object, Ranker]] = {}
    for member in chain.from_iterable(groups):
        if (key := _get_cache_key(member)) not in computed:
            missing.setdefault(type(member), {})[key] = member
    for ranker_class, members in missing.items():
        rankings = ranker_class.rank_jointly(list(members.values()), data, masks, runtime)
        computed.update(zip(members, rankings, strict=True))
    by_group = [[computed[_get_cache_key(member)] for member in group] for group in groups]
    return [
        list(map(_aggregate_rankings, *result)) if ranker.list_members() else result[0]
        for ranker, result in zip(rankers, by_group, strict=True)
    ]


def _get_cache_key(ranker: Ranker) -> object:
    """Return a key that is equal for rankers with the same scalar parameters."""
    settings = ranker.get_params(deep=False)
    are_scalar = all(isinstance(value, str | float | int | None) for value in settings.values())
    return (type(ranker), *settings.items()) if are_scalar else id(ranker)


def _aggregate_rankings(*rankings: Ranking) -> Ranking:
    # Integers add up to the same sum in any order, so equal sets of ranks tie.
    logs = torch.stack([ranking.order.argsort() for ranking in rankings]).double().log1p_()
    scores = logs.mul_(_FIXED_POINT_SCALE).round_().mean(0).div_(-_FIXED_POINT_SCALE).exp_()
    scores[torch.stack([ranking.scores.isnan() for ranking in rankings]).all(0)] = torch.nan
    first = rankings[0].order
    order = first[scores.nan_to_num()[first].argsort(descending=True, stable=True)]
    caveat = next((ranking.caveat for ranking in rankings if ranking.caveat), None)
    return Ranking(scores, order, int((~scores.isnan()).sum()), caveat)
