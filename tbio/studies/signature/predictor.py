"""Fitting the final predictor of a signature study on all samples."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize_scalar

from tbio.data.calibration import LinearCalibration
from tbio.data.cohort import Cohort
from tbio.data.expression import Floats, compute_reference_counts
from tbio.data.outcome import ClassOutcome, Outcome, SurvivalOutcome
from tbio.evaluation.nested import NestedSelection, SignaturePipeline
from tbio.evaluation.predictions import FoldPredictions
from tbio.evaluation.selection import SelectedCandidate
from tbio.execution.runtime import Runtime
from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.statistics.moments import center_columns, compute_column_means
from tbio.models.base import Model
from tbio.models.linear import LinearModel
from tbio.predictor.drift import DriftReference, compute_held_out_distances, fit_drift_reference
from tbio.predictor.expression import ExpressionPredictor
from tbio.predictor.formula import LinearScorer
from tbio.predictor.regression import ContinuousPredictor, SurvivalPredictor, fit_baseline_hazard
from tbio.predictor.signature import SignaturePredictor
from tbio.predictor.training_record import (
    TrainingRecord,
    compute_fingerprints,
    hash_ids,
    hash_outcomes,
)
from tbio.studies.selection.context import build_dataset
from tbio.studies.signature.batches import has_batch_shift

_SCORE_GROUPS = 3
_HAZARD_SLOPE_BOUNDS = (0.05, 20)
_MAX_BACKGROUND_SIZE, _MIN_BACKGROUND_SIZE = 300, 15
_MAX_BACKGROUND_CANDIDATES = 3000
_BYTES_PER_VALUE = 32


def fit_predictor(
    cohort: Cohort,
    pipeline: SignaturePipeline,
    nested: NestedSelection,
    columns: torch.Tensor,
    candidate: SelectedCandidate,
    runtime: Runtime,
) -> SignaturePredictor:
    data, outcome = build_dataset(cohort, runtime.device).select_columns(columns), cohort.outcome
    signature = cohort.features.iloc[columns.numpy()]
    pipeline.model.fit_dataset(data, runtime)
    model = _export_model(pipeline.model)
    scores = pipeline.model.compute_scores(data.x)[:, 0].double().cpu().numpy()
    has_classes = isinstance(outcome, ClassOutcome)
    # Grouping by score keeps a batch of high-risk samples, say, from failing the drift check.
    groups = cohort.y if has_classes else scores.argsort().argsort() * _SCORE_GROUPS // len(scores)

    background_columns = _select_background(cohort, columns.numpy())
    background = cohort.features.iloc[background_columns]
    all_columns = np.r_[columns.numpy(), background_columns]
    values = cohort.values[:, all_columns].astype(float, copy=False)
    # A validation sees the training samples as they were given, without batch correction.
    uncorrected = cohort.uncorrected_values
    input_values = values if uncorrected is None else uncorrected[:, all_columns]
    is_zero_sum = isinstance(model, LinearScorer) and model.is_zero_sum
    drift = _fit_drift(cohort, nested, values, groups, len(columns), is_zero_sum)
    outcome_codes = cohort.y.astype(np.int64) if has_classes else hash_outcomes(cohort.y)
    has_tissues, reference_counts = "tissue" in signature, np.zeros(0)
    if is_zero_sum and cohort.target_depth is not None and not has_tissues:
        reference_counts = compute_reference_counts(values, cohort.target_depth)
    fields: dict[str, Any] = {
        "measured": cohort.measured,
        "features": signature["measured"].tolist(),
        "tissues": signature["tissue"].tolist() if has_tissues else None,
        "columns": cohort.columns,
        "scale": cohort.scale,
        "apparent_scale": cohort.apparent_scale,
        "library_fractions": cohort.library_fractions,
        "target_depth": cohort.target_depth,
        "reference_counts": reference_counts,
        "model": model,
        "genes": signature["gene"].tolist(),
        "highest_in": find_highest_groups(values[:, : len(columns)], outcome, cohort.classes),
        "background_features": background["measured"].tolist(),
        "background_tissues": background["tissue"].tolist() if has_tissues else [],
        "drift": drift,
        "requires_rescaling": has_batch_shift(cohort, columns.numpy()),
        "training": TrainingRecord(
            hash_ids(cohort.rows), outcome_codes, compute_fingerprints(input_values, drift)
        ),
    }
    if isinstance(outcome, SurvivalOutcome):
        slope = _fit_hazard_slope(nested.held_out.predictions)
        calibration = LinearCalibration(slope, (-slope * _find_median_gap(scores),))
        baseline = fit_baseline_hazard(calibration(scores), cohort.y, outcome.events.numpy())
        return SurvivalPredictor(calibration=calibration, baseline=baseline, **fields)
    if has_classes:
        return ExpressionPredictor(
            classes=cohort.classes, calibration=candidate.calibration, **fields
        )
    return ContinuousPredictor(calibration=candidate.calibration, **fields)


def find_highest_groups(
    values: Floats, outcome: Outcome, classes: NDArray[Any]
) -> list[str | None]:
    """Name the class, or the end of the outcome's range, in which each column is highest."""
    if not outcome.is_comparable:
        return [None] * values.shape[1]
    if isinstance(outcome, ClassOutcome):
        means = pd.DataFrame(values).groupby(outcome.strata).mean().fillna(-np.inf)
        return [str(name) for name in classes[means.idxmax()]]
    noun = "risk" if isinstance(outcome, SurvivalOutcome) else "values"
    associations = outcome.compute_associations(torch.tensor(values, device="cpu"))
    return [f"{'high' if value > 0 else 'low'} {noun}" for value in associations.tolist()]


def _export_model(model: Model) -> Model | LinearScorer:
    if not isinstance(model, LinearModel):
        return model
    names = "coef", "intercept", "means"
    return LinearScorer(*(model.state_[name].double().numpy() for name in names))


def _fit_hazard_slope(held_out: FoldPredictions) -> float:
    """Return the Cox coefficient of the held-out scores, stratified by fold.

    Training scores overstate the hazard ratios, since the same rows selected the features.
    """
    folds = [(held_out.outcome[rows], held_out.scores[rows]) for rows in held_out.ranking_groups]

    def compute_loss(slope: float) -> float:
        return sum(float(fold.compute_losses(slope * scores).sum()) for fold, scores in folds)

    return float(minimize_scalar(compute_loss, bounds=_HAZARD_SLOPE_BOUNDS).x)


def _find_median_gap(scores: Floats) -> float:
    """Return a median that equals no score, so that rounding decides no sample's risk group."""
    middle = len(scores) // 2
    return float(np.sort(scores)[middle - 1 : middle + 1].mean())


def _select_background(cohort: Cohort, signature: NDArray[np.intp]) -> NDArray[np.intp]:
    """Select evenly spaced columns that vary and are measured in most training rows."""
    is_candidate = np.ones(len(cohort.features), dtype=bool)
    if "tissue" in cohort.features:
        tissues = cohort.features["tissue"]
        is_candidate &= tissues.isin(tissues.iloc[signature]).to_numpy()
    is_candidate[signature] = False
    columns = _subsample(np.flatnonzero(is_candidate), _MAX_BACKGROUND_CANDIDATES)
    if len(columns) < _MIN_BACKGROUND_SIZE:
        return columns[:0]
    data = cohort.to_dataset("cpu")

    def find_usable(block: slice) -> torch.Tensor:
        x = data.x[:, columns[block]]
        is_measured = x.isfinite() if data.detected is None else data.detected[:, columns[block]]
        varies = center_columns(x, compute_column_means(x)).std(0) > 1e-9
        return (is_measured.double().mean(0) > 0.5) & varies

    blocks = BlockExecutor().map_blocks(find_usable, len(columns), _BYTES_PER_VALUE * len(data.y))
    columns = _subsample(columns[torch.cat(blocks).numpy()], _MAX_BACKGROUND_SIZE)
    return columns if len(columns) >= _MIN_BACKGROUND_SIZE else columns[:0]


def _subsample(indices: NDArray[np.intp], max_count: int) -> NDArray[np.intp]:
    return indices[np.linspace(0, len(indices) - 1, min(len(indices), max_count), dtype=np.intp)]


def _fit_drift(
    cohort: Cohort,
    nested: NestedSelection,
    values: Floats,
    groups: NDArray[np.intp],
    signature_size: int,
    ignores_level: bool,
) -> DriftReference:
    """Each fold's distances use its own ranking, as selected features fit their training rows."""
    distances = []
    for split in nested.splits.test_splits:
        columns = nested.rankings[split.fit_index].order[:signature_size]
        parts = cohort.values[:, columns.numpy()], values[:, signature_size:]
        train_mask = np.asarray(nested.splits.train[split.fit_index])
        distances.append(
            np.column_stack(
                [
                    compute_held_out_distances(part, groups, train_mask, split.rows, ignores_level)
                    for part in parts
                ]
            )
        )
    return fit_drift_reference(values, groups, signature_size, np.vstack(distances), ignores_level)
