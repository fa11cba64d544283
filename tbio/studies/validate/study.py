"""`evaluate_predictor` and its result."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from tbio.data.cohort import Cohort, get_patient_labels, prepare_cohort, to_numeric_values
from tbio.data.expression import Floats
from tbio.data.measured_genes import Symbols
from tbio.data.outcome import ClassOutcome, Outcome, SurvivalOutcome
from tbio.data.sample_columns import align_required_column
from tbio.data.targets import Target
from tbio.errors import InputError, format_preview
from tbio.estimator import create_nested_executor
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.predictions import FoldPredictions
from tbio.execution.runtime import Runtime
from tbio.io.delimited import FilePath
from tbio.io.gene_names import Names, read_gene_names
from tbio.predictor.base import SIMULATION_WARNING
from tbio.predictor.drift import OK, OUT_OF_DISTRIBUTION, RESCALED_THRESHOLDS
from tbio.predictor.expression import ExpressionPredictor
from tbio.predictor.signature import SignaturePredictor
from tbio.predictor.storage import load_expression_predictor
from tbio.predictor.training_record import hash_outcomes
from tbio.settings.validate import ValidationSettings
from tbio.studies.entry import define_study
from tbio.studies.presentation import PredictionPlots
from tbio.studies.prognosis import FollowUp, Prognosis, compare_median_splits, score_prognosis
from tbio.studies.result import StudyResult
from tbio.studies.signature.predictor import find_highest_groups
from tbio.studies.signature.result import SignatureResult
from tbio.studies.validate.scoring import score_cohort, tabulate_predictions
from tbio.studies.validate.transfer import (
    build_gene_table,
    match_classes,
    match_signature,
    select_background,
)

_OUTCOME_ADVICE = {
    "classes": "Give the classes as `y`.",
    "survival": "Give `time` and `event` as the only outcome; in Python, as a tbio.Survival.",
    "continuous": "Give the values as `target`; in Python, as a tbio.Continuous.",
}
_MIN_MATCHED_FRACTION = 0.8
_MIN_INDEPENDENT_ROWS = 3


@dataclass(frozen=True, repr=False, kw_only=True)
class ValidationResult(StudyResult, PredictionPlots):
    """The result of `evaluate_predictor`.

    Attributes
    ----------
    held_out, held_out_interval : dict
        The cohort's metrics and their 95% intervals. After rescaling with an unknown class mix,
        only ranking metrics; for a cohort of one class, no ranking metrics.
    predictions, genes : pandas.DataFrame
        Each sample's prediction, and how each signature feature was matched.
    missing_genes : list of str
        The signature's genes that the cohort lacks.
    shifted, rescaled : bool
        Whether the cohort failed the drift check, and whether it was rescaled.
    independent : bool
        False if the scored samples include training samples.
    survival : Prognosis or None
        Survival by the model's score, for a model of survival or if times were given.
    """

    study: ClassVar[str] = "validate"

    predictions: pd.DataFrame
    genes: pd.DataFrame
    majority_difference: PairedDifference | None
    shifted: bool
    rescaled: bool
    independent: bool
    survival: Prognosis | None
    classes: NDArray[Any]
    fold_predictions: FoldPredictions
    cohort: Cohort
    predictor: SignaturePredictor
    row_of_sample: NDArray[np.intp]  # index into ``predictions``; -1 if left out
    patients: NDArray[Any]  # by row of ``predictions``

    @property
    def missing_genes(self) -> list[str]:
        return list(self.genes["gene"][self.genes["matched_by"] == "missing"].unique())

    def to_summary(self) -> dict[str, Any]:
        names = ["held_out", "held_out_interval", "baselines", "missing_genes"]
        names += ["shifted", "rescaled", "independent"]
        return {name: getattr(self, name) for name in names} | {
            "signature_size": len(self.genes),
            "n_samples": len(self.predictions),
            "classes": self.classes.tolist(),
        }

    def __repr__(self) -> str:
        name = self.fold_predictions.outcome.headline_metric
        name = name if name in self.held_out else next(iter(self.held_out))
        count = len(self.predictions)
        return f"<ValidationResult: {count} samples, {name} {self.held_out[name]:.3f}>"


@define_study(ValidationSettings)
def evaluate_predictor(
    model: SignatureResult | SignaturePredictor | FilePath,
    X: ArrayLike,
    y: Target,
    groups: ArrayLike | None = None,
    *,
    tissues: ArrayLike | None = None,
    genes: Symbols = None,
    names: Names = None,
    batches: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
    time: ArrayLike | None = None,
    event: ArrayLike | None = None,
    event_label: object = None,
    settings: ValidationSettings,
    runtime: Runtime,
) -> ValidationResult:
    """Score a model, unchanged, on labelled samples that it was not trained on.

    Parameters
    ----------
    model : SignatureResult, its predictor, or the path of a run directory
    X, y, groups, tissues, genes : as for `find_signature`
        The new cohort. ``y`` is the kind of outcome that the model predicts.
    names : path or list of paths, default=None
        Tables that map ids and old symbols to gene symbols.
    batches, covariates : as for `find_signature`, default=None
        They define the report's subgroups. Survival is compared within batches.
    time, event, event_label : as for `explain_signature`, default=None
        The follow-up, for survival by the model's score, if that is not its outcome.

    Returns
    -------
    ValidationResult

    Examples
    --------
    >>> import tbio
    >>> X, y = tbio.load_golub()
    >>> result = tbio.find_signature(X[::2], y, max_features=10, random_draws=1)
    >>> tbio.evaluate_predictor(result, X[1::2] + 5, y).rescaled
    True
    """
    predictor = _get_predictor(model)
    class_fractions = _get_class_fractions(settings.positive_share, predictor)
    frame = predictor.name_columns(X)
    cohort = prepare_cohort(
        frame,
        y,
        groups=groups,
        genes=genes,
        batches=batches,
        covariates=covariates,
        scale=settings.scale,
        positive_label=settings.positive_label,
        time=time,
        event=event,
        event_label=event_label,
        outcome_kind="auto" if predictor.outcome_kind == "continuous" else "classes",
        reference=predictor,
        executor=create_nested_executor(runtime.to_host(), 1),
    )
    if cohort.outcome.kind != predictor.outcome_kind:
        raise InputError(
            f"The model's outcome is {predictor.outcome_kind}, but this cohort's is "
            f"{cohort.outcome.kind}. {_OUTCOME_ADVICE[predictor.outcome_kind]}"
        )
    matches = match_signature(
        predictor.features, predictor.genes, cohort.symbols, read_gene_names(names)
    )

    def extract_features(matrix: Floats) -> Floats:
        background = select_background(predictor, matrix, cohort.symbols, matches)
        return np.asarray(np.c_[matches.extract_values(matrix), background])

    tissues = None if tissues is None else align_required_column(tissues, frame, "tissues")
    values = extract_features(cohort.values)[cohort.row_of_sample]
    ids, values, outcome, patients = _arrange_rows(predictor, cohort, values, tissues)
    notes: list[str] = []
    classes = cohort.classes
    if isinstance(predictor, ExpressionPredictor):
        classes = predictor.classes
        codes, notes = match_classes(
            cohort.classes[outcome.strata], classes, settings.positive_label
        )
        outcome = ClassOutcome(torch.from_numpy(codes), len(classes))
    else:
        codes = hash_outcomes(outcome.values.numpy())

    is_match = predictor.training.match_values(values, predictor.drift)
    is_match |= predictor.training.match_ids(ids, codes, values, predictor.drift)
    if predictor.reference_counts.size and cohort.scale == "counts":
        # The fingerprints are of downsampled counts, but the model takes scaled ones.
        values = predictor.transform_panel_counts(extract_features(to_numeric_values(frame)))
    is_known = codes >= 0
    is_training = pd.Index(patients).isin(patients[is_match]) & is_known
    is_independent = _can_be_scored(outcome, is_known & ~is_training, is_known)
    caveats = [SIMULATION_WARNING] * predictor.simulated
    caveats += _describe_overlap(ids[is_training], is_excluded=is_independent)
    rows = is_known & ~(is_training & is_independent)
    row_of_sample = np.arange(len(ids))
    if predictor.tissues is not None:
        sample_patients = cohort.patient_of_row[cohort.row_of_sample].astype(str)
        row_of_sample = ids.astype(str).get_indexer(pd.Index(sample_patients))
    masks = {"class unknown to the model": ~is_known, "in the training data": is_known & ~rows}
    exclusions = {
        reason: cohort.samples[mask[row_of_sample]].astype(str).tolist()
        for reason, mask in masks.items()
    }
    ids, values, patients = ids[rows], values[rows], patients[rows]
    outcome = outcome[torch.from_numpy(rows)]

    drift, is_single_class = predictor.check_drift(values), not outcome.is_comparable
    is_shifted, rescale = drift.is_batch_outside or predictor.requires_rescaling, settings.rescale
    rescale = is_shifted and not is_single_class if rescale == "auto" else rescale
    if rescale and is_single_class:
        raise InputError(
            "`rescale=true` would spread a cohort of one class over all classes. Leave it out."
        )
    if rescale:
        values = predictor.drift.rescale_values(values, class_fractions)
        drift = predictor.drift.check_samples(values, RESCALED_THRESHOLDS)
    signature_values, statuses = values[:, : len(predictor.features)], drift.statuses
    highest_in = find_highest_groups(signature_values, outcome, classes)
    gene_table = build_gene_table(
        predictor, cohort.symbols.index, matches, signature_values, highest_in
    )
    caveats += _describe_missing_genes(gene_table)
    if is_shifted and not rescale:
        statuses = np.where(statuses == OK, OUT_OF_DISTRIBUTION, statuses)
        caveats.append(
            "This cohort is outside the training distribution and was not rescaled, so tbio "
            "predict refuses it. The figures show what the model would call without that check."
        )
    elif len(flagged := ids[statuses != OK]):
        caveats.append(
            f"The figures include {format_preview(flagged, 3)}, for which tbio predict gives no "
            "prediction: see status."
        )

    outputs = predictor.calibration(predictor.compute_scores(values, runtime.device))
    is_ranking_only = rescale and class_fractions is None
    scores = score_cohort(
        predictor, outputs, outcome, patients, is_ranking_only, settings.random_state
    )
    table = tabulate_predictions(predictor, outputs, is_ranking_only)
    table.insert(0, "id", ids)
    if cohort.survival is not None:
        notes.append(cohort.survival.note)
    return ValidationResult(
        held_out=scores.metrics,
        held_out_interval=scores.intervals,
        baselines=scores.baselines,
        published_protocol={},
        seconds=runtime.seconds,
        notes=[*cohort.notes, *notes],
        caveats=caveats,
        predictions=table.assign(**outcome.to_columns(classes), status=statuses.astype(str)),
        genes=gene_table,
        majority_difference=scores.majority_difference,
        shifted=is_shifted,
        rescaled=bool(rescale),
        independent=is_independent,
        survival=_compare_survival(cohort, outcome, outputs, patients, classes),
        classes=classes,
        fold_predictions=scores.fold_predictions,
        exclusions=exclusions,
        cohort=cohort,
        predictor=predictor,
        row_of_sample=np.where(rows, rows.cumsum() - 1, -1)[row_of_sample],
        patients=patients,
    )


def _get_predictor(model: object) -> SignaturePredictor:
    if isinstance(model, str | PathLike):
        return load_expression_predictor(model)
    if isinstance(model, SignatureResult):
        return model.predictor
    if not isinstance(model, SignaturePredictor):
        raise InputError(
            "`model` must be a result of find_signature, its predictor, or a run directory."
        )
    return model


def _get_class_fractions(fraction: float | None, predictor: SignaturePredictor) -> Floats | None:
    if fraction is None:
        return None
    if not isinstance(predictor, ExpressionPredictor) or len(predictor.classes) > 2:
        raise InputError("`positive_share` needs a model of two classes.")
    return np.array([1 - fraction, fraction])


def _arrange_rows(
    predictor: SignaturePredictor, cohort: Cohort, values: Floats, tissues: NDArray[Any] | None
) -> tuple[pd.Index, Floats, Outcome, NDArray[Any]]:
    """Return the id, values, outcome and patient of each row that the model scores."""
    order = cohort.row_of_sample
    outcome, patients = cohort.outcome[torch.from_numpy(order)], cohort.patient_of_row[order]
    if predictor.tissues is None:
        if tissues is not None:
            raise InputError("This model takes one row per sample, so leave `tissues` out.")
        return cohort.samples, values, outcome, patients
    layout, values = predictor.combine_tissues(
        values, patients if cohort.has_patient_ids else None, tissues
    )
    first_rows, codes = outcome.find_distinct_responses()
    outcome = outcome[torch.from_numpy(first_rows[get_patient_labels(codes, layout)])]
    return layout.patients, values, outcome, layout.patients.to_numpy()


def _can_be_scored(outcome: Outcome, mask: NDArray[np.bool_], is_known: NDArray[np.bool_]) -> bool:
    """Whether the rows of ``mask`` support the metrics that all rows of ``is_known`` do."""
    subset, known = outcome[torch.from_numpy(mask)], outcome[torch.from_numpy(is_known)]
    min_count = 1 if outcome.kind == "classes" else min(_MIN_INDEPENDENT_ROWS, len(known))
    return len(subset) >= min_count and (subset.is_comparable or not known.is_comparable)


def _compare_survival(
    cohort: Cohort, outcome: Outcome, outputs: Floats, patients: NDArray[Any], classes: NDArray[Any]
) -> Prognosis | None:
    """Split the patients at the median of the model's ``outputs``, if they have follow-up."""
    if isinstance(outcome, SurvivalOutcome):
        _, first_rows, indices = np.unique(patients, return_index=True, return_inverse=True)
        first = outcome[torch.from_numpy(first_rows)]
        follow_up = FollowUp(first.values, first.events, np.arange(len(patients)), indices)
        time_name = cohort.outcome_name or "time"
        return compare_median_splits(outputs, ["risk score"], follow_up, time_name)
    if cohort.survival is None:
        return None
    by_patient = cohort.survival.group_by_patient(cohort.patient_of_row[cohort.row_of_sample])
    time_name, cpu = str(cohort.survival.time.name), torch.device("cpu")
    if isinstance(outcome, ClassOutcome):
        follow_up = FollowUp.from_survival(by_patient, patients, outcome.strata, cpu, classes)
        return score_prognosis(outputs, classes, follow_up, time_name)
    follow_up = FollowUp.from_survival(by_patient, patients, np.zeros(len(patients), np.intp), cpu)
    return compare_median_splits(outputs, ["prediction"], follow_up, time_name)


def _describe_overlap(ids: pd.Index, *, is_excluded: bool) -> list[str]:
    finding = f"{len(ids)} samples ({format_preview(ids, 3)}) match training samples"
    consequence = (
        ", and are left out. If only their ids coincide, give them other ids."
        if is_excluded
        else ". If they are the same, these figures validate nothing."
    )
    return [f"{finding} by their values or ids{consequence}"] if len(ids) else []


def _describe_missing_genes(genes: pd.DataFrame) -> list[str]:
    matched_count = (genes["matched_by"] != "missing").sum()
    caveat = (
        f"Only {matched_count} of the signature's {len(genes)} features are measured here. "
        "Training means stand in for the rest, which weakens the model and shifts its "
        "probabilities."
    )
    return [caveat] if matched_count < _MIN_MATCHED_FRACTION * len(genes) else []
