"""The sections and sentences on clinical covariates."""

from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.report.metrics import MetricRows, build_metrics_table
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import format_difference
from tbio.studies.signature.confounders import CovariateCheck


def build_covariate_fragment(
    check: CovariateCheck, held_out: dict[str, float], metric: str
) -> ReportFragment:
    paired = PairedDifference(
        check.with_genes[metric], check.alone[metric], *check.gain_interval[metric]
    )
    verb = "add to" if paired.beats_baseline else "are not shown to add to"
    finding = (
        f"The genes {verb} the clinical variables: {METRIC_NAMES[metric]} "
        f"{paired.baseline_value:.2f} without them and {paired.value:.2f} with them "
        f"(difference {format_difference(paired)})."
    )
    method = (
        f"Regression on {', '.join(check.variables)}, on the signature's folds; missing "
        "values take the training mean. The genes enter as the signature's score, which for the "
        "training samples comes from the inner folds."
    )
    rows: MetricRows = {
        "Clinical variables": check.alone,
        "Genes": held_out,
        "Both": check.with_genes,
        "Gain from the genes": (check.gain, check.gain_interval),
    }
    summary = {
        "with_covariates": check.with_genes,
        "gain_over_covariates": check.gain,
        "gain_over_covariates_interval": check.gain_interval,
    }
    section = Section("Clinical variables", [finding, method], table=build_metrics_table(rows))
    return ReportFragment([finding], [], [section], {}, summary)
