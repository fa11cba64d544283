"""The published protocol, which ranks on all rows and is therefore optimistic."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.ranking import Ranking
from tbio.data.splits import assign_folds, build_fold_masks
from tbio.evaluation.nested import SignaturePipeline
from tbio.evaluation.predictions import FoldPredictions
from tbio.execution.runtime import Runtime
from tbio.models.base import FoldBatch
from tbio.settings.common import LEAVE_ONE_OUT

# The default nested folds take 15 fits of every size, so 5 more are at most a quarter of the fits.
# In a cohort this small, the cost of a batch of fits does not depend on their number.
_MAX_LEAVE_ONE_OUT_PATIENTS = 20
_LARGE_COHORT_FOLDS = 5


@dataclass(frozen=True)
class PublishedProtocol:
    """The curve of a ranking fitted on all rows, and its peak (for classes, in accuracy)."""

    curve: pd.DataFrame
    size: int
    peak: FoldPredictions
    n_folds: int

    @classmethod
    def from_scores(
        cls, data: Dataset, batch: FoldBatch, scores: list[Tensor]
    ) -> "PublishedProtocol":
        """Summarise the model's ``scores`` for `draw_published_batch`."""
        predictions = FoldPredictions.from_masks(scores, batch.test, data)
        curve = predictions.compute_curve(batch.sizes)
        peak = int(curve[data.outcome.prediction_metric].argmax())
        return cls(curve, batch.sizes[peak], predictions.select_candidates(peak), len(scores))


def draw_published_batch(
    pipeline: SignaturePipeline, data: Dataset, ranking: Ranking, folds: int | str, seed: int
) -> FoldBatch:
    """Return the fits that cross-validate the model alone on ``folds``."""
    if folds == "auto":
        is_small = len(np.unique(data.patients)) <= _MAX_LEAVE_ONE_OUT_PATIENTS
        folds = LEAVE_ONE_OUT if is_small else _LARGE_COHORT_FOLDS
    rng = np.random.default_rng(seed)
    test = build_fold_masks(assign_folds(data.outcome, data.patients, folds, rng))
    sizes = tuple(size for size in pipeline.sizes if size <= ranking.n_usable)
    return FoldBatch(~test, test, ranking.order[: sizes[-1]].expand(len(test), -1), sizes)


def score_as_published(
    pipeline: SignaturePipeline,
    data: Dataset,
    ranking: Ranking,
    folds: int | str,
    seed: int,
    runtime: Runtime,
) -> PublishedProtocol | None:
    """Run the protocol on ``folds``, or return None if that is ``"none"``."""
    if folds == "none":
        return None
    batch = draw_published_batch(pipeline, data, ranking, folds, seed)
    scores = pipeline.model.score_batch(data, batch, runtime)
    return PublishedProtocol.from_scores(data, batch, scores)
