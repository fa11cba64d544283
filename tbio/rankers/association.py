"""Univariate associations of features with an outcome, and rankings that carry them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from tbio.data.ranking import Ranking, Screening
from tbio.data.training import TrainingSet


@dataclass(frozen=True)
class UnivariateAssociation:
    """By column of the data: absolute correlation and its p-value, NaN if screened out."""

    screening: Screening
    scores: Tensor
    p_values: Tensor
    is_spearman: bool = False

    def build_ranking(self, scores: Tensor, max_p: float | None) -> Ranking:
        """Rank by other ``scores``, with the features below ``max_p`` ahead of the rest."""
        all_usable = self.screening.columns
        (scored,) = scores[all_usable].isfinite().nonzero(as_tuple=True)
        screening = replace(
            self.screening,
            columns=all_usable[scored],
            correlation=self.screening.correlation[scored],
        )
        ranking = screening.build_ranking(scores[screening.columns])
        if max_p is None:
            return ranking
        passes = (self.p_values.cpu() < max_p) & ranking.scores.isfinite()
        return replace(ranking, order=ranking.order[(~passes[ranking.order]).argsort(stable=True)])


@dataclass(frozen=True)
class DetailedRanking:
    """A ranking, with what a permutation test needs to recompute its scores."""

    ranking: Ranking
    association: UnivariateAssociation
    # The float32 ``[columns]`` from which `rescore` computes the ranking's scores.
    base_scores: Tensor
    # Maps ``[batch, columns]`` to the same shape. It holds no reference to the ranker or the data.
    rescore: Callable[[Tensor], Tensor] = torch.clone
    # The parameters that were selected in inner folds.
    selected_parameters: Mapping[str, float] = field(default_factory=dict)


def compute_univariate_association(
    training: TrainingSet, *, ranked: bool = False
) -> UnivariateAssociation:
    """Associate each column with the outcome of the training rows.

    With three or more classes, one-against-rest correlations are weighted by class frequency.
    """
    screening, outcome = training.screening, training.outcome
    contrasts = outcome.list_contrasts()
    if outcome.kind == "classes" and not ranked:
        strength = screening.correlation.double()
    else:
        signed = torch.stack(
            [contrast.compute_associations(training.x, ranked=ranked) for contrast in contrasts]
        )
        if len(contrasts) > 1:
            signed *= outcome.values.bincount(minlength=len(contrasts))[:, None] / len(outcome)
        strength = signed.abs_().sum(0).double()
    result = strength.new_full((2, screening.n_features), torch.nan)
    result[:, screening.columns] = torch.stack([strength, contrasts[0].compute_p_values(strength)])
    return UnivariateAssociation(screening, result[0], result[1], ranked)
