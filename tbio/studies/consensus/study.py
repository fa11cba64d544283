"""The pipeline: rank in each cohort, vote, and evaluate on held-out cancer types."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from tbio.errors import DataError, format_preview
from tbio.evaluation.difference import PairedDifference
from tbio.execution.runtime import Runtime
from tbio.io.gene_lists import GeneLists
from tbio.io.gene_sets import GeneSetsLike
from tbio.io.network import NetworkLike, as_network
from tbio.rankers.base import create_ranker
from tbio.settings.consensus import ConsensusSettings
from tbio.studies.consensus import permutations, scoring, tables
from tbio.studies.consensus.collection import CohortCollection, Cohorts, build_cohort_collection
from tbio.studies.consensus.context import GeneContext, compute_centralities
from tbio.studies.consensus.ranking import DEFAULT_MAX_P, rank_cohort
from tbio.studies.consensus.votes import select_type_signatures
from tbio.studies.entry import define_study
from tbio.studies.presentation import plot_result
from tbio.studies.result import StudyResult

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SUCCESS_THRESHOLD = 0.8
_METHODS = ("correlation", "ranker")
_MIN_MEASURED_FRACTION = 0.2


@dataclass(frozen=True, repr=False, kw_only=True)
class ConsensusResult(StudyResult):
    """The result of `find_consensus`.

    Attributes
    ----------
    held_out, held_out_interval, baselines, published_protocol : dict
        Means over cohorts by metric: ``auroc``, ``c_index`` or ``spearman``.
    gains : dict of PairedDifference
        The difference from each baseline, on the scale of an AUROC.
    fraction_above : dict
        The fraction of cohorts above 0.8, by column of ``performance``.
    signature, ranking : DataFrame
        The universal signature, and all measured genes in the order of the vote.
    performance : DataFrame
        Each cohort's metrics.
    cohort_signatures, type_signatures : DataFrame
        The signatures of each cohort, and of each cancer type.
    overlaps : dict of DataFrame
        Pairwise overlaps of the ``correlation``, ``ranker`` and ``cancer_types`` signatures.
    union_sizes : dict
        The number of genes in all cohorts' ``correlation`` and ``ranker`` signatures.
    comparisons : dict of DataFrame
        ``set_overlaps``, ``set_members`` and ``list_overlaps``, where their inputs were given.
    skipped : dict
        The reason for each excluded cohort.
    held_out_unit : str
        ``cancer type`` if each cohort has one and they differ, otherwise ``cohort``.
    network_degree : float
        The network's median degree.
    settings, ranker_name, ranker_description, max_p
        How the study was run.
    """

    study = "consensus"

    gains: dict[str, PairedDifference]
    fraction_above: dict[str, float]
    signature: pd.DataFrame
    ranking: pd.DataFrame
    performance: pd.DataFrame
    cohort_signatures: pd.DataFrame
    type_signatures: pd.DataFrame
    overlaps: dict[str, pd.DataFrame]
    union_sizes: dict[str, int]
    comparisons: dict[str, pd.DataFrame]
    skipped: dict[str, str]
    held_out_unit: str
    network_degree: float
    settings: ConsensusSettings
    ranker_name: str
    ranker_description: str
    max_p: float

    def plot_cohorts(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each cohort's held-out metric beside those of the baselines."""
        return plot_result("cohorts", self, ax)

    def __repr__(self) -> str:
        metrics = ", ".join(f"{metric} {value:.2f}" for metric, value in self.held_out.items())
        return (
            f"<ConsensusResult: {len(self.signature)} genes from {len(self.performance)} cohorts; "
            f"held-out {metrics}; gain over random genes {self.gains['random'].difference:+.3f}>"
        )


@define_study(ConsensusSettings)
def find_consensus(
    cohorts: Cohorts,
    network: NetworkLike,
    ranker: Any = None,
    *,
    gene_sets: GeneSetsLike | None = None,
    gene_lists: GeneLists | None = None,
    warn: Callable[[str], None] = warnings.warn,
    settings: ConsensusSettings,
    runtime: Runtime,
) -> ConsensusResult:
    """Find a signature for each cohort, each cancer type and all, and test it on held-out types.

    Parameters
    ----------
    cohorts : path, list or mapping
        A cohort table, the result of `read_cohorts`, or ``{name: (X, y[, cancer_type])}``.
    network : Network, DataFrame or path
        The edges between genes.
    ranker : Ranker or str, default=None
        `NetRank` on ``network`` if None. Other rankers need two classes in every cohort.
    gene_sets, gene_lists : paths or mapping, default=None
        Named sets and lists to compare the universal signature with.
    warn : callable, default=warnings.warn
        Receives the reason for each excluded cohort, before ranking starts.

    Returns
    -------
    ConsensusResult
        The signatures, and their performance on held-out cancer types.

    Examples
    --------
    >>> import tbio
    >>> from tbio.studies.cohort_simulation import simulate_cohorts
    >>> example = simulate_cohorts(n_cohorts=4, n_types=2, n_genes=300)
    >>> result = tbio.find_consensus(example.cohorts, example.edges, size=5, permutations=0)
    >>> len(result.signature), len(result.performance)
    (5, 4)
    """
    size, seed = settings.signature.size, settings.random_state
    network = as_network(network)
    ranker = settings.resolve_method("ranker", ranker)
    ranker = create_ranker(ranker, network=network, max_p=DEFAULT_MAX_P).set_params(k=size)
    with runtime.enter_stage("reading cohorts") as stage:
        collection = build_cohort_collection(cohorts, network, stage, settings.prefer_survival)
    caveats = [f"Left out {name}: {reason}" for name, reason in collection.skipped.items()]
    for message in caveats:
        warn(message)
    if settings.shuffle_labels:
        permuted = [member.permute_outcome(seed) for member in collection.members]
        collection = replace(collection, members=permuted)
        caveats.insert(0, "The phenotypes were permuted, so this run is a negative control.")
    members, types, max_p = collection.members, collection.types, ranker.max_p or DEFAULT_MAX_P
    collection.select_voters()  # Raises before the ranking if a held-out group has none.
    for member in members:
        ranker.check_outcome(member.cohort.outcome, f"cohort '{member.name}'")
    context = GeneContext(collection, gene_sets, gene_lists)

    with runtime.enter_stage("ranking") as stage:
        rankings = stage.map(partial(rank_cohort, ranker, settings, stage), members)
        voting, training = map(list, zip(*rankings, strict=True))
    genes_by_method = {name: [each.get_genes(name) for each in voting] for name in _METHODS}
    votes_by_type = select_type_signatures(genes_by_method["ranker"], types, size)
    type_genes = [votes.genes for votes in votes_by_type.values()]
    if not any(map(len, type_genes)):
        raise DataError(f"No gene has p < {max_p:g} in any cohort. Raise NetRank's `max_p`.")
    with runtime.enter_stage("held-out cancer types") as stage:
        scores = scoring.score_cohorts(collection, voting, training, settings, stage)
    with runtime.enter_stage("p-values") as stage:
        p_values = permutations.compute_degree_matched_p_values(collection, voting, settings, stage)
    null_lists = None
    if settings.permutations and (context.sets is not None or context.lists):
        with runtime.enter_stage("permuted labels") as stage:
            null_lists = permutations.select_null_lists(collection, voting, max_p, settings, stage)
    with runtime.enter_stage("describing the genes") as stage:
        centralities = compute_centralities(network, None, collection.nodes, seed, stage)
        betweenness = centralities["betweenness"].to_numpy()
        ranking = tables.build_gene_table(collection, votes_by_type, p_values, betweenness)
        signature = ranking[ranking["score"] > 0].head(size)
        selected = signature.index.to_numpy()
        comparisons = context.build_tables(selected, null_lists, seed, stage)

    performance = scoring.restore_metric_scale(scores)
    performance["own_signature_size"] = [len(genes) for genes in genes_by_method["ranker"]]
    parameters = pd.DataFrame([each.details.selected_parameters for each in voting])
    groups, order = collection.groups, np.argsort(types, kind="stable")
    count_overlaps = partial(tables.count_overlaps, gene_count=len(collection.genes))
    overlaps = {
        method: count_overlaps(genes, scores["cohort"].tolist()).iloc[order, order]
        for method, genes in genes_by_method.items()
    }
    cohort_notes = [f"{m.name} ({m.phenotype}): {' '.join(m.cohort.notes)}" for m in members]
    has_types = all(member.cancer_type for member in members) and len(type_genes) > 1
    by_metric = performance.groupby("metric")[scoring.SCORE_COLUMNS].mean()
    means: dict[Any, Any] = {name: column.dropna().to_dict() for name, column in by_metric.items()}
    is_success = scores[scoring.SCORE_COLUMNS] > SUCCESS_THRESHOLD + 1e-9
    return ConsensusResult(
        held_out=means["held_out"],
        held_out_interval=scoring.compute_metric_intervals(performance, groups),
        baselines={name: means[name] for name in scoring.BASELINES},
        gains={name: scoring.compute_gain(scores, name, groups) for name in scoring.BASELINES},
        published_protocol=means["published_universal"],
        fraction_above={name: float(is_success[name].mean()) for name in means},
        signature=signature.reset_index(drop=True).join(context.build_list_columns(selected)),
        ranking=ranking.reset_index(drop=True),
        performance=performance.join(parameters).iloc[order].reset_index(drop=True),
        cohort_signatures=tables.build_cohort_table(collection, voting),
        type_signatures=tables.build_cancer_type_table(collection, votes_by_type),
        overlaps=overlaps | {"cancer_types": count_overlaps(type_genes, [*votes_by_type])},
        union_sizes={name: len(set(chain(*genes))) for name, genes in genes_by_method.items()},
        comparisons=comparisons,
        skipped=collection.skipped,
        held_out_unit="cancer type" if has_types else "cohort",
        network_degree=float(np.median(network.degree)),
        settings=settings,
        ranker_name=type(ranker).__name__,
        ranker_description=ranker.describe(),
        max_p=max_p,
        notes=[*network.notes, *context.notes, *cohort_notes],
        caveats=[*caveats, *_collect_caveats(collection, scores, size)],
        seconds=dict(runtime.seconds),
    )


def _collect_caveats(collection: CohortCollection, scores: pd.DataFrame, size: int) -> list[str]:
    caveats, groups = [], collection.groups
    if untyped := [member.name for member in collection.members if not member.cancer_type]:
        caveats.append(
            f"No cancer_type was given for {format_preview(untyped)}, so each votes and is held "
            "out by itself. The figures are for an unseen cohort, not an unseen cancer."
        )
    elif len(set(collection.types)) == 1:
        caveats.append(
            "All cohorts are of one cancer type, so each was held out by itself. The figures are "
            "for an unseen cohort, not an unseen cancer."
        )
    shares_samples = (collection.shared_sample_mask & (groups != groups[:, None])).any(1)
    if shares_samples.any():
        caveats.append(
            f"The cohorts {format_preview(scores['cohort'][shares_samples])} share samples. "
            "None had a vote on a signature that was scored on its own samples."
        )
    min_genes = _MIN_MEASURED_FRACTION * size
    if len(names := scores["cohort"][scores["genes_measured"] < min_genes]):
        caveats.append(f"{format_preview(names)} measure fewer than {min_genes:g} signature genes.")
    return caveats
