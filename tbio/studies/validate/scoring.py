"""The predictions and metrics of a validation."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from numpy.typing import NDArray

from tbio.data.expression import Floats
from tbio.data.outcome import Outcome
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.intervals import Bootstrap, Intervals
from tbio.evaluation.predictions import FoldPredictions
from tbio.predictor.expression import ExpressionPredictor
from tbio.predictor.predictions import build_prediction_table, convert_to_scores
from tbio.predictor.regression import RegressionPredictor
from tbio.predictor.signature import SignaturePredictor

_RANKING_METRICS = ("auroc", "auprc", "c_index", "spearman")


@dataclass(frozen=True)
class CohortScores:
    fold_predictions: FoldPredictions
    metrics: dict[str, float]
    intervals: Intervals
    baselines: dict[str, dict[str, float]]
    majority_difference: PairedDifference | None  # None without labels of several classes


def score_cohort(
    predictor: SignaturePredictor,
    outputs: Floats,
    outcome: Outcome,
    patients: NDArray[Any],
    is_ranking_only: bool,
    seed: int,
) -> CohortScores:
    """Compute the metrics that are defined; for one class, only the fraction of correct labels."""
    patient_indices, scores = torch.from_numpy(pd.factorize(patients)[0]), torch.from_numpy(outputs)
    rows, has_classes = torch.arange(len(outputs), device="cpu"), outcome.kind == "classes"
    scored = FoldPredictions.from_folds([scores], [rows], outcome, patient_indices)
    if has_classes and not is_ranking_only:
        scored = replace(scored, predicted=torch.from_numpy(predictor.calibration.predict(outputs)))
    bootstrap = Bootstrap(scored, patient_indices, seed)
    metrics, difference = scored.summarize_metrics(), None
    if is_ranking_only:
        metrics = {name: value for name, value in metrics.items() if name in _RANKING_METRICS}
    elif has_classes and not outcome.is_comparable:
        is_negative = outcome.output_count == 2 and outcome.strata[0] == 0
        names = "accuracy", "specificity" if is_negative else "sensitivity"
        metrics = {name: metrics[name] for name in names}
    elif has_classes:
        metrics |= outcome.compute_calibration_metrics(scores)
        difference = bootstrap.compare_with_trivial()

    def select_metrics[Value](values: dict[str, Value]) -> dict[str, Value]:
        return {name: value for name, value in values.items() if name in metrics}

    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined metrics
        intervals = select_metrics(bootstrap.intervals)
    baselines = {}
    if has_classes:
        baselines["majority"] = select_metrics(scored.predict_trivially().summarize_metrics())
    return CohortScores(scored, metrics, intervals, baselines, difference)


def tabulate_predictions(
    predictor: SignaturePredictor, outputs: Floats, is_ranking_only: bool
) -> pd.DataFrame:
    if isinstance(predictor, ExpressionPredictor):
        predicted = predictor.calibration.predict(outputs)
        table = build_prediction_table(outputs, predictor.classes, predicted)
        return convert_to_scores(table) if is_ranking_only else table
    assert isinstance(predictor, RegressionPredictor)
    scores = outputs[:, 0]
    return (
        pd.DataFrame({"score": scores}) if is_ranking_only else predictor.tabulate_outputs(scores)
    )
