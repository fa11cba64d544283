"""The sections and sentences on batches."""

from tbio.errors import format_preview
from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.kernels.statistics.batch_correction import MIN_BATCH_SIZE
from tbio.report.metrics import MetricRows, build_metrics_table
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import format_metric
from tbio.studies.signature.batches import MIN_WITHIN_BATCH_FRACTION, BatchCheck

_MAX_METRIC_DROP = 0.1
_METHOD = (
    "The whole analysis is rerun without each batch that leaves enough patients for three inner "
    "folds; beyond ten batches, small ones are left out together. Within-batch folds split the "
    "patients regardless of batch. The p-value comes from shuffling the outcome."
)


def build_batch_fragment(check: BatchCheck, metric: str) -> ReportFragment:
    verb = "is confounded with" if check.is_confounded else "shows no clear link to"
    association = (
        f"Batch {verb} the outcome: Cramér's V {check.cramers_v:.2f}, p = {check.p_value:.2g}; "
        f"batch alone has {METRIC_NAMES[metric]} {check.alone[metric]:.2f}."
    )
    verdict, caveats = _compare_folds(check, metric)
    (caveats if check.is_confounded else verdict).insert(0, association)
    is_uncorrectable = check.within_fraction < MIN_WITHIN_BATCH_FRACTION
    correction = _describe_correction(check, is_uncorrectable)
    rows: MetricRows = {
        "Batches left out": (check.left_out, check.left_out_interval),
        "Within batches": (check.within, check.within_interval),
        "Batch alone": check.alone,
    }
    text = [" ".join([*verdict, *caveats]), correction, _METHOD]
    table, counts = build_metrics_table(rows), check.counts.reset_index()
    sections = [Section("Batches", text, table=table), Section("Outcome by batch", table=counts)]
    summary = {
        "batch": {
            "cramers_v": check.cramers_v,
            "p_value": check.p_value,
            "confounded": check.is_confounded,
            "corrected": check.is_corrected,
            "held_out": "leave_batch_out" if check.is_left_out_headline else "within_batch",
        },
        "leave_batch_out": check.left_out or None,
        "leave_batch_out_interval": check.left_out_interval or None,
        "within_batch": check.within,
        "within_batch_interval": check.within_interval,
    }
    caveats += [correction] * is_uncorrectable
    return ReportFragment(verdict, caveats, sections, {"batches": counts}, summary)


def _compare_folds(check: BatchCheck, metric: str) -> tuple[list[str], list[str]]:
    """Return the verdict's sentences and the caveats on leave-batch-out and within-batch folds."""
    if not check.left_out:
        return [], [
            "Leaving batches out does not leave the whole range of the outcome to train and to "
            "test on, so these data cannot tell the signature from a batch effect."
        ]
    tested = f"{len(check.tested)} of the {len(check.counts)} batches"
    if not check.is_left_out_headline:
        return [], [
            "The batches are too unequal to leave out for the held-out figures, which therefore "
            f"hold only for these batches. Leaving out {tested} in turn gives "
            f"{format_metric(check.left_out, check.left_out_interval, metric)}."
        ]
    verdict = (
        f"The held-out figures are for a new batch: {tested} were left out of training in turn. "
        "Cross-validation within the batches gives "
        f"{format_metric(check.within, check.within_interval, metric)}."
    )
    is_lower = check.left_out[metric] < check.within[metric] - _MAX_METRIC_DROP
    caveat = "The within-batch score does not carry over to a new batch: quote the held-out one."
    return [verdict], [caveat] * is_lower


def _describe_correction(check: BatchCheck, is_uncorrectable: bool) -> str:
    if is_uncorrectable:
        return (
            f"Batches were not corrected: only {check.within_fraction:.0%} of the outcome's "
            "variation is within batches, so correction would remove the outcome too."
        )
    if not check.is_corrected:
        return "Batch correction was turned off."
    text = (
        "Each batch's location and scale were corrected in each fold, without the outcome: from "
        "its training samples, or from its own values if it was left out."
    )
    if check.small:
        text += (
            f" Batches under {MIN_BATCH_SIZE} samples ({format_preview(check.small)}) keep their "
            "scale, and their location is corrected only as far as it exceeds sampling error."
        )
    return text
