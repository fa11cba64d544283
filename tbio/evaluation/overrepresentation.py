"""Over-representation analysis of a gene list in gene sets."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.stats import false_discovery_control

from tbio.data.gene_sets import Annotation
from tbio.kernels.statistics.hypergeometric import compute_upper_tail_scores

_TIE_TOLERANCE = 1e-9


def compute_overrepresentation(
    selected: ArrayLike,
    annotation: Annotation,
    background: pd.Index,
    min_set_size: int = 2,
    null_lists: sparse.csr_array | None = None,
) -> pd.DataFrame:
    """Test the genes at indices ``selected`` of ``background``, the rows of ``annotation``.

    Returns a row for each set of at least ``min_set_size`` background genes, best first: ``term``,
    ``name``, ``source``, ``size``, ``overlap``, ``expected``, ``fold_enrichment``, the
    hypergeometric ``p_value``, the ``fdr`` among the sets of its source, and the shared ``genes``.

    ``null_lists[permutations, background]`` marks the genes that permuted labels select. With it,
    ``fdr`` is at least the permutation estimate, which allows for co-expressed genes.
    """
    gene_indices = pd.unique(np.asarray(selected, dtype=np.intp))
    tested = np.flatnonzero(annotation.terms["size"] >= min_set_size)
    table = annotation.terms.iloc[tested][["name", "source", "size"]].reset_index(names="term")
    hits = annotation.members[gene_indices][:, tested].tocsc().sorted_indices()
    overlap, sizes = np.diff(hits.indptr), table["size"].to_numpy()
    scores = _compute_scores(overlap, len(gene_indices), sizes, len(background))
    expected = sizes * len(gene_indices) / len(background)
    shared = background[gene_indices[hits.indices]].tolist()
    table = table.assign(
        overlap=overlap,
        expected=expected,
        fold_enrichment=overlap / np.where(expected > 0, expected, np.nan),
        p_value=10.0**-scores,
        fdr=lambda table: table.groupby("source")["p_value"].transform(compute_q_values),
        genes=[" ".join(shared[start:stop]) for start, stop in pairwise(hits.indptr)],
    )
    if null_lists is not None:
        list_sizes, members = null_lists.sum(1), annotation.members[:, tested].astype(np.int32)
        for rows in table.groupby("source").indices.values():
            null = (null_lists @ members[:, rows]).tocoo()
            null_scores = _compute_scores(
                null.data, list_sizes[null.row], sizes[rows][null.col], len(background)
            )
            rates = _estimate_permutation_fdr(scores[rows], null_scores, len(list_sizes))
            table.loc[table.index[rows], "fdr"] = np.maximum(table["fdr"].to_numpy()[rows], rates)
    return table.iloc[np.argsort(-scores, kind="stable")].reset_index(drop=True)


def mark_genes(gene_lists: Sequence[NDArray[np.intp]], gene_count: int) -> sparse.csr_array:
    """Return a 0/1 row ``[gene_count]`` for each list of gene indices, which may repeat."""
    genes = np.concatenate(gene_lists)
    rows = np.arange(len(gene_lists)).repeat([len(indices) for indices in gene_lists])
    shape = len(gene_lists), gene_count
    return sparse.csr_array((np.ones(len(genes), bool), (rows, genes)), shape).astype(np.int32)


def _compute_scores(
    overlaps: ArrayLike, list_sizes: ArrayLike, set_sizes: ArrayLike, gene_count: int
) -> NDArray[np.float64]:
    """Return -log10 hypergeometric p-values, computing each distinct one once."""
    shape = (gene_count + 1,) * 3
    counts = np.broadcast_arrays(overlaps, list_sizes, set_sizes)
    indices, keys = pd.factorize(np.ravel_multi_index(counts, shape))
    hits, draws, members = torch.from_numpy(np.stack(np.unravel_index(keys, shape)))
    return compute_upper_tail_scores(hits, draws, members, gene_count).numpy()[indices]


def _estimate_permutation_fdr(
    scores: NDArray[np.float64], null_scores: NDArray[np.float64], permutation_count: int
) -> NDArray[np.float64]:
    """Divide the mean number of null scores that reach each score by the observed number.

    The observed labels count as one permutation, so no estimate is 0. Each score gets the lowest
    ratio among the thresholds that it reaches.
    """
    order = np.argsort(scores, kind="stable")
    thresholds = scores[order] - _TIE_TOLERANCE
    observed_counts = len(scores) - np.searchsorted(scores[order], thresholds)
    null_counts = len(null_scores) - np.searchsorted(np.sort(null_scores), thresholds)
    ratios = (null_counts / observed_counts + 1) / (permutation_count + 1)
    # null_scores omits the sets without overlap, whose score is 0.
    ratios[thresholds <= 0] = 1
    rates = np.empty(len(scores))
    rates[order] = np.minimum.accumulate(ratios).clip(max=1)
    return rates


def compute_q_values(p_values: ArrayLike) -> NDArray[np.float64]:
    """Benjamini and Hochberg's adjustment, among the p-values that are not NaN."""
    rates = np.array(p_values, dtype=float)
    tested = ~np.isnan(rates)
    rates[tested] = false_discovery_control(rates[tested].clip(0, 1))
    return rates
