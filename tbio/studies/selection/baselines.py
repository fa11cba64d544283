"""The held-out metrics of a selection, and its baselines on the same folds."""

from typing import Any

from tbio.evaluation.baselines import score_random_signatures, score_trivial_baseline
from tbio.evaluation.covariates import score_covariates
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.metric_names import METRIC_LABELS
from tbio.evaluation.nested import NestedSelection, SignaturePipeline
from tbio.evaluation.selection import HeldOutPredictions
from tbio.evaluation.technical import TechnicalCheck, check_technical_signal
from tbio.execution.runtime import Runtime
from tbio.studies.selection.context import SelectionContext

TECHNICAL_STATISTICS = "each sample's total, median, spread and missing fraction"


def evaluate_against_baselines(
    context: SelectionContext,
    held_out: HeldOutPredictions,
    pipeline: SignaturePipeline,
    nested: NestedSelection,
    runtime: Runtime,
) -> dict[str, Any]:
    """Return the fields of `SelectionResult` that compare ``held_out`` with the baselines.

    The baselines use the model of ``pipeline``, and the folds and sizes of ``nested``.
    """
    cohort, data, seed = context.cohort, context.data, context.seed
    bootstrap = Bootstrap(held_out.predictions, nested.fits.patients, seed)
    random = score_random_signatures(
        pipeline.model, data, nested, context.settings.random_draws, seed, runtime
    )
    statistics = cohort.average_by_row(cohort.technical_statistics)
    technical = score_covariates(
        statistics, data, nested, pipeline.balance_classes, runtime.to_silent()
    ).alone
    check = check_technical_signal(bootstrap, technical, statistics)
    return {
        "held_out": held_out.summarize_metrics(),
        "held_out_interval": bootstrap.intervals,
        "baselines": {
            "majority": score_trivial_baseline(data, nested.splits),
            "random": random.summarize_metrics(),
            "technical": technical.summarize_metrics(),
        },
        "differences": {
            "majority": bootstrap.compare_with_trivial(),
            "random": bootstrap.compare_with_draws(random),
            "technical": check.difference,
        },
        "random_aurocs": random.compute_metrics()[data.outcome.headline_metric].numpy(),
        "technical": check,
    }


def list_artefact_caveats(check: TechnicalCheck, metric: str) -> list[str]:
    if not check.possible_artefact:
        return []
    return [
        f"The signature may be an artefact: {TECHNICAL_STATISTICS} alone predict the outcome "
        f"with {METRIC_LABELS[metric]} {check.difference.baseline_value:.2f}, and the signature "
        f"({check.difference.value:.2f}) is not shown to do better. Check whether the outcome "
        "is related to sequencing depth, normalisation, batch or sample quality."
    ]
