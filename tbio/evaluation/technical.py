"""Whether per-sample technical statistics can account for a signature's held-out scores."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.predictions import FoldPredictions


@dataclass(frozen=True)
class TechnicalCheck:
    """The signature against the technical baseline, in the headline metric."""

    difference: PairedDifference
    baseline_interval: tuple[float, float]
    adjusted_value: float  # of the signature's scores, with the statistics regressed out
    adjusted_interval: tuple[float, float]
    chance_level: float = 0.5

    @property
    def possible_artefact(self) -> bool:
        """Whether the baseline predicts the label and the signature does not beat it."""
        return self.baseline_interval[0] > self.chance_level and not self.difference.beats_baseline


def check_technical_signal(
    bootstrap: Bootstrap, baseline: FoldPredictions, statistics: NDArray[np.float64]
) -> TechnicalCheck:
    """Compare with ``baseline``, a model of ``statistics[rows, columns]`` on the same folds."""
    held_out, outcome = bootstrap.predictions, baseline.outcome
    metric = outcome.headline_metric
    # The baseline's probabilities let the regression follow scores that saturate.
    regressors = np.hstack([statistics[held_out.rows.numpy()], baseline.scores.softmax(1).numpy()])
    residuals = _compute_residuals(outcome.center_scores(held_out.scores).numpy(), regressors)
    adjusted = replace(held_out, scores=residuals)
    baseline_bootstrap = bootstrap.with_predictions(baseline)
    return TechnicalCheck(
        bootstrap.compare(baseline_bootstrap),
        baseline_bootstrap.intervals[metric],
        adjusted.summarize_metrics()[metric],
        bootstrap.with_predictions(adjusted).intervals[metric],
        outcome.chance_level,
    )


def _compute_residuals(targets: NDArray[np.float64], regressors: NDArray[np.float64]) -> Tensor:
    """Return the least-squares residuals of ``targets``. The outcome is not used."""
    design = np.column_stack([np.ones(len(regressors)), regressors - regressors.mean(0)])
    return torch.from_numpy(targets - design @ np.linalg.lstsq(design, targets, rcond=1e-9)[0])
