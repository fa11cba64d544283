"""The report of the prioritisation study."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.report import term_figures
from tbio.report.key_terms import MAX_SHOWN_ROWS, build_key_term_fragment, describe_key_term_method
from tbio.report.metrics import MetricsWithIntervals, build_metrics_table
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import (
    describe_claim,
    describe_comparison,
    describe_folds,
    format_difference,
)
from tbio.report.writer import Report
from tbio.studies.prioritize.study import PrioritizationResult
from tbio.studies.prioritize.study_bias import MIN_CLASS_SIZE

_TABLES = ("candidates", "known", "predictions", "unmatched")
_NAMES = {
    "majority": "chance",
    "ensemble": "ensemble",
    "logistic": "logistic regression",
    "gnn": "graph neural network",
    "count": "count of key terms",
    "degree": "number of neighbours",
    "annotation_count": "number of annotations",
    "random_walk": "random walk with restart",
}


_SOURCE_NAMES = {
    "features": "The gene's own features",
    "neighbor_features": "Features propagated over the network",
    "annotations": "The gene's own annotations",
    "neighbor_enrichment": "Terms enriched among its neighbours",
}
_MEASURE_NAMES = {"annotations": "annotations", "degree": "neighbours"}


def build_report(result: PrioritizationResult) -> Report:
    gain, tables = result.gain, {name: getattr(result, name) for name in _TABLES}
    tables["poorly_studied"] = result.poorly_studied_candidates
    sections = [_build_performance_section(result)]
    if result.evidence is not None:
        tables["evidence"] = result.evidence
        sections.append(_build_evidence_section(result.evidence))
    sections += [*_build_candidate_sections(result), *_build_study_bias_sections(result)]
    interval = gain.low, gain.high
    summary = {name: getattr(result, name) for name in ("method", "methods", "matched_auroc")} | {
        "poorly_studied": vars(result.poorly_studied),
        "gain": {"baseline": result.best_baseline, "auprc": gain.difference, "interval": interval},
        "n_genes": result.gene_count,
        "n_positives": len(result.known),
        "n_unmatched": result.unmatched["input"].value_counts().to_dict(),
    }
    ranking = ReportFragment(_build_verdict(result), (), sections, tables, summary)
    fragments, methods = [ranking], [_describe_ranking_method(result)]
    if result.key_terms is not None:
        fragments.append(build_key_term_fragment(result, result.key_terms))
        methods.insert(0, describe_key_term_method(result.key_terms, result.gene_count))
    return Report("Candidate genes", fragments, methods)


def _build_verdict(result: PrioritizationResult) -> list[str]:
    held_out, gain, method = result.held_out, result.gain, _NAMES[result.method]
    low, high = result.held_out_interval["auprc"]
    scores = (
        f"held-out AUPRC {held_out['auprc']:.2f} (95% interval {low:.2f} to {high:.2f}) against "
        f"{result.baselines['majority']['auprc']:.2g} by chance, and AUROC {held_out['auroc']:.2f}"
    )
    is_above_chance = result.held_out_interval["auroc"][0] > 0.5
    claim = describe_claim(f"the {method} finds held-out known genes", is_above_chance)
    return [
        f"{claim}: {scores}." + " Do not rely on the candidates." * (not is_above_chance),
        f"It {describe_comparison(gain)} the best baseline, the {_NAMES[result.best_baseline]} "
        f"(AUPRC {gain.baseline_value:.2f}; difference {format_difference(gain)}).",
        f"Well-studied genes rank higher under any method. Among genes matched on "
        f"{_describe_matching(result)}, its AUROC is {result.matched_auroc[result.method]:.2f}."
        + _describe_poorly_studied(result),
    ]


def _describe_matching(result: PrioritizationResult) -> str:
    return "degree" if result.key_terms is None else "degree and annotation count"


def _describe_poorly_studied(result: PrioritizationResult) -> str:
    metrics = result.poorly_studied.metrics
    if not metrics:
        return ""
    return (
        f" In the third with the fewest {_MEASURE_NAMES[result.poorly_studied.measure]}, its AUPRC "
        f"is {metrics[result.method]['auprc']:.2f} against {metrics['majority']['auprc']:.2g} by "
        "chance."
    )


def _build_performance_section(result: PrioritizationResult) -> Section:
    rows: dict[str, MetricsWithIntervals] = {}
    for name, metrics in (result.methods | result.baselines).items():
        intervals = result.held_out_interval if name == result.method else {}
        matched = result.matched_auroc.get(name, 0.5)
        rows[_NAMES[name].capitalize()] = {**metrics, "matched": matched}, intervals
    headings = {"auprc": "", "auroc": "", "matched": "AUROC among matched genes"} | METRIC_NAMES
    table = build_metrics_table(rows, headings)
    curves = result.precision_recall.rename(columns=lambda name: _NAMES[name].capitalize())
    prevalence = result.baselines["majority"]["auprc"]
    others = (
        "Only the known and the negative genes are scored, so AUPRC depends on their ratio."
        if result.has_negatives
        else "Every gene that is not on the list counts as a miss, so true discoveries lower these "
        "figures."
    )
    text = (
        f"Each gene is scored by a model that did not see its label. {others} Sensitivity, "
        "specificity and MCC use a threshold that weights the two classes equally."
    )
    figure = partial(term_figures.plot_precision_recall, curves, prevalence)
    return Section("How well it ranks", [text], ("precision_recall", figure), table)


def _build_evidence_section(evidence: pd.DataFrame) -> Section:
    text = (
        "The model was fitted again without each source, on the folds of the first repeat. Every "
        "model keeps the gene's degree. A source that repeats another adds little, however well it "
        "predicts alone. The intervals are paired, from a bootstrap of genes."
    )
    names = evidence["source"].str.replace("_", " ").str.capitalize()
    columns = {
        "Source": evidence["source"].map(_SOURCE_NAMES).fillna(names),
        "AUPRC with it": evidence["auprc"],
        "Without it": evidence["auprc_without"],
        "Gain": evidence["gain"].map("{:+.3f}".format),
        "95% interval": [*map("{:+.3f} to {:+.3f}".format, evidence["low"], evidence["high"])],
    }
    return Section("What each source of evidence adds", [text], table=pd.DataFrame(columns))


def _select_shown_candidates(result: PrioritizationResult, table: pd.DataFrame) -> pd.DataFrame:
    terms = [] if result.key_terms is None else ["own_terms", "neighbor_terms"]
    columns = ["rank", "gene", "score", "features", *terms, "known_neighbors"]
    return table.filter(columns).head(MAX_SHOWN_ROWS)


def _build_candidate_sections(result: PrioritizationResult) -> Iterator[Section]:
    reasons = ["its closest known neighbours"]
    if result.key_terms is not None:
        is_linear = result.method in ("ensemble", "logistic")
        criterion = "count most for it" if is_linear else "are its strongest key terms"
        reasons.insert(0, f"its terms and its neighbours' terms that {criterion}")
    if "features" in result.candidates:
        reasons.insert(0, "its features that count most for it")
    population = ", if it were one of the known or negative genes" * result.has_negatives
    text = (
        f"The first of the {len(result.candidates):,} candidates. The last section lists them all, "
        "and candidates.tsv has the evidence for each. The score is the "
        f"probability that a gene with this evidence is on the list{population}. Beside it are "
        f"{'; '.join(reasons)}. The evidence shows a likeness in function, not its direction: an "
        "oncogene resembles a tumour suppressor."
    )
    yield Section("Candidates", [text], table=_select_shown_candidates(result, result.candidates))
    table = result.candidates.filter(["rank", "gene", "score", "degree", "key_terms"])
    text = "Every gene that is not on the known list, by rank."
    yield Section("All candidates", [text], table=table, is_appendix=True)


def _build_study_bias_sections(result: PrioritizationResult) -> Iterator[Section]:
    subset, candidates = result.poorly_studied, result.poorly_studied_candidates
    text = (
        f"At least a third of the genes have {subset.maximum:,} or fewer "
        f"{_MEASURE_NAMES[subset.measure]}. Among them are {subset.known_count:,} known genes and "
        f"{subset.other_count:,} others with a label."
    )
    table = None
    if subset.metrics:
        rows: dict[str, MetricsWithIntervals] = {
            _NAMES[name].capitalize(): (metrics, subset.interval if name == result.method else {})
            for name, metrics in subset.metrics.items()
        }
        table = build_metrics_table(rows, {key: METRIC_NAMES[key] for key in ("auprc", "auroc")})
    else:
        text += f" Measuring the ranking there needs {MIN_CLASS_SIZE} of each."
    listing = f"The first of the {len(candidates):,} genes in poorly_studied.tsv, by overall rank."
    yield Section("How well it ranks poorly studied genes", [text], table=table)
    table = _select_shown_candidates(result, candidates)
    yield Section("Poorly studied candidates", [listing], table=table)


def _describe_ranking_method(result: PrioritizationResult) -> str:
    ranking = {
        "ensemble": "the mean logit of three models on the sources of evidence above: a ridge "
        "logistic regression on all their columns, and a second one and gradient-boosted trees "
        "that take each wide source as the out-of-fold logit of its own ridge regression",
        "logistic": "a ridge logistic regression on each gene's features, terms, neighbours and "
        "their terms, and its proximity to known genes, with the penalty chosen in the inner folds",
        "gnn": "a graph convolutional network on the leading components of each gene's own terms, "
        "its neighbours and their terms, and on its features and its proximity to known genes",
        "count": "their count of key terms, which each fold selected anew on a coarser grid",
    }
    folds, repeats = result.predictions[["fold", "repeat"]].max()
    return (
        f"Candidates were ranked by {ranking[result.method]}. Held-out figures come from "
        f"{describe_folds(folds, repeats, ' over genes')}. Proximity uses the known genes of the "
        "training folds only, and never the gene itself. Matched genes share a quantile of "
        f"{_describe_matching(result)}. Intervals come from a bootstrap of genes."
    )
