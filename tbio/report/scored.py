"""One view of a cohort's predictions, from internal cross-validation or external validation."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.data.calibration import Floats
from tbio.data.cohort import Cohort
from tbio.data.outcome import Outcome, SurvivalOutcome
from tbio.evaluation.hazards import estimate_hazard_ratios
from tbio.evaluation.nested import NestedSelection
from tbio.evaluation.predictions import FoldPredictions
from tbio.evaluation.risks import RiskPredictions
from tbio.predictor.regression import SurvivalPredictor, fit_baseline_hazard
from tbio.studies.signature.result import SignatureResult
from tbio.studies.validate.study import ValidationResult

type ScoredResult = SignatureResult | ValidationResult


@dataclass(frozen=True)
class ScoredCohort:
    """A row is a scored sample, or a patient whose tissues are combined."""

    cohort: Cohort
    predictions: FoldPredictions
    outcome: Outcome  # by row
    patients: Tensor  # by row
    row_of_sample: NDArray[np.intp]  # -1 for a sample that was left out

    @classmethod
    def from_result(cls, result: ScoredResult) -> "ScoredCohort":
        cohort, predictions = result.cohort, get_predictions(result)
        if isinstance(result, SignatureResult):
            patients = torch.tensor(cohort.patients)
            return cls(cohort, predictions, cohort.outcome, patients, cohort.row_of_sample)
        patients = torch.from_numpy(pd.factorize(result.patients)[0])
        return cls(cohort, predictions, predictions.outcome, patients, result.row_of_sample)

    @property
    def sample_count(self) -> int:
        return int((self.row_of_sample >= 0).sum())


def get_predictions(result: ScoredResult) -> FoldPredictions:
    if isinstance(result, SignatureResult):
        return result.nested.held_out.predictions
    return result.fold_predictions


def list_positives(result: ScoredResult) -> list[tuple[str, int]]:
    """Return the name and index of each tested class; of two classes, only the positive one."""
    labels = get_predictions(result).y.unique().tolist()[1 if len(result.classes) == 2 else 0 :]
    return [(str(result.classes[label]), label) for label in labels]


def build_risk_predictions(result: ScoredResult) -> dict[str, RiskPredictions]:
    """Return the risks of each class or of an event, by name; none if scores only rank."""
    predictions = get_predictions(result)
    outcome = predictions.outcome
    patients = result.cohort.patients if isinstance(result, SignatureResult) else result.patients
    patient_count = len(set(patients[predictions.rows.numpy()]))
    if isinstance(outcome, SurvivalOutcome):
        return _build_survival_risks(result, outcome, patient_count)
    if "brier" not in result.held_out:
        return {}
    probabilities = predictions.scores
    if isinstance(result, SignatureResult):
        probabilities = result.nested.held_out.probabilities
    y, risks = outcome.values.numpy(), probabilities.double().numpy()
    return {
        name: RiskPredictions(risks[:, label], np.zeros(len(y)), y == label, 0, patient_count)
        for name, label in list_positives(result)
    }


def _build_survival_risks(
    result: ScoredResult, outcome: SurvivalOutcome, patient_count: int
) -> dict[str, RiskPredictions]:
    """Return the risks at the median event time, to two digits."""
    times, events = outcome.values.double().numpy(), outcome.events.numpy()
    if not events.any():
        return {}
    horizon = min(float(f"{np.median(times[events]):.2g}"), times.max())
    if isinstance(result, SignatureResult):
        survival = _predict_held_out_survival(result.nested, horizon)
    elif result.rescaled:
        return {}
    else:
        assert isinstance(result.predictor, SurvivalPredictor)
        baseline, scores = result.predictor.baseline, result.predictions["risk_score"].to_numpy()
        horizon = min(horizon, baseline.times[-1])
        survival = baseline.compute_survival(scores, np.array([horizon]))[:, 0]
    name = f"event by time {horizon:g}"
    return {name: RiskPredictions(1 - survival, times, events, horizon, patient_count)}


def _predict_held_out_survival(nested: NestedSelection, horizon: float) -> Floats:
    """Apply to each test fold a Cox model of its inner folds' scores, which exclude it."""
    parts, candidates = [], nested.held_out.selected_candidates
    for fold, selected in zip(nested.splits.outer, candidates, strict=True):
        inner = nested.fits.concatenate_splits(fold.inner)
        assert isinstance(inner.outcome, SurvivalOutcome)
        training_scores = inner.scores[selected.index, :, 0].double().numpy()
        scores = nested.fits.get_split_scores(fold.test)[selected.index, :, 0].double().numpy()
        ratios = estimate_hazard_ratios(pd.DataFrame({"score": training_scores}), inner.outcome)
        slope = ratios["coefficient"].fillna(0).clip(lower=0).iloc[0]
        median = np.median(training_scores)
        baseline = fit_baseline_hazard(
            slope * (training_scores - median), inner.y.numpy(), inner.outcome.events.numpy()
        )
        time = min(horizon, baseline.times[-1])
        parts.append(baseline.compute_survival(slope * (scores - median), np.array([time]))[:, 0])
    return np.concatenate(parts)
