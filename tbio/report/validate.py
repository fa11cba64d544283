"""The report of the validation study."""

from tbio.errors import format_preview
from tbio.report.manuscript import build_validation_manuscript
from tbio.report.metrics import MetricRows, build_metrics_table, describe_metrics
from tbio.report.page import ReportFragment, Section
from tbio.report.patients import build_cohort_fragment
from tbio.report.performance import build_performance_sections
from tbio.report.scored import ScoredCohort
from tbio.report.survival import build_score_survival_section, describe_score_survival
from tbio.report.verdict import (
    EXTERNAL,
    describe_contrast,
    describe_majority_difference,
    format_class_sizes,
    format_interval,
    format_metric,
)
from tbio.report.writer import Report
from tbio.studies.validate.study import ValidationResult

_METHOD = (
    "The model was not refitted, and this cohort's labels served only to score it. Intervals come "
    "from a bootstrap of patients."
)
_RESCALED = "Each gene was standardised within this cohort, and given its training mean and spread."
_NOT_RESCALED = "Values were not rescaled."
_NO_LABELS = (
    "After rescaling, labels depend on the cohort's unknown class mix, so only ranking metrics are "
    "reported. For labels, give a fraction of positives known beforehand as positive_share."
)
_NO_LEVEL = "Rescaling removes the cohort's own level, so the scores only rank its samples."


def _describe_rates(result: ValidationResult) -> str:
    return " and ".join(
        f"{name} {result.held_out[name]:.0%} (95% interval {format_interval(*interval, '.0%')})"
        for name, interval in result.held_out_interval.items()
        if name in ("sensitivity", "specificity")
    )


def _describe_finding(result: ValidationResult) -> str:
    outcome, figures = result.fold_predictions.outcome, result.held_out
    if len(result.classes):
        metric, claim = "auroc", f"tells {describe_contrast(result.classes)}"
    elif outcome.kind == "survival":
        metric, claim = "c_index", "ranks survival"
    else:
        metric, claim = "spearman", "ranks the values"
    names = [name for name in figures if name in (metric, "r2")]
    intervals = result.held_out_interval
    figure = "; ".join(
        format_metric(figures, intervals, name) for name in names
    ) or _describe_rates(result)
    if not result.independent:
        return f"These seem to be the training samples, so their score is no validation: {figure}."
    if metric not in figures:
        label = result.predictions["truth"].iloc[0]
        return f"This cohort has only the class '{label}', so it measures only {figure}."
    is_above_chance = intervals[metric][0] > (0 if metric == "spearman" else 0.5)
    opening = (
        "In external validation," if is_above_chance else "External validation does not show that"
    )
    return f"{opening} the signature {claim} better than chance: {figure}."


def _describe_calls(result: ValidationResult) -> list[str]:
    if result.majority_difference is None:
        return [_NO_LABELS if len(result.classes) else _NO_LEVEL] * result.rescaled
    is_binary = len(result.classes) == 2
    scope = f"for '{result.classes[1]}'" if is_binary else "on average over the classes"
    return [
        f"Its labels have {_describe_rates(result)}, {scope}.",
        describe_majority_difference("accuracy", result.majority_difference),
    ]


def build_verdict(result: ValidationResult) -> list[str]:
    methods, missing = result.genes["matched_by"], result.missing_genes
    matching = (
        f"Of its {len(methods)} features, {(methods == 'feature').sum()} were matched by name and "
        f"{(methods == 'gene').sum()} by gene"
        + (f"; missing are {format_preview(missing, 40)}." if missing else "; none is missing.")
    )
    return [
        _describe_finding(result),
        *_describe_calls(result),
        matching,
        _RESCALED if result.rescaled else _NOT_RESCALED,
        describe_score_survival(result.survival, "model's") if result.survival else "",
    ]


def _build_performance_section(result: ValidationResult) -> Section:
    heading = EXTERNAL if result.independent else "Apparent performance on training samples"
    rows: MetricRows = {"This cohort": (result.held_out, result.held_out_interval)}
    table = build_metrics_table({**rows, "Majority class": result.baselines.get("majority", {})})
    text = describe_metrics(result.classes) if len(result.classes) else ""
    return Section(heading, [text], table=table)


def build_report(result: ValidationResult) -> Report:
    tables = {"predictions": result.predictions, "genes": result.genes}
    compared = result.genes.dropna(subset=["highest_in", "highest_in_training"])
    agreeing_count = (compared["highest_in"] == compared["highest_in_training"]).sum()
    relation = "are highest in the same class" if len(result.classes) else "have the same direction"
    agreement = f"{agreeing_count} of {len(compared)} features {relation}"
    scored = ScoredCohort.from_result(result)
    sections = [
        _build_performance_section(result),
        *build_performance_sections(result, scored),
        Section(
            "The signature's genes",
            [f"{agreement} as in training."] * (len(compared) > 0),
            table=result.genes.drop(columns="feature").fillna(""),
        ),
    ]
    if result.survival:
        sections.append(
            build_score_survival_section(result.survival, "Survival by the model's score", [])
        )
        tables |= {
            "survival_score": result.survival.tests,
            "survival_curves": result.survival.curves,
        }
    fragment = ReportFragment(build_verdict(result), sections=sections, tables=tables)
    methods = [_METHOD]
    if len(result.classes):
        methods.append(format_class_sizes(result.predictions["truth"]))
    manuscript = ReportFragment(sections=[build_validation_manuscript(result, scored)])
    fragments = [fragment, build_cohort_fragment(result, scored), manuscript]
    return Report("Validation of a signature", fragments, methods)
