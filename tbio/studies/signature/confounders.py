"""Tests of whether clinical variables account for a signature's predictions."""

from dataclasses import dataclass

from tbio.evaluation.covariates import score_covariates
from tbio.evaluation.intervals import Bootstrap, Intervals
from tbio.evaluation.nested import NestedSelection
from tbio.execution.runtime import Runtime
from tbio.preprocessing.covariates import encode_covariates
from tbio.studies.result import Metrics
from tbio.studies.selection.context import SelectionContext


@dataclass(frozen=True)
class CovariateCheck:
    variables: list[str]
    alone: Metrics
    with_genes: Metrics
    gain: Metrics
    gain_interval: Intervals


def check_covariates(
    context: SelectionContext, nested: NestedSelection, runtime: Runtime
) -> CovariateCheck:
    """Score the covariates alone and with the signature, on the same folds."""
    assert context.cohort.covariates is not None
    values, variables = encode_covariates(context.cohort.covariates)
    by_row = context.cohort.average_by_row(values)
    scores = score_covariates(
        by_row, context.data, nested, context.settings.balance_classes, runtime
    )
    alone, both = scores.alone.summarize_metrics(), scores.with_genes.summarize_metrics()
    gain = {name: both[name] - alone[name] for name in both}
    bootstrap = Bootstrap(scores.with_genes, nested.fits.patients, context.seed)
    interval = bootstrap.compute_paired_intervals(scores.alone)
    return CovariateCheck(variables, alone, both, gain, interval)
