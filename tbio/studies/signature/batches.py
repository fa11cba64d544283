"""What ``batches`` change in a signature study: its values, its folds and its checks."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from tbio.data.cohort import Cohort
from tbio.data.outcome import Outcome, SurvivalOutcome
from tbio.data.splits import NestedSplits, draw_nested_splits
from tbio.evaluation.batches import (
    compute_batch_association,
    compute_within_batch_fraction,
    create_leave_batch_out_splits,
)
from tbio.evaluation.corrected_folds import CorrectedDataset
from tbio.evaluation.covariates import score_covariates
from tbio.evaluation.intervals import Intervals, compute_confidence_intervals
from tbio.evaluation.nested import NestedSelection, SignaturePipeline, select_nested
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.batch_correction import MIN_BATCH_SIZE
from tbio.preprocessing.covariates import encode_one_hot
from tbio.studies.result import Metrics
from tbio.studies.selection.context import SelectionContext

_SIGNIFICANCE = 0.05
# With less of the outcome's variation within batches, correction would remove the outcome too.
MIN_WITHIN_BATCH_FRACTION = 0.2
# Leave-batch-out folds are the headline if they test, and each trains on, this fraction of rows.
_MIN_TESTED_FRACTION, _MIN_TRAINED_FRACTION = 0.5, 0.1
_MAX_NEGLIGIBLE_SHIFT = 0.25  # in standard deviations


@dataclass(frozen=True)
class BatchCheck:
    """The last three fields are empty if no batch can be left out with every class in training."""

    counts: pd.DataFrame  # the outcome in each batch
    cramers_v: float
    p_value: float
    alone: Metrics  # of predicting the outcome from the batch
    within_fraction: float  # of the outcome's variation
    is_corrected: bool
    small: list[str]  # the batches whose correction is partial
    is_left_out_headline: bool  # if not, ``held_out`` is ``within``
    within: Metrics  # of folds that each hold rows of every batch
    within_interval: Intervals
    left_out: Metrics = field(default_factory=dict)
    left_out_interval: Intervals = field(default_factory=dict)
    tested: list[str] = field(default_factory=list)

    @property
    def is_confounded(self) -> bool:
        return self.p_value <= _SIGNIFICANCE


def correct_context(context: SelectionContext) -> SelectionContext:
    """Return ``context`` with corrected values, unless its batches determine the outcome."""
    cohort, codes = context.cohort, context.cohort.batch_codes
    if codes is None:
        return context
    if compute_within_batch_fraction(cohort.outcome, codes) < MIN_WITHIN_BATCH_FRACTION:
        return context
    data = CorrectedDataset.from_dataset(context.data, codes)
    cohort = replace(cohort, values=data.x.cpu().numpy(), uncorrected_values=cohort.values)
    data = replace(data, is_log_abundance=cohort.is_log_abundance)
    return replace(context, cohort=cohort, data=data)


def has_batch_shift(cohort: Cohort, columns: NDArray[np.intp]) -> bool:
    """Whether correction moved ``columns`` of any batch so far that new samples need it too."""
    if cohort.uncorrected_values is None or (codes := cohort.batch_codes) is None:
        return False
    corrected = pd.DataFrame(cohort.values[:, columns])
    shifts = (corrected - cohort.uncorrected_values[:, columns]) / corrected.std()
    mean_squares = (shifts**2).mean(axis=1).groupby(codes).mean()
    return bool(mean_squares.max() > _MAX_NEGLIGIBLE_SHIFT**2)


def draw_headline_splits(context: SelectionContext, outcome: Outcome) -> NestedSplits:
    """Return the folds of ``held_out``. ``outcome`` is the cohort's, or a permutation of it."""
    splits = _draw_leave_batch_out_splits(context, outcome)
    return (
        splits if splits and _is_representative(splits) else _draw_patient_splits(context, outcome)
    )


def _draw_patient_splits(context: SelectionContext, outcome: Outcome) -> NestedSplits:
    cv = context.settings.cv
    return draw_nested_splits(outcome, context.data.patients, cv.folds, cv.repeats, context.seed)


def _draw_leave_batch_out_splits(
    context: SelectionContext, outcome: Outcome
) -> NestedSplits | None:
    if (codes := context.cohort.batch_codes) is None:
        return None
    return create_leave_batch_out_splits(outcome, context.data.patients, codes, context.seed)


def _is_representative(splits: NestedSplits) -> bool:
    trained = splits.train[[split.fit_index for split in splits.test_splits]].double().mean(1)
    tested = splits.test_masks.any(0).double().mean()
    return bool(tested >= _MIN_TESTED_FRACTION and trained.min() >= _MIN_TRAINED_FRACTION)


def select_on_splits(
    context: SelectionContext, pipeline: SignaturePipeline, splits: NestedSplits, runtime: Runtime
) -> NestedSelection:
    """Run `select_nested`. If most left-out batches hold one class, intervals resample batches."""
    nested = select_nested(pipeline, context.data, splits, runtime)
    codes = context.cohort.batch_codes
    if codes is None or not splits.leaves_batches_out or not len(context.cohort.classes):
        return nested
    if (pd.Series(context.cohort.y).groupby(codes).nunique() == 1).mean() <= 0.5:
        return nested
    return replace(nested, fits=replace(nested.fits, patients=torch.from_numpy(codes)))


def check_batches(
    context: SelectionContext,
    pipeline: SignaturePipeline,
    nested: NestedSelection,
    runtime: Runtime,
) -> BatchCheck:
    """Test batch against the outcome, and run the kind of folds that ``nested`` does not have."""
    cohort, data, seed = context.cohort, context.data, context.seed
    codes, counts = cohort.batch_codes, _tabulate_outcome(cohort)
    assert cohort.batches is not None
    assert codes is not None
    is_headline = nested.splits.leaves_batches_out
    draw_splits = _draw_patient_splits if is_headline else _draw_leave_batch_out_splits
    splits = draw_splits(context, cohort.outcome)
    other = select_on_splits(context, pipeline, splits, runtime.to_silent()) if splits else None
    within, left_out = (other, nested) if is_headline else (nested, other)
    assert within is not None

    def summarize_selection(selection: NestedSelection) -> tuple[Metrics, Intervals]:
        held_out, clusters = selection.held_out, selection.fits.patients
        intervals = compute_confidence_intervals(held_out.predictions, clusters, seed)
        return held_out.summarize_metrics(), intervals

    indicators = encode_one_hot(cohort.batches).to_numpy()
    alone = score_covariates(indicators, data, within, pipeline.balance_classes, runtime).alone
    check = BatchCheck(
        counts,
        *compute_batch_association(cohort.outcome, data.patients, codes, seed),
        alone.summarize_metrics(),
        compute_within_batch_fraction(cohort.outcome, codes),
        isinstance(data, CorrectedDataset),
        counts.index[np.bincount(codes) < MIN_BATCH_SIZE].tolist(),
        is_headline,
        *summarize_selection(within),
    )
    if left_out is None:
        return check
    metrics, intervals = summarize_selection(left_out)
    tested = counts.index[np.unique(codes[left_out.held_out.predictions.rows])].tolist()
    return replace(check, left_out=metrics, left_out_interval=intervals, tested=tested)


def _tabulate_outcome(cohort: Cohort) -> pd.DataFrame:
    """Return each batch's class counts, or its size with its event count or its mean."""
    assert cohort.batches is not None
    batches, outcome = cohort.batches.rename("batch"), cohort.outcome
    if len(cohort.classes):
        return pd.crosstab(batches, cohort.labels).rename_axis(columns=None)
    if isinstance(outcome, SurvivalOutcome):
        events = pd.Series(outcome.events.numpy(), batches.index)
        return pd.DataFrame(events.groupby(batches).agg(samples="size", events="sum"))
    values = pd.Series(cohort.y, batches.index)
    return pd.DataFrame(values.groupby(batches).agg(samples="size", mean="mean"))
