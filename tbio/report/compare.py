"""The report of a comparison of methods."""

from collections.abc import Iterator
from functools import partial
from math import ceil

import pandas as pd
from matplotlib.figure import Figure

from tbio.evaluation.metric_names import METRIC_LABELS, METRIC_NAMES
from tbio.evaluation.size import describe_size_rule
from tbio.report import baselines, figures
from tbio.report.axes import MAX_MARKED_SIZES, draw_league
from tbio.report.outcomes import describe_outcome
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import LEAKY, describe_cross_validation, format_interval, mark_optimistic
from tbio.report.writer import Report
from tbio.studies.compare.study import ComparisonResult


def build_report(result: ComparisonResult) -> Report:
    best, method_count = result.best_method, len(result.method_results)
    subject = f"the best of {method_count} methods" if method_count > 1 else best.name
    published = "The best peak of all curves that rank on all samples"
    verdict = [
        baselines.describe_finding(result, f"a signature from {subject}"),
        *baselines.describe_baselines(result, "the leader's size"),
        *_describe_league(result),
        baselines.describe_published_claim(result, published),
    ]
    fitted_parts = "a method, genes and a model chosen"
    labels = "Held out, method picked in each fold", f"{LEAKY}, best method"
    text = f"Chosen by {best.name} on all samples; ranking.tsv has every ranker's ranks."
    table = result.signature.filter(regex="^(?!rank_)")
    signature = Section("The leader's signature", [text], table=table)
    summary = {"winner": {"ranker": best.ranker, "model": best.model}}
    fragments = [
        baselines.build_selection_fragment(result, verdict, fitted_parts, *labels),
        build_comparison_fragment(result),
        ReportFragment(sections=[signature], summary=summary),
    ]
    return Report("Methods compared", fragments, [*_describe_methods(result)])


def build_comparison_fragment(result: ComparisonResult) -> ReportFragment:
    """Return the league, the curves and the rankers' agreement, as sections and as tables."""
    tables = {name: getattr(result, name) for name in ("league", "cross_ranks", "overlaps")}
    sections = [_build_league_section(result), *_build_detail_sections(result)]
    return ReportFragment(sections=sections, tables=tables | {"method_curves": result.curves})


def _describe_league(result: ComparisonResult) -> list[str]:
    league, metric = result.league, result.metric
    if len(league) == 1:
        return []
    return [
        f"The league is led by {result.best_method.name}, with {METRIC_LABELS[metric]} "
        f"{league[metric].iloc[0]:.2f}. That figure ignores that it was picked from {len(league)}. "
        f"Quote {result.held_out[metric]:.2f}, for which each fold picked without its test "
        "samples.",
        f"Of the {len(league) - 1} methods set against {result.reference.name}, "
        f"{(league['difference_low'] > 0).sum()} do clearly better and "
        f"{(league['difference_high'] < 0).sum()} clearly worse.",
    ]


def _build_league_section(result: ComparisonResult) -> Section:
    league = result.league
    columns = {
        "method": league["ranker"].str.replace("_", " ") + " + " + league["model"],
        METRIC_NAMES[result.metric]: league[result.metric],
        "95% interval": [*map(format_interval, league.low, league.high)],
        "difference": league["difference"].round(3),
        "paired interval": [*map(format_interval, league.difference_low, league.difference_high)],
    }
    table = pd.DataFrame(columns).join(league[["size", "stability", "picked"]])
    table = table.replace(" to ", "\xa0to\xa0", regex=True)  # An interval stays on one line.
    text = (
        f"All methods use the same folds. Differences are from {result.reference.name}; their "
        "intervals resample the same patients for both, and are not adjusted for the number of "
        "methods. Size is that of the signature from all samples. Stability is 1 if every fold "
        "chose the same features and 0 if they chose at random. Picked counts the outer folds "
        "whose inner folds preferred the method."
    )
    if result.published_protocol:
        table["published peak"] = league[f"published_{result.cohort.outcome.prediction_metric}"]
        text += " The published peak ranks on all samples."
    figure = "league", partial(_plot_league, result)
    return Section("League of methods", [*_describe_league(result)[:1], text], figure, table)


def _build_detail_sections(result: ComparisonResult) -> Iterator[Section]:
    reference, size, overlaps = result.reference, result.reference.size, result.overlaps
    text = "The features are ranked anew in each fold."
    plot = partial(_plot_method_curves, result.curves, "held_out", result.metric)
    yield Section("Every method's curve, held out", [text], ("method_curves_held_out", plot))
    if result.published_protocol:
        metric = result.cohort.outcome.prediction_metric
        text = (
            "The features are ranked once, on all samples. These curves show how closely a "
            "ranker fits these samples, not how well it predicts new ones."
        )
        heading = mark_optimistic("Every method's curve, as published", result, metric)
        plot = partial(_plot_method_curves, result.curves, "published", metric)
        yield Section(heading, [text], ("method_curves_published", plot))
    if "best_other" in result.cross_ranks:
        text = f"The {size} features of {reference.name}, and their rank under each ranker."
        table = result.cross_ranks.drop(columns="feature")
        yield Section("One ranker's genes under the others", [text], table=table)
    if len(overlaps):
        first = overlaps["rankers"].iloc[0].split(" & ")[0]
        with_first = (overlaps["n_sets"] == 2) & overlaps["rankers"].str.startswith(f"{first} & ")
        table = overlaps[with_first | (overlaps["n_sets"] == overlaps["n_sets"].max())]
        table = table.assign(fold_enrichment=table["fold_enrichment"].map("{:.3g}".format))
        text = (
            f"The signature that each ranker gives with {reference.model}, and the exact chance "
            "that random sets of those sizes share as many features (Wang et al. 2015, "
            "doi:10.1038/srep16923). The rankers saw the same samples, so they agree even on "
            "noise: a small p-value shows that they are alike, not that the genes are real. "
            "overlaps.tsv has the other combinations."
        )
        table = table.drop(columns=["n_sets", "sizes"])
        yield Section("Overlap of the signatures", [text], table=table)


def _plot_league(result: ComparisonResult) -> Figure:
    """Plot each method's score and its difference from the reference, with their intervals."""
    height = figures.compute_height(len(result.league), margin=0.9)
    figure, (left, right) = figures.create_panels(height, 2, sharey=True)
    draw_league(left, result)
    draw_league(right, result, ("difference", "difference_low", "difference_high"))
    right.axvline(0, **figures.DOTTED)
    right.set_xlabel(f"Difference from\n{result.reference.name}")
    return figure


def _plot_method_curves(curves: pd.DataFrame, protocol: str, metric: str) -> Figure:
    """Plot a panel for each ranker, with a curve for each model."""
    by_ranker = curves.groupby("ranker", sort=False)
    height = 0.9 + 1.6 * ceil(len(by_ranker) / 3)
    figure, panels = figures.create_panels(height, len(by_ranker), 3, sharex=True, sharey=True)
    for axes, (ranker, rows) in zip(panels, by_ranker, strict=True):
        for model, curve in rows.groupby("model"):
            marker = "." if len(curve) <= MAX_MARKED_SIZES else ""
            axes.plot(curve["k"], curve[f"{protocol}_{metric}"], label=model, lw=0.9, marker=marker)
        axes.set_title(str(ranker))
        figures.set_log_axis(axes)
    figure.supxlabel("Number of features")
    figure.supylabel(METRIC_NAMES[metric])
    figures.add_legend(figure, axes.lines, "upper")
    return figure


def _describe_methods(result: ComparisonResult) -> Iterator[str]:
    pipeline, splits = result.reference.pipeline, result.reference.nested.splits
    yield (
        "Every ranker ran with every model in the same stratified, nested "
        f"{describe_cross_validation(splits)}, on {len(pipeline.sizes)} prefixes of up to "
        f"{pipeline.sizes[-1]} features. The size is {describe_size_rule(pipeline.size_rule)}. "
        "Stability is the index of Nogueira et al. (JMLR 2018). "
        "The comparison follows the perineural-invasion study (doi:10.3389/fgene.2020.554502)."
    )
    methods = result.method_results
    for name, ranker in {method.ranker: method.pipeline.ranker for method in methods}.items():
        yield f"{name}: features ranked by {ranker.describe()}."
    for name, model in {method.model: method.pipeline.model for method in methods}.items():
        yield f"{name}: {model.describe()}."
    yield describe_outcome(result.cohort).distribution
