"""From networks, known genes, gene sets and measurements to ranked candidates and key terms."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.metrics import precision_recall_curve

from tbio.data.dataset import as_tensor
from tbio.data.network_union import merge_networks
from tbio.errors import InputError
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.predictions import FoldPredictions
from tbio.execution.runtime import Runtime
from tbio.io.gene_lists import GeneList
from tbio.io.gene_sets import GeneSetsLike, as_gene_sets
from tbio.io.gene_tables import GeneTableLike, as_gene_table
from tbio.io.network import NetworkLike, as_network
from tbio.models.base import create_classifier
from tbio.preprocessing.genes import RandomWalkProximity
from tbio.rankers.node_map import build_network_graph
from tbio.settings.common import METRICS
from tbio.settings.prioritize import PrioritizeSettings
from tbio.studies.entry import define_study
from tbio.studies.presentation import plot_result
from tbio.studies.prioritize.annotated_network import AnnotatedNetwork
from tbio.studies.prioritize.candidates import build_gene_table, build_held_out_table, sort_by_rank
from tbio.studies.prioritize.inputs import UNLABELLED, InputMatcher
from tbio.studies.prioritize.key_terms import TermSelector, partition_genes
from tbio.studies.prioritize.methods import METHODS
from tbio.studies.prioritize.problem import GeneRanking, PrioritizationProblem
from tbio.studies.prioritize.study_bias import (
    PoorlyStudiedGenes,
    compute_matched_aurocs,
    evaluate_poorly_studied,
    select_ranking_metrics,
)
from tbio.studies.prioritize.term_analysis import (
    KeyTermResult,
    analyze_key_terms,
    collect_partition_caveats,
)
from tbio.studies.result import StudyResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _forward_key_term_table(name: str) -> property:
    return property(lambda result: getattr(result.key_terms, name, None))


@dataclass(frozen=True, repr=False, kw_only=True)
class PrioritizationResult(StudyResult):
    """The result of `prioritize_genes`, with the attributes of every `StudyResult`.

    Attributes
    ----------
    candidates, known : DataFrame
        The unlisted and the known genes by descending score, with the evidence for each.
    predictions : DataFrame
        Each labelled gene's held-out label and probability.
    unmatched : DataFrame
        The genes of each input that the network lacks.
    gene_count : int
        The number of genes in the network.
    method : str
        The method that ranked the genes.
    methods : dict
        The held-out metrics of each method that was run.
    matched_auroc : dict
        Each method's and baseline's AUROC among genes matched on degree and annotation count.
    poorly_studied : PoorlyStudiedGenes
        The held-out metrics among the least annotated third of the genes.
    poorly_studied_candidates : DataFrame
        The rows of ``candidates`` in that third.
    evidence : DataFrame or None
        For ``method="ensemble"``, the AUPRC that each source of evidence adds, with its interval.
    has_negatives : bool
        Whether only the genes of ``negatives`` were the other class.
    best_baseline : str
        The baseline with the highest AUPRC.
    gain : PairedDifference
        The difference in AUPRC from ``best_baseline``.
    precision_recall : DataFrame
        Each method's and baseline's precision by recall, averaged over the folds.
    key_terms : KeyTermResult or None
        The key-term analysis, which supplies the attributes below. It needs gene sets.
    terms, partitions, ranking, ifs : DataFrame or None
        The key terms, and each partition's optimum, mRMR list and IFS curve.
    go_branches, go_graph : DataFrame or None
        The key terms' counts by ontology branch, and their ancestor graph.
    """

    study = "prioritize"

    candidates: pd.DataFrame
    known: pd.DataFrame
    predictions: pd.DataFrame
    unmatched: pd.DataFrame
    gene_count: int
    method: str
    methods: dict[str, dict[str, float]]
    matched_auroc: dict[str, float]
    poorly_studied: PoorlyStudiedGenes
    evidence: pd.DataFrame | None
    has_negatives: bool
    best_baseline: str
    gain: PairedDifference
    precision_recall: pd.DataFrame
    key_terms: KeyTermResult | None

    terms = _forward_key_term_table("terms")
    partitions = _forward_key_term_table("partitions")
    ranking = _forward_key_term_table("ranking")
    ifs = _forward_key_term_table("ifs")
    go_branches = _forward_key_term_table("go_branches")
    go_graph = _forward_key_term_table("go_graph")

    @property
    def poorly_studied_candidates(self) -> pd.DataFrame:
        is_included = self.candidates[self.poorly_studied.measure] <= self.poorly_studied.maximum
        return self.candidates[is_included].reset_index(drop=True)

    def plot_precision_recall(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the held-out precision by recall of each method and baseline."""
        return plot_result("precision_recall", self, ax)

    def __repr__(self) -> str:
        sizes = f"{len(self.candidates):,} candidates"
        if self.key_terms is not None:
            sizes = f"{len(self.key_terms.terms):,} key terms, {sizes}"
        return f"<PrioritizationResult: {sizes}, held-out AUPRC {self.held_out['auprc']:.3f}>"


@define_study(PrioritizeSettings)
def prioritize_genes(
    network: NetworkLike | Sequence[NetworkLike],
    gene_sets: GeneSetsLike | None = None,
    positives: GeneList | None = None,
    exclude: GeneList | None = None,
    *,
    features: GeneTableLike | Sequence[GeneTableLike] | None = None,
    negatives: GeneList | None = None,
    test_folds: GeneTableLike | None = None,
    model: Any = None,
    settings: PrioritizeSettings,
    runtime: Runtime,
) -> PrioritizationResult:
    """Rank a network's genes by their likeness to known genes, and find the terms that mark those.

    Parameters
    ----------
    network : Network, DataFrame or list of them
        The result of `read_network`, or a table of edges.
    gene_sets : GeneSets or mapping, default=None
        The result of `read_gene_sets`, or the genes of each term. Without it there are no key
        terms.
    positives : sequence of str or DataFrame
        The known genes. This argument is required.
    exclude : sequence of str or DataFrame, default=None
        Genes to omit from the candidates. They remain in the training data.
    features : DataFrame, path or list of them, default=None
        Numeric columns by gene, such as mutation rates. Genes and values may be missing.
    negatives : sequence of str or DataFrame, default=None
        The genes to train and test against. With it, unlisted genes are only ranked.
    test_folds : DataFrame or path, default=None
        Each labelled gene's fold number, in one column for each repeat. It replaces ``folds`` and
        ``repeats``.
    model : str or classifier, default="dagging"
        The classifier of the IFS curves.

    Returns
    -------
    PrioritizationResult
        The ranked genes, the key terms and the held-out metrics.

    Examples
    --------
    >>> import tbio
    >>> from tbio.studies.prioritize.simulation import simulate_genome
    >>> genome = simulate_genome(500)
    >>> result = tbio.prioritize_genes(
    ...     genome.network, genome.gene_sets, genome.positives, max_features=3, cache=False
    ... )
    >>> result.candidates["gene"][0].startswith("PLANTED")
    True
    """
    method, selection, seed = settings.method, settings.selection, settings.random_state
    classifier = create_classifier(settings.resolve_method("model", model), np.arange(2))
    if positives is None:
        raise InputError("Give the known genes as `positives`.")
    if gene_sets is None and "count" in (method, *settings.also):
        raise InputError("The method count needs `gene_sets`. Give those, or another `method`.")
    with runtime.enter_stage("matching genes"):
        parts = [as_network(part).undirected() for part in _as_list(network)]
        network, parts = merge_networks(parts)
        matcher = InputMatcher(network)
        y = matcher.build_labels(positives, negatives)
        excluded = matcher.match_list("exclude", exclude, "genes to exclude")
        fold_table = None if test_folds is None else as_gene_table(test_folds, "test_folds")
        splits = matcher.build_splits(y, fold_table, settings.cv, seed)
        tables = [as_gene_table(table, "features") for table in _as_list(features)]
        gene_features = matcher.build_features(tables, y, seed)
        annotation = None
        if gene_sets is not None:
            gene_sets = as_gene_sets(gene_sets)
            annotation = gene_sets.annotate_genes(network.index, "the network")
            matcher.notes += annotation.notes
            matcher.unmatched |= annotation.unmatched
            subsets = partition_genes(selection, y, seed)
    with runtime.enter_stage("enrichment") as stage:
        annotated = AnnotatedNetwork.from_gene_sets(network, annotation, settings, stage)
    selector = TermSelector(annotated, y, selection, classifier, seed)
    with runtime.enter_stage("random walks") as stage:
        known = as_tensor(np.flatnonzero(y == 1), stage.device)
        proximity = RandomWalkProximity.from_seeds(annotated.graph, known, stage)
        graphs = [build_network_graph(part, True, stage.device) for part in parts if len(parts) > 1]
    problem = PrioritizationProblem(
        annotated, y, splits, proximity, selector, seed, gene_features, graphs
    )
    key_terms, term_indices, published = None, np.empty(0, np.intp), {}
    if gene_sets is not None:
        key_terms = analyze_key_terms(selector, subsets, gene_sets.ontology, runtime)
        term_indices = key_terms.term_indices
        published = {name: float(key_terms.partitions[name].mean()) for name in METRICS}
        matcher.caveats += collect_partition_caveats(key_terms.partitions, int((y == 0).sum()))

    rankings: dict[str, GeneRanking] = {}
    for name in dict.fromkeys([method, *settings.also]):
        with runtime.enter_stage(f"held-out {name}") as stage:
            rankings[name] = METHODS[name](problem, stage)
    with runtime.enter_stage("baselines"):
        baselines = problem.score_baselines()
        predictions = {name: item.held_out.predictions for name, item in rankings.items()}
        predictions |= baselines
        metrics = {name: item.summarize_metrics() for name, item in predictions.items()}
        best = max(baselines, key=lambda name: metrics[name]["auprc"])
        bootstrap = Bootstrap(predictions[method], problem.genes, seed)
        interval, gain = bootstrap.intervals, bootstrap.compare(baselines[best], "auprc")
    with runtime.enter_stage("evidence and study bias") as stage:
        evidence = _build_evidence_table(rankings[method], bootstrap, stage)
        matched_auroc = compute_matched_aurocs(problem, predictions)
        poorly_studied = evaluate_poorly_studied(problem, predictions, method)
    with runtime.enter_stage("reasons"):
        genes = build_gene_table(problem, rankings[method], term_indices)

    is_candidate = (y == (0 if negatives is None else UNLABELLED)) & ~genes.index.isin(excluded)
    unmatched = [(name, gene) for name, missing in matcher.unmatched.items() for gene in missing]
    if unmatched:
        matcher.notes.append("unmatched.tsv lists every gene that the network lacks.")
    return PrioritizationResult(
        held_out=metrics[method],
        held_out_interval=interval,
        baselines={
            "majority": predictions[method].predict_trivially().summarize_metrics(),
            **{name: select_ranking_metrics(metrics[name]) for name in baselines},
        },
        published_protocol=published,
        seconds=runtime.seconds,
        notes=matcher.notes,
        caveats=matcher.caveats,
        candidates=sort_by_rank(genes[is_candidate]),
        known=sort_by_rank(genes[y == 1]),
        predictions=build_held_out_table(problem, rankings[method]),
        unmatched=pd.DataFrame(unmatched, columns=["input", "gene"]),
        gene_count=len(y),
        method=method,
        methods={name: metrics[name] for name in rankings},
        matched_auroc=matched_auroc,
        poorly_studied=poorly_studied,
        evidence=evidence,
        has_negatives=negatives is not None,
        best_baseline=best,
        gain=gain,
        precision_recall=pd.DataFrame({k: _compute_precisions(v) for k, v in predictions.items()}),
        key_terms=key_terms,
    )


def _compute_precisions(predictions: FoldPredictions) -> "pd.Series[float]":
    """Return the precision at 100 levels of recall, averaged over the folds."""
    levels, precisions = np.linspace(0.01, 1, 100), []
    for fold in predictions.ranking_groups:
        y, scores = predictions.y[fold], predictions.scores[fold, 1]
        precision, recall, _ = precision_recall_curve(y, scores)
        precisions.append(precision[::-1][np.searchsorted(recall[::-1], levels)])
    return pd.Series(np.mean(precisions, axis=0), pd.Index(levels, name="recall"))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _build_evidence_table(
    ranking: GeneRanking, bootstrap: Bootstrap, runtime: Runtime
) -> pd.DataFrame | None:
    """Compare the first repeat's predictions with those of the model without each source."""
    if ranking.ablations is None:
        return None
    ablations, predictions = list(ranking.ablations.values()), bootstrap.predictions
    if not (is_first := predictions.fold <= ablations[0].fold.max()).all():
        bootstrap = replace(bootstrap, predictions=predictions.select_rows(is_first))
    differences = runtime.map(partial(bootstrap.compare, metric="auprc"), ablations)
    rows = [
        (source, item.value, item.baseline_value, item.difference, item.low, item.high)
        for source, item in zip(ranking.ablations, differences, strict=True)
    ]
    return pd.DataFrame(rows, columns=["source", "auprc", "auprc_without", "gain", "low", "high"])
