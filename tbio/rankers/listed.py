"""A ranker that puts a user-supplied list of features first."""

import numpy as np
from numpy.typing import NDArray

from tbio.data.ranking import Ranking
from tbio.data.training import TrainingSet
from tbio.rankers.base import Ranker


class ListedFirst(Ranker):
    """Ranks ``columns`` first regardless of the training rows, and the rest by correlation."""

    outcome_kinds = ("classes", "continuous", "survival")

    def __init__(
        self, columns: NDArray[np.intp], k: int | str = "all", device: str = "auto"
    ) -> None:
        self.columns = columns
        self.k = k
        self.device = device

    def _rank_training_set(self, training: TrainingSet) -> Ranking:
        screening = training.screening
        return screening.build_ranking(screening.correlation).promote_columns(self.columns.tolist())
