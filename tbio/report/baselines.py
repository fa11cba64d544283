"""The sentences, tables and summary keys that the signature and comparison reports share."""

from collections.abc import Iterator

from tbio.evaluation.metric_names import METRIC_LABELS, METRIC_NAMES
from tbio.report import verdict
from tbio.report.metrics import build_protocol_table
from tbio.report.outcomes import describe_outcome
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import describe_comparison, format_difference
from tbio.studies.selection.baselines import TECHNICAL_STATISTICS
from tbio.studies.selection.result import SelectionResult


def is_above_chance(result: SelectionResult) -> bool:
    return result.held_out_interval[result.headline_metric][0] > result.cohort.outcome.chance_level


def describe_published_claim(result: SelectionResult, subject: str) -> str:
    """Return what ``subject``, a protocol that ranks on all samples, would claim."""
    if not result.published_protocol:
        return ""
    metric = result.cohort.outcome.prediction_metric
    article, spec = "a" if metric == "c_index" else "an", ".0%" if metric == "accuracy" else ".2f"
    claim = f"{article} {METRIC_LABELS[metric]} of {result.published_protocol[metric]:{spec}}"
    advice = verdict.describe_optimism(verdict.is_published_optimistic(result, metric))
    return f"{subject} would claim {claim}. {advice}"


def describe_finding(result: SelectionResult, subject: str) -> str:
    """Return the verdict's first sentence. ``subject`` is a lower-case noun phrase."""
    metric, is_supported = result.headline_metric, is_above_chance(result)
    claim = f"{subject} {describe_outcome(result.cohort).task}"
    opening = verdict.describe_claim(claim, is_supported)
    score = verdict.format_metric(result.held_out, result.held_out_interval, metric)
    if not result.technical.possible_artefact:
        return f"{opening}: held-out {score}."
    return (
        f"{opening} (held-out {score}), {'but it' if is_supported else 'and the signature'} may be "
        f"an artefact: {TECHNICAL_STATISTICS} alone reach {METRIC_NAMES[metric]} "
        f"{result.baselines['technical'][metric]:.2f}."
    )


def describe_baselines(result: SelectionResult, size: str) -> Iterator[str]:
    """Yield a sentence for each baseline. ``size`` names the size of the random signatures."""
    trivial, metric = result.differences["majority"], result.cohort.outcome.prediction_metric
    if len(result.classes):
        yield verdict.describe_majority_difference(f"held-out {METRIC_LABELS[metric]}", trivial)
    elif metric != result.headline_metric:  # Otherwise a constant scores the chance level.
        yield (
            f"Its held-out {METRIC_LABELS[metric]}, {trivial.value:.2f}, "
            f"{describe_comparison(trivial)} always predicting the mean "
            f"(difference {format_difference(trivial)})."
        )

    random, name = result.differences["random"], METRIC_NAMES[result.headline_metric]
    warning = " Prediction alone is therefore no evidence that these particular genes matter."
    yield (
        f"It {describe_comparison(random)} random signatures of {size}: they average {name} "
        f"{random.baseline_value:.2f} (difference {format_difference(random)}), and "
        f"{(result.random_aurocs >= random.value - 1e-9).sum()} of {len(result.random_aurocs)} do "
        f"as well.{'' if random.beats_baseline else warning}"
    )

    technical, check = result.differences["technical"], result.technical
    text = (
        f"It {describe_comparison(technical)} the technical baseline, {TECHNICAL_STATISTICS}: "
        f"{name} {technical.baseline_value:.2f} (difference {format_difference(technical)})."
    )
    if check.possible_artefact:
        is_predictive = check.adjusted_interval[0] > check.chance_level
        verb = "still predicts" if is_predictive else "is not shown to predict"
        adjusted = verdict.format_estimate(check.adjusted_value, *check.adjusted_interval)
        text += f" With those regressed out, its score {verb}: {name} {adjusted}."
    yield text


def build_selection_fragment(
    result: SelectionResult, sentences: list[str], fitted_parts: str, held_out: str, published: str
) -> ReportFragment:
    """Return the verdict ``sentences`` with the table of metrics, and both studies' outputs.

    ``fitted_parts`` names what each fold fits. ``held_out`` and ``published`` label those rows.
    """
    outcome, wording = result.cohort.outcome, describe_outcome(result.cohort)
    labels = {
        "held_out": held_out,
        "majority": "Majority class" if len(result.classes) else "Constant",
        "random": "Random signatures",
        "technical": "Technical baseline",
        "published": verdict.mark_optimistic(published, result, outcome.prediction_metric),
    }
    text = [
        f"Each prediction comes from {fitted_parts} without that sample. All samples are from this "
        f"cohort, so this is not external validation. {wording.metrics}",
        f"The technical baseline is a {wording.regression} on {TECHNICAL_STATISTICS}, on the same "
        "folds.",
    ]
    section = Section(verdict.INTERNAL, text, table=build_protocol_table(result, labels))
    summary = {
        "paired_differences": {
            name: {"difference": paired.difference, "low": paired.low, "high": paired.high}
            for name, paired in result.differences.items()
        },
        "possible_artefact": result.technical.possible_artefact,
        "signature_size": len(result.signature),
        "n_samples": len(result.cohort.rows),
        "n_features": len(result.cohort.features),
        "outcome": outcome.kind,
        "classes": result.classes.tolist(),
    }
    tables = {name: getattr(result, name) for name in ("signature", "ranking", "predictions")}
    return ReportFragment(sentences, [], [section], tables, summary)
