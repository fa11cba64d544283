"""The wording of a report that depends on the kind of outcome."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.cohort import Cohort
from tbio.data.outcome import Outcome, SurvivalOutcome
from tbio.report.metrics import describe_metrics
from tbio.report.verdict import describe_contrast, format_class_sizes


@dataclass(frozen=True)
class OutcomeText:
    task: str  # what a signature does, as a verb phrase
    regression: str
    metrics: str
    averaging: str
    distribution: str


def describe_outcome(cohort: Cohort) -> OutcomeText:
    y, name = cohort.y, cohort.outcome_name
    if len(cohort.classes):
        return OutcomeText(
            f"tells {describe_contrast(cohort.classes)}",
            "logistic regression",
            describe_metrics(cohort.classes),
            "Counts are pooled over folds; AUROC and AUPRC are averaged over them",
            format_class_sizes(cohort.labels),
        )
    if isinstance(cohort.outcome, SurvivalOutcome):
        return OutcomeText(
            "predicts survival",
            "Cox regression",
            "Harrell's C-index is how often, of two patients"
            f"{'' if cohort.batches is None else ' in one batch'}, the one whose event came first "
            "has the higher risk score. It is 0.5 by chance.",
            "The C-index is averaged over folds",
            f"Survival: {int(cohort.outcome.events.sum()):,} events among {len(y):,} samples.",
        )
    return OutcomeText(
        f"predicts '{name}'" if name else "predicts the outcome",
        "linear regression",
        "R² is the fraction of the variance that is predicted, and is 0 for the mean.",
        "R² is pooled over folds; Spearman's r is averaged over them",
        f"Outcome: {len(y):,} values from {y.min():g} to {y.max():g}, with SD {y.std(ddof=1):.3g}.",
    )


def group_rows(outcome: Outcome, classes: NDArray[Any]) -> tuple[NDArray[np.intp], list[str]]:
    """Return each row's class, tertile or event status, and the names of those groups."""
    if isinstance(outcome, SurvivalOutcome):
        return outcome.events.long().numpy(), ["censored", "event"]
    y = outcome.values.numpy()
    if len(classes):
        return y, [str(name) for name in classes]
    groups = pd.Series(y).groupby(np.quantile(y, [1 / 3, 2 / 3]).searchsorted(y))
    names = [f"{values.min():.3g} to {values.max():.3g}" for _, values in groups]
    return np.array(groups.ngroup()), names
