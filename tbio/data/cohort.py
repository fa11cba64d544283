"""`Cohort`, the one table of samples, and its preparation from a user's matrix and outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from tbio.data.abundance import is_log_abundance
from tbio.data.classes import MAX_CLASSES, encode_classes, infer_positive_index
from tbio.data.dataset import MAX_MISSING_FRACTION, Dataset, as_tensor
from tbio.data.expression import (
    SCALE_NOTES,
    Floats,
    TissueLayout,
    choose_target_depth,
    detect_scale,
    find_detected,
    sum_reads,
    to_log_scale,
)
from tbio.data.leaks import find_original_samples, link_duplicate_samples, select_excluded_features
from tbio.data.measured_genes import Symbols, get_feature_symbols
from tbio.data.outcome import ClassOutcome, Outcome, SurvivalOutcome
from tbio.data.sample_columns import (
    align_batches,
    align_covariates,
    align_required_column,
    compute_sample_order,
    get_sample_index,
    require_known_labels,
    resolve_patients,
)
from tbio.data.scale_inference import infer_scale
from tbio.data.survival import ParsedSurvival, align_survival
from tbio.data.target_parsing import align_outcome, list_target_names
from tbio.data.targets import Target
from tbio.data.technical import compute_technical_statistics
from tbio.errors import DataError, format_preview
from tbio.kernels.blocks import ONE_THREAD, BlockExecutor

_BYTES_PER_VALUE = 128  # makes blocks that fit the CPU cache


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cohort:
    """Aligned, sorted and validated samples, in host memory.

    A row is a sample, or a patient with their tissues side by side. Rows are sorted, so that no
    result depends on the input order, while whatever is stored by sample keeps that order.
    """

    # By row.
    rows: pd.Index
    values: NDArray[Any]  # [rows, features], on the log scale
    detected: NDArray[np.bool_] | None  # for counts, those high enough to trust
    outcome: Outcome
    patients: NDArray[np.intp]  # equal for rows that must share a fold
    patient_of_row: NDArray[Any]  # the patient's id if ``has_patient_ids``, else the row's
    batches: "pd.Series[str] | None"
    # By sample.
    samples: pd.Index
    row_of_sample: NDArray[np.intp]
    covariates: pd.DataFrame | None
    survival: ParsedSurvival | None  # follow-up that accompanies the outcome
    technical_statistics: Floats  # [samples, 4], of the input values
    # By column of ``values``.
    features: pd.DataFrame  # the ``measured`` name, ``gene``, and ``tissue`` if combined
    symbols: "pd.Series[str]"  # missing for a probe without a gene
    # By column of the input matrix.
    measured: list[str]
    library_fractions: Floats  # empty unless the scale is counts

    classes: NDArray[Any]  # of two, the second is positive; empty for other outcomes
    outcome_name: str  # the heading of the label, time or value; empty if it has none
    is_positive_known: bool  # False if only the sort order chose the positive class
    has_patient_ids: bool
    columns: dict[str, str]  # the headings of the patient and tissue columns
    scale: str
    apparent_scale: str
    target_depth: float | None  # the library size that counts are downsampled to
    notes: list[str]
    uncorrected_values: NDArray[Any] | None = None  # if ``values`` are corrected for batch

    def __repr__(self) -> str:
        return "<Cohort: {:,} rows, {:,} features, {}>".format(
            *self.values.shape, self.outcome.kind
        )

    @property
    def y(self) -> NDArray[Any]:
        """Each row's class index, continuous value or follow-up time."""
        return self.outcome.values.numpy()

    @property
    def labels(self) -> NDArray[Any]:
        """Each row's class name."""
        return np.asarray(self.classes[self.y])

    @property
    def is_grouped(self) -> bool:
        """Whether any patient has several rows."""
        return bool(self.patients.max() + 1 < len(self.rows))

    @cached_property
    def batch_codes(self) -> NDArray[np.intp] | None:
        """Each row's batch, numbered in the order of the names."""
        return None if self.batches is None else pd.factorize(self.batches, sort=True)[0]

    def average_by_row(self, values: Floats | pd.DataFrame) -> Floats:
        """Return the mean of ``values[samples, columns]`` over the samples of each row."""
        return pd.DataFrame(values).groupby(self.row_of_sample).mean().to_numpy(dtype=float)

    @cached_property
    def is_log_abundance(self) -> bool:
        """Whether each row is one sample's log abundances, whose overall level is arbitrary."""
        return "tissue" not in self.features and is_log_abundance(self.values)

    def to_dataset(self, device: torch.device | str) -> Dataset:
        """Return the rows as tensors on ``device``. On the CPU they share the cohort's memory."""
        device = torch.device(device)
        return Dataset(
            as_tensor(self.values, device),
            self.outcome.to(device),
            names=self.features.index.to_numpy(dtype=object),
            groups=self.patients if self.is_grouped else None,
            detected=None if self.detected is None else as_tensor(self.detected, device),
            genes=self.features["gene"].to_numpy(dtype=object),
            is_log_abundance=self.is_log_abundance,
        )


class ScaleReference(Protocol):
    """The scale of a training cohort, as a `Cohort` or a trained predictor records it."""

    @property
    def scale(self) -> str: ...
    @property
    def apparent_scale(self) -> str: ...
    @property
    def target_depth(self) -> float | None: ...


def prepare_cohort(
    X: ArrayLike,
    y: Target,
    *,
    groups: ArrayLike | None = None,
    tissues: ArrayLike | None = None,
    genes: Symbols = None,
    batches: ArrayLike | None = None,
    covariates: Any = None,
    time: ArrayLike | None = None,
    event: ArrayLike | None = None,
    event_label: object = None,
    scale: str = "auto",
    positive_label: object = None,
    keep_features: Sequence[str] = (),
    exclude_features: Sequence[str] = (),
    outcome_kind: Literal["classes", "auto"] = "classes",
    reference: ScaleReference | None = None,
    executor: BlockExecutor = ONE_THREAD,
) -> Cohort:
    """Align, sort, validate and encode a study's data arguments.

    ``y`` holds classes, `Survival` or `Continuous`. With ``outcome_kind="auto"``, plain numbers
    are continuous too. A validation cohort has the training scale as its ``reference``: nothing
    is fitted to it, so it may have any number of classes and keeps every feature.
    """
    frame = as_frame(X)
    raw, samples, measured = to_numeric_values(frame), frame.index, frame.columns.astype(str)
    outcome, sample_labels = align_outcome(y, X, infer_continuous=outcome_kind == "auto")
    if outcome is None and (positive_label is None or len(pd.unique(sample_labels)) > 2):
        require_known_labels(sample_labels)
    survival = align_survival(time, event, event_label, samples, sample_labels)
    patient_ids, notes = resolve_patients(groups, X)
    outcome_names = list_target_names(y)

    order = compute_sample_order(samples, raw, sample_labels)
    rows, labels, input_order = samples[order].rename(None), sample_labels[order], order.argsort()
    patient_ids = None if patient_ids is None else patient_ids[order]
    outcome = None if outcome is None else outcome[torch.from_numpy(order)]
    if (np.diff(order) < 0).any():
        raw = raw[order]
    if reference is None:
        excluded = select_excluded_features(
            raw, labels, outcome, measured, outcome_names, keep_features, exclude_features, scale
        )
        notes += _describe_missing_values(raw)
        if excluded.any():
            raw, listed = np.where(excluded, np.nan, raw), format_preview(measured[excluded])
            notes.append(f"Left out features that were excluded or restate the label: {listed}.")

    apparent_scale = detect_scale(raw)
    scale, target_depth, scale_note = _resolve_scale(raw, scale, apparent_scale, reference)
    values, technical_statistics = _transform_samples(raw, scale, target_depth, executor)
    detected = find_detected(raw) if scale == "counts" else None
    read_totals = sum_reads(raw, axis=0) if scale == "counts" else np.zeros(0)
    originals = find_original_samples(values)
    if len(duplicates := rows[originals != np.arange(len(rows))]) and reference is None:
        listed = format_preview(duplicates)
        notes.append(f"{listed} repeat the values of other samples, and share their folds.")
    symbols = get_feature_symbols(measured, genes)
    features = pd.DataFrame({"measured": measured, "gene": symbols}, index=measured)

    row_of_sample = np.arange(len(rows))
    if tissues is not None:
        if patient_ids is None:
            raise DataError("`tissues` combines each patient's samples, so give `groups` too.")
        tissue_names = align_required_column(tissues, X, "tissues")[order]
        layout = TissueLayout.from_samples(patient_ids.astype(str), tissue_names)
        labels, patient_ids, rows = get_patient_labels(labels, layout), None, layout.patients
        values, features = layout.combine_samples(values), layout.expand_features(features)
        detected = None if detected is None else layout.combine_samples(detected) > 0
        notes += _describe_tissues(layout, len(features))
        row_of_sample = layout.patient_of_sample
        if outcome is not None:
            outcome = outcome[torch.from_numpy(np.unique(row_of_sample, return_index=True)[1])]
    patients = link_duplicate_samples(row_of_sample, row_of_sample[originals], patient_ids)
    row_of_sample = row_of_sample[input_order]

    classes, is_positive_known = np.empty(0), True
    if outcome is None:
        if reference is None:
            classes, codes, is_positive_known = _encode_labels(labels, positive_label, notes)
        else:
            classes, codes = np.unique(labels, return_inverse=True)
        outcome = ClassOutcome(torch.from_numpy(codes), len(classes))
    row_batches = None if batches is None else align_batches(batches, samples, row_of_sample)
    if isinstance(outcome, SurvivalOutcome) and row_batches is not None:
        batch_codes = pd.factorize(row_batches, sort=True)[0]
        outcome = replace(outcome, batches=torch.from_numpy(batch_codes))
    return Cohort(
        rows=rows,
        values=np.require(values, requirements=["C", "W"]),
        detected=detected,
        outcome=outcome,
        patients=patients if patients.max() + 1 < len(rows) else np.arange(len(rows)),
        patient_of_row=rows.to_numpy() if patient_ids is None else patient_ids,
        batches=row_batches,
        samples=samples,
        row_of_sample=row_of_sample,
        covariates=None if covariates is None else align_covariates(covariates, samples),
        survival=survival,
        technical_statistics=technical_statistics[input_order],
        features=features.assign(gene=features["gene"].fillna(features["measured"])),
        symbols=features["gene"],
        measured=measured.tolist(),
        library_fractions=read_totals / max(read_totals.sum(), 1),
        classes=classes,
        outcome_name=outcome_names[0],
        is_positive_known=is_positive_known,
        has_patient_ids=patient_ids is not None or tissues is not None,
        columns={
            key: str(column.name)
            for key, column in (("patient", groups), ("tissue", tissues))
            if isinstance(column, pd.Series) and column.name
        },
        scale=scale,
        apparent_scale=apparent_scale,
        target_depth=target_depth,
        notes=[scale_note, *notes],
    )


def as_frame(X: ArrayLike) -> pd.DataFrame:
    """Return ``X`` with unique column names; those of an array are x0, x1 and so on."""
    if np.ndim(X) != 2 or 0 in np.shape(X):
        raise DataError(f"`X` must be a table of samples by features, not of shape {np.shape(X)}.")
    if not isinstance(X, pd.DataFrame):
        return pd.DataFrame(np.asarray(X), get_sample_index(X), copy=False).add_prefix("x")
    if X.columns.has_duplicates:
        repeated = format_preview(X.columns[X.columns.duplicated()].unique())
        raise DataError(f"`X` repeats the columns {repeated}. Average or rename them.")
    return X


def to_numeric_values(frame: pd.DataFrame) -> Floats:
    """Return the values as floats, with NaN for infinity. They may be a read-only view."""
    try:
        values = frame.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError):
        listed = format_preview(frame.select_dtypes(exclude=["number", "bool"]).columns)
        raise DataError(f"`X` must hold numbers only, unlike its columns {listed}.") from None
    is_infinite = np.isinf(values)
    return np.where(is_infinite, np.nan, values) if is_infinite.any() else values


def get_patient_labels(labels: NDArray[Any], layout: TissueLayout) -> NDArray[Any]:
    """Return each patient's label, which all their samples must share."""
    by_patient = pd.Series(labels).groupby(layout.patient_of_sample)
    if len(mixed := layout.patients[by_patient.nunique().to_numpy() > 1]):
        raise DataError(
            f"`tissues` makes one row of each patient, but the samples of "
            f"{format_preview(mixed, 3)} differ in their label. To tell tissues apart, give "
            "`groups` without `tissues`."
        )
    return by_patient.first().to_numpy()


def _resolve_scale(
    raw: Floats, declared_scale: str, apparent_scale: str, reference: ScaleReference | None
) -> tuple[str, float | None, str]:
    """Return the scale of ``raw``, the library size to downsample counts to, and a note."""
    scale = declared_scale
    if scale == "auto":
        is_like_training = reference is not None and apparent_scale == reference.apparent_scale
        scale = reference.scale if reference and is_like_training else infer_scale(raw)
    if reference is None:
        verb = "Detected" if declared_scale == "auto" else "Declared"
        return scale, choose_target_depth(raw, scale), f"{verb} as {SCALE_NOTES[scale]}."
    is_counts = reference.scale == "counts"
    target_depth = reference.target_depth if is_counts else choose_target_depth(raw, scale)
    return scale, target_depth, f"Read as {SCALE_NOTES[scale].partition(';')[0]}."


def _transform_samples(
    raw: Floats, scale: str, target_depth: float | None, executor: BlockExecutor
) -> tuple[Floats, Floats]:
    """Return ``raw`` on the log scale, and its technical statistics."""
    values = raw if scale == "log" else np.empty(raw.shape)

    def transform_block(rows: slice) -> Floats:
        block = np.ascontiguousarray(raw[rows])
        if values is not raw:
            values[rows] = to_log_scale(block, scale, target_depth)
        return compute_technical_statistics(block)

    statistics = executor.map_blocks(transform_block, len(raw), _BYTES_PER_VALUE * raw.shape[1], 1)
    return values, np.concatenate(statistics)


def _encode_labels(
    labels: NDArray[Any], positive_label: object, notes: list[str]
) -> tuple[NDArray[Any], NDArray[np.intp], bool]:
    """Return `encode_classes` and whether the positive class is known, and add to ``notes``."""
    classes, codes = encode_classes(labels, positive_label)
    if len(classes) > MAX_CLASSES:
        raise DataError(
            f"The label has {len(classes)} different values ({format_preview(classes, 3)}), so it "
            f"is an id or a measurement. Give a column with at most {MAX_CLASSES} classes, such "
            "as high and low, or predict the measurement as a continuous outcome (`target_column`, "
            "or tbio.Continuous in Python)."
        )
    if positive_label is not None or len(classes) > 2:
        return classes, codes, True
    is_known = infer_positive_index(classes) is not None
    reason = "by the class names" if is_known else "as the later name in sorted order"
    notes.append(f"'{classes[1]}' is the positive class, {reason}. `positive_label` changes that.")
    return classes, codes, is_known


def _describe_missing_values(raw: Floats) -> list[str]:
    count = np.count_nonzero(np.isnan(raw))
    note = (
        f"{count:,} values ({count / raw.size:.1%}) are missing. Each fit drops the features that "
        f"lack over {MAX_MISSING_FRACTION:.0%} of its training rows, and fills the rest with "
        "their training means."
    )
    return [note] if count else []


def _describe_tissues(layout: TissueLayout, feature_count: int) -> list[str]:
    counts = layout.samples_per_cell
    notes = [
        f"Combined the tissues {format_preview(layout.tissues)} into one row for each of "
        f"{len(counts):,} patients, with {feature_count:,} features."
    ]
    for mask, description in (
        (counts == 0, "lack a tissue, whose values count as missing"),
        (counts > 1, "have replicates of a tissue, which are averaged"),
    ):
        if mask.any():
            notes.append(f"Patients {format_preview(layout.patients[mask.any(1)])} {description}.")
    return notes
