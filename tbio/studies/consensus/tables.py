"""The consensus study's signatures as tables."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.splits import Indices
from tbio.evaluation.overrepresentation import compute_q_values, mark_genes
from tbio.studies.consensus.collection import CohortCollection
from tbio.studies.consensus.ranking import Signatures
from tbio.studies.consensus.votes import VotesByType


def build_gene_table(
    collection: CohortCollection,
    votes_by_type: VotesByType,
    p_values: NDArray[np.float64],
    betweenness: NDArray[np.float64],
) -> pd.DataFrame:
    """Return all genes by votes and then by p-value, indexed by their gene index."""
    votes = np.zeros((3, len(collection.genes)), dtype=np.intp)
    voters: list[list[str]] = [[] for _ in collection.genes]
    for name, counts in votes_by_type.items():
        votes[:, counts.genes] += [counts.types, counts.cohorts, counts.points]
        for gene in counts.genes:
            voters[gene].append(name)
    measured = np.concatenate([member.genes for member in collection.members])
    columns = {
        "feature": collection.genes,
        "gene": collection.symbols,
        "score": votes[0],
        "cohort_votes": votes[1],
        "cohorts_measuring": np.bincount(measured),
        "degree": collection.degree,
        "betweenness": betweenness,
        "p_value": p_values,
        "fdr": compute_q_values(p_values),
        "cancer_types": ["; ".join(names) for names in voters],
    }
    table = pd.DataFrame(columns).iloc[np.lexsort([np.where(votes[0], 0, p_values), *-votes[::-1]])]
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def build_cohort_table(collection: CohortCollection, signatures: list[Signatures]) -> pd.DataFrame:
    names = collection.descriptions[["cohort", "cancer_type"]].to_numpy()
    parts = {
        (*name, method): table.assign(degree=collection.degree[table.index])
        for name, each in zip(names, signatures, strict=True)
        for method, table in each.tables.items()
    }
    return _stack_signatures(collection, parts, "cohort", "cancer_type", "method")


def build_cancer_type_table(collection: CohortCollection, votes: VotesByType) -> pd.DataFrame:
    parts = {
        name: pd.DataFrame({"cohort_votes": each.cohorts}, each.genes)
        for name, each in votes.items()
    }
    return _stack_signatures(collection, parts, "cancer_type")


def _stack_signatures(
    collection: CohortCollection, parts: dict[Any, pd.DataFrame], *keys: str
) -> pd.DataFrame:
    """Concatenate tables by gene index, with columns for their keys, ranks and symbols."""
    table: pd.DataFrame = pd.concat(parts, names=[*keys, "gene"]).reset_index()
    table.insert(len(keys), "rank", table.groupby([*keys]).cumcount() + 1)
    return table.assign(gene=collection.symbols[table["gene"]])


def count_overlaps(signatures: list[Indices], names: list[str], gene_count: int) -> pd.DataFrame:
    """Count the genes that each pair of signatures shares."""
    membership = mark_genes(signatures, gene_count)
    return pd.DataFrame((membership @ membership.T).toarray(), names, names, dtype=int)
