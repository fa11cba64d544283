"""The result fields that the signature and comparison studies share."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.cohort import Cohort
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.metric_names import METRIC_LABELS
from tbio.evaluation.technical import TechnicalCheck
from tbio.studies.result import StudyResult


@dataclass(frozen=True, repr=False, kw_only=True)
class SelectionResult(StudyResult):
    """A selected signature and its evaluation, besides the fields of `StudyResult`.

    Attributes
    ----------
    signature, ranking : pandas.DataFrame
        The selected features and all features, best first.
    predictions : pandas.DataFrame
        The held-out prediction of each row in each repeat.
    random_aurocs : numpy.ndarray
        The headline metric of each random signature.
    differences : dict of PairedDifference
        The difference from the baselines ``majority``, ``random`` and ``technical``.
    technical : TechnicalCheck
        Whether per-sample technical statistics may account for the signal.
    cohort : Cohort
        The prepared input.
    """

    signature: pd.DataFrame
    ranking: pd.DataFrame
    predictions: pd.DataFrame
    random_aurocs: NDArray[np.float64]
    differences: dict[str, PairedDifference]
    technical: TechnicalCheck
    cohort: Cohort

    @property
    def classes(self) -> NDArray[Any]:
        """The classes in the order of the probabilities; of two, the second is the positive one."""
        return self.cohort.classes

    @property
    def headline_metric(self) -> str:
        """The key of ``held_out`` that the verdict quotes."""
        return self.cohort.outcome.headline_metric

    def format_headline(self) -> str:
        """Return the held-out headline metric with its 95% interval."""
        metric = self.headline_metric
        value, (low, high) = self.held_out[metric], self.held_out_interval[metric]
        return f"held-out {METRIC_LABELS[metric]} {value:.3f} ({low:.3f} to {high:.3f})"
