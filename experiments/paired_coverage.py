"""How often a league's paired interval holds 0 when two methods are equally good.

The two rankers each see one half of the features, with as many planted genes in each, so their
errors are as unrelated as they can be.
"""

from dataclasses import replace

import numpy as np

import tbio
from tbio.data.ranking import Ranking

SAMPLE_COUNT, FEATURE_COUNT, PLANTED_COUNT, COHORT_COUNT = 50, 400, 5, 100


class ParityFilter(tbio.Filter):
    """Correlation, with the columns of one parity first."""

    def __init__(self, parity: int) -> None:
        super().__init__()
        self.parity = parity

    def rank_batch(self, data, masks, runtime) -> list[Ranking]:
        rankings = super().rank_batch(data, masks, runtime)
        reorderings = [
            (ranking.order % 2 != self.parity).argsort(stable=True) for ranking in rankings
        ]
        return [
            replace(ranking, order=ranking.order[indices])
            for ranking, indices in zip(rankings, reorderings, strict=True)
        ]


def main() -> None:
    y, rankers = np.arange(SAMPLE_COUNT) % 2, {"even": ParityFilter(0), "odd": ParityFilter(1)}
    for shift in (0, 0.8, 1.5):
        covered = 0
        for seed in range(COHORT_COUNT):
            x = np.random.default_rng(seed).normal(size=(SAMPLE_COUNT, FEATURE_COUNT))
            x[:, : 2 * PLANTED_COUNT] += shift * y[:, None]
            result = tbio.compare_methods(
                x, y, rankers, [tbio.SVM()], max_features=40, random_draws=1, published_folds=3
            )
            odd = result.league.set_index("ranker").loc["odd"]
            covered += odd.difference_low <= 0 <= odd.difference_high
        print(f"Genes shifted by {shift}: {covered} of {COHORT_COUNT} intervals hold 0", flush=True)


if __name__ == "__main__":
    main()
