"""Gene features from the gene-set enrichment of each gene's network neighbours."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from tbio.data.dataset import as_tensor
from tbio.data.gene_names import require_matches
from tbio.errors import InputError, format_preview
from tbio.execution.runtime import Runtime
from tbio.io.gene_sets import GeneSetsLike, as_gene_sets
from tbio.io.network import NetworkLike, as_network
from tbio.kernels.sparse import SparseRows
from tbio.kernels.statistics.enrichment import compute_enrichment_scores, partition_sets_by_size

_BYTES_PER_PAIR = 24


def build_indicator_rows(matrix: sparse.sparray, device: torch.device) -> SparseRows:
    """A 1 for each entry of a SciPy matrix."""
    rows = matrix.tocsr()
    starts, columns = (as_tensor(part, device).int() for part in (rows.indptr, rows.indices))
    ones = torch.ones_like(columns, dtype=torch.float32)
    return SparseRows(starts, columns, ones, rows.shape[1])


def compute_enrichment_matrix(
    sets: SparseRows, others: SparseRows, runtime: Runtime, floor: float = 0
) -> SparseRows:
    """-log10 p of the overlap of each of ``sets[a, genes]`` with each of ``others[genes, b]``.

    Scores below ``floor`` are left out.
    """
    blocks, scored = _score_blocks(sets, others, runtime, floor, lambda _, scores: scores)
    return SparseRows.stack_rows(scored).select_rows(torch.cat(blocks).argsort())


def _score_blocks(
    sets: SparseRows,
    others: SparseRows,
    runtime: Runtime,
    floor: float,
    consume: Callable[[Tensor, SparseRows], Any],
) -> tuple[list[Tensor], list[Any]]:
    """Return blocks of row indices of ``sets``, and ``consume(rows, scores)`` for each."""
    sizes = others.columns.bincount(minlength=others.width)
    blocks = partition_sets_by_size(sets, others, sizes, runtime.chunk_bytes // _BYTES_PER_PAIR + 1)

    def score_block(rows: Tensor) -> Any:
        scores = compute_enrichment_scores(sets.select_rows(rows), others, sizes, floor)
        return consume(rows, scores)

    return blocks, runtime.map(score_block, blocks)


class NeighborEnrichment(TransformerMixin, BaseEstimator):
    """Transform gene names into one neighbourhood enrichment score per gene set.

    The score is -log10 of the hypergeometric upper-tail probability of the overlap between the
    gene's neighbours and the set, among all the network's genes. It is always finite. A gene that
    is not in the network scores 0.

    Parameters
    ----------
    network : Network, DataFrame or path
        Gene network: the result of `read_network`, or a table or file of edges.
    gene_sets : GeneSets, mapping or path
        Gene sets: the result of `read_gene_sets`, a mapping from terms to genes, or a file.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    terms_ : DataFrame
        One row for each output column.

    Examples
    --------
    >>> import pandas as pd
    >>> import tbio
    >>> edges = pd.DataFrame({"a": ["A", "A", "D"], "b": ["B", "C", "E"]})
    >>> encoder = tbio.NeighborEnrichment(edges, {"term": ["B", "C"]}).fit()
    >>> encoder.transform(["A", "D"]).round(2).tolist()
    [[1.0], [0.0]]
    """

    def __init__(self, network: NetworkLike, gene_sets: GeneSetsLike, device: str = "auto") -> None:
        self.network = network
        self.gene_sets = gene_sets
        self.device = device

    def fit(self, X: ArrayLike | None = None, y: ArrayLike | None = None) -> Self:
        """Load the network and the gene sets.

        Parameters
        ----------
        X, y : array-like, default=None
            Ignored.

        Returns
        -------
        self
            The fitted transformer.
        """
        self.network_ = as_network(self.network).undirected()
        annotation = as_gene_sets(self.gene_sets).annotate_genes(self.network_.index, "the network")
        self.terms_, self.members_ = annotation.terms, annotation.members
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float32]:
        """Compute the enrichment scores of genes.

        Parameters
        ----------
        X : array-like of shape (n_genes,)
            Gene names.

        Returns
        -------
        ndarray of shape (n_genes, n_terms)
            Scores as -log10 p.
        """
        check_is_fitted(self)
        genes, index = np.atleast_1d(np.asarray(X, dtype=object)), self.network_.index
        if genes.size != len(genes) or not genes.size:
            raise InputError(f"X must be one column of gene names, not of shape {genes.shape}.")
        names = pd.Index(genes.ravel(), dtype="str")
        positions = index.find_indices(names)
        require_matches(names, positions, index, "genes", "the network")
        if (positions < 0).any():
            absent = format_preview(names[positions < 0])
            warnings.warn(f"The network lacks {absent}, which score 0.", stacklevel=3)
        runtime = Runtime.create(self.device)
        device, shape = runtime.device, (len(self.network_.genes), len(self.network_.genes))
        sources, targets = as_tensor(self.network_.edges, device)
        edges = SparseRows.from_sorted(sources, targets, torch.ones_like(targets).float(), shape)
        terms = build_indicator_rows(self.members_, device)
        scores = np.zeros((len(names), terms.width), np.float32)
        (rows,) = np.nonzero(positions >= 0)
        flat, first_cells = torch.from_numpy(scores).view(-1), as_tensor(rows * terms.width, device)

        # Blocks are written directly to the result, since their sparse scores could be larger.
        def write_block(block: Tensor, result: SparseRows) -> None:
            cells = result.repeat_per_entry(first_cells[block]).add_(result.columns)
            flat.index_copy_(0, cells.cpu(), result.values.cpu())

        edges = edges.select_rows(as_tensor(positions[rows], device))
        _score_blocks(edges, terms, runtime, 0, write_block)
        return scores

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        return np.asarray(self.terms_.index, dtype=object)
