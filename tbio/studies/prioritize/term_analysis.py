"""The key-term analysis: the paper's selection on all genes, and its tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.gene_sets import Ontology
from tbio.data.splits import Indices
from tbio.execution.runtime import Curve, Runtime
from tbio.settings.common import METRICS
from tbio.settings.prioritize import TermSelection
from tbio.studies.prioritize.key_terms import Partition, TermSelector, collect_key_terms


@dataclass(frozen=True, repr=False)
class KeyTermResult:
    """The key terms, with the tables that `PrioritizationResult` documents."""

    terms: pd.DataFrame
    partitions: pd.DataFrame
    ranking: pd.DataFrame
    ifs: pd.DataFrame
    go_branches: pd.DataFrame | None
    go_graph: pd.DataFrame | None
    is_go: NDArray[np.bool_]  # for each row of `terms`
    term_indices: Indices  # of the key terms among all terms, ascending
    term_count: int  # before selection
    selection: TermSelection
    model_description: str

    def __repr__(self) -> str:
        return f"<KeyTermResult: {len(self.terms):,} of {self.term_count:,} terms>"


def analyze_key_terms(
    selector: TermSelector, subsets: list[Indices], ontology: Ontology | None, runtime: Runtime
) -> KeyTermResult:
    """Select terms in each of the gene ``subsets``, and tabulate the union of the optimal sets."""
    annotated, y, partitions = selector.annotated_network, selector.y, []
    for number, rows in enumerate(subsets, 1):
        with runtime.enter_stage(f"key terms of partition {number}") as stage:
            partitions.append(selector.select_terms(rows, stage, selector.settings.size_growth))
            stage.emit(Curve.from_frame(f"ifs_partition_{number}", partitions[-1].curve))
    ranking = build_ranking_table(partitions, selector)
    terms = build_term_table(ranking, selector)
    ids = pd.Index(terms["term"])
    is_go, branches, graph = np.asarray(terms["term"].str.startswith("GO:"), bool), None, None
    if ontology is not None:
        is_go = is_go | (ontology.terms.index.get_indexer(ids) >= 0)
        branches = build_branch_table(ids, annotated.terms.index, ontology)
        graph = build_dag_table(ids, ontology)
    curves = {number: part.curve for number, part in enumerate(partitions, 1)}
    return KeyTermResult(
        terms=terms,
        partitions=build_partition_table(partitions, y),
        ranking=ranking,
        ifs=pd.concat(curves, names=["partition", "k"]).reindex(columns=METRICS).reset_index(),
        go_branches=branches,
        go_graph=graph,
        is_go=is_go,
        term_indices=collect_key_terms(partitions),
        term_count=len(annotated.terms),
        selection=selector.settings,
        model_description=selector.model.describe(),
    )


def collect_partition_caveats(peaks: pd.DataFrame, other_count: int) -> list[str]:
    caveats = []
    if empty_count := int((peaks["optimal_terms"] == 0).sum()):
        caveats.append(
            f"In {empty_count} of the {len(peaks)} partitions, no terms gave an MCC above 0, so "
            "those add no key terms."
        )
    if (used_count := peaks["other_genes"].sum()) < other_count:
        caveats.append(
            f"The partitions behind the key terms hold {used_count:,} of the {other_count:,} "
            "other genes. Raise `max_partitions` to use more."
        )
    return caveats


def build_partition_table(partitions: Sequence[Partition], y: Indices) -> pd.DataFrame:
    """Tables 1 and 2: the terms that pass the filter, the optimal number and its metrics."""
    rows = []
    for number, part in enumerate(partitions, 1):
        prior = y[part.genes].mean()
        chance = (max(prior, 1 - prior), float(prior > 0.5), float(prior <= 0.5), 0.0, 0.5, prior)
        peak = part.curve.loc[part.size] if part.size else dict(zip(METRICS, chance, strict=True))
        counts = {
            "partition": number,
            "known_genes": y[part.genes].sum(),
            "other_genes": (1 - y[part.genes]).sum(),
            "terms_after_filter": len(part.ranking),
            "optimal_terms": part.size,
        }
        rows.append(counts | {name: peak[name] for name in METRICS})
    return pd.DataFrame(rows)


def build_ranking_table(partitions: Sequence[Partition], selector: TermSelector) -> pd.DataFrame:
    """Every term that passed a partition's filter, with its mRMR and MaxRel ranks."""
    names = selector.annotated_network.terms.reset_index()[["term", "name", "source"]]
    tables = []
    for number, part in enumerate(partitions, 1):
        table, ranks = names.join(part.ranking, how="right"), np.arange(1, len(part.ranking) + 1)
        is_scored = (ranks <= selector.settings.max_features) & np.isfinite(table["score"])
        table = table.assign(score=table["score"].where(is_scored), optimal=ranks <= part.size)
        tables.append(pd.DataFrame({"partition": number, "rank": ranks}, table.index).join(table))
    return pd.concat(tables, ignore_index=True).astype({"maxrel_rank": int})


def build_term_table(ranking: pd.DataFrame, selector: TermSelector) -> pd.DataFrame:
    """The key terms, by the partitions that chose them and then by relevance."""
    optimal = ranking[ranking["optimal"]].groupby("term")
    statistics = optimal.agg(
        score=("relevance", "mean"),
        partitions=("rank", "size"),
        best_rank=("rank", "min"),
        cramers_v=("cramers_v", "mean"),
    )
    annotated = selector.annotated_network
    is_known = annotated.members.values.new_tensor(selector.y > 0)[:, None]
    known = annotated.members.multiply_dense(is_known)[:, 0].int().cpu().numpy()
    table = annotated.terms.assign(known_genes=known).join(statistics, how="inner").reset_index()
    table = table.sort_values(["partitions", "score", "term"], ascending=[False, False, True])
    table = table.assign(rank=np.arange(1, len(table) + 1)).reset_index(drop=True)
    return table[["rank", "term", "name", "source", *statistics.columns, "size", "known_genes"]]


def build_branch_table(key_ids: pd.Index, offered: pd.Index, ontology: Ontology) -> pd.DataFrame:
    """Figures 2 to 4: how many key terms lie under each child of a root, and their fraction.

    ``ratio`` is of all the ontology's terms there, as in the paper; ``ratio_offered`` is of those
    that have genes in the network.
    """
    roots = ontology.parents.sum(1) == 0
    branches = np.flatnonzero(ontology.parents[:, roots].sum(1))
    is_descendant = ontology.ancestors[:, branches]
    table = ontology.terms.iloc[branches].rename_axis("term").reset_index()
    table["frequency"] = is_descendant[key_ids.get_indexer(ontology.terms.index) >= 0].sum(0)
    table["terms"] = is_descendant.sum(0)
    table["ratio"] = table["frequency"] / table["terms"]
    table["terms_offered"] = is_descendant[offered.get_indexer(ontology.terms.index) >= 0].sum(0)
    table["ratio_offered"] = table["frequency"] / table["terms_offered"].clip(lower=1)
    keys = ["namespace", "frequency", "term"]
    return table.sort_values(keys, ascending=[True, False, True], ignore_index=True)


def build_dag_table(key_ids: pd.Index, ontology: Ontology) -> pd.DataFrame:
    """The edges of the graph that the key terms and all their ancestors form."""
    ids, names = ontology.terms.index, ontology.terms["name"].to_numpy()
    nodes = np.flatnonzero(ontology.ancestors[ids.isin(key_ids)].sum(0))
    child, parent = (nodes[ends] for ends in ontology.parents[nodes][:, nodes].nonzero())
    columns = {"term": ids[child], "name": names[child], "is_key": ids[child].isin(key_ids)}
    return pd.DataFrame(columns | {"parent": ids[parent], "parent_name": names[parent]})
