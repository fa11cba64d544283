"""Clustering sequences by the k-mers that their DNA or their proteins share."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tbio.data.splits import Indices
from tbio.execution.runtime import Runtime, partition_range
from tbio.kernels.sequence.kmers import encode_canonical_kmers, encode_peptides
from tbio.preprocessing import dna

KMER_SIZE = 16
# A repeat such as CAGCAG... or a shared motif gives fewer, and is no sign of common descent.
_MIN_SHARED_KMERS = 24
PEPTIDE_SIZE = 7  # the longest whose codes fit 32 bits
_MIN_SHARED_PEPTIDES = 8
_ROW_BITS = 30
_ROWS_PER_PRODUCT = 1000
# Sorting takes some 20 bytes per k-mer, and a task may use 16 chunks.
_CHUNK_BYTES_PER_KMER = 3


def find_similar_pairs(
    sequences: Sequence[bytes], identity: float, runtime: Runtime
) -> sparse.csr_array:
    """Link the sequences that are equal, or about ``identity`` alike as DNA or as proteins.

    If a fraction p of the letters agree, a fraction p ** k of the k-mers do. It is relative to the
    sequence with fewer k-mers, so that a fragment is linked to the full sequence.
    """
    first: dict[bytes, int] = {}
    n = len(sequences)
    copies = np.array([[first.setdefault(bases, i) for i, bases in enumerate(sequences)], range(n)])
    parts = [copies, copies[::-1]]
    for find_kmers, size, min_count in (
        (_find_dna_kmers, KMER_SIZE, _MIN_SHARED_KMERS),
        (_find_peptides, PEPTIDE_SIZE, _MIN_SHARED_PEPTIDES),
    ):
        parts += _link_by_kmers(find_kmers, sequences, identity**size, min_count, runtime)
    rows, columns = np.concatenate(parts, axis=1)
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), (n, n))


def _link_by_kmers(
    find_kmers: Callable[[torch.device, list[bytes]], list[NDArray[np.uint32]]],
    sequences: Sequence[bytes],
    min_fraction: float,
    min_count: int,
    runtime: Runtime,
) -> list[Indices]:
    """Return blocks ``[2, pairs]`` of the sequences that share enough distinct k-mers."""
    kmers = dna.map_sequence_blocks(partial(find_kmers, runtime.device), sequences, runtime)
    counts, n = np.array([len(row) for row in kmers]), len(kmers)
    # Low codes are more frequent: a canonical k-mer is the minimum of its two strands.
    quantiles = np.linspace(0, 1, 2 + counts.sum() * _CHUNK_BYTES_PER_KMER // runtime.chunk_bytes)
    code_limit = 1 + max((int(row[-1]) for row in kmers if len(row)), default=0)
    boundaries = ((1 - np.sqrt(1 - quantiles)) * code_limit).astype(np.int64)
    offsets = np.array([row.searchsorted(boundaries) for row in kmers])
    spans = [offsets[:, index : index + 2] for index in range(len(boundaries) - 1)]
    local = runtime.to_silent().to_local()
    incidence = sparse.vstack(local.map(partial(_build_incidence, kmers), spans), format="csr")
    del kmers
    transposed = incidence.T.tocsr()

    def link_rows(part: slice) -> Indices:
        common = (transposed[part] @ incidence).tocoo()
        pairs = np.stack([common.row + part.start, common.col]).astype(np.intp)
        min_counts = counts[pairs].min(0)
        thresholds = np.maximum(min_fraction * min_counts, min_count)
        return pairs[:, common.data >= thresholds]

    return runtime.to_silent().map(link_rows, partition_range(n, n // _ROWS_PER_PRODUCT))


def _find_dna_kmers(device: torch.device, block: list[bytes]) -> list[NDArray[np.uint32]]:
    return _sort_distinct_codes(encode_canonical_kmers(dna.encode_bases(block, device), KMER_SIZE))


def _find_peptides(device: torch.device, block: list[bytes]) -> list[NDArray[np.uint32]]:
    """Translate the coding part, as the ``protein`` features do, and list its peptides."""
    proteins = dna.translate_codons(dna.extract_coding_regions(block, device)[1])
    return _sort_distinct_codes(encode_peptides(proteins, PEPTIDE_SIZE, len(dna.AMINO_ACIDS)))


def _sort_distinct_codes(codes: torch.Tensor) -> list[NDArray[np.uint32]]:
    kmers = np.sort(codes.int().cpu().numpy().view(np.uint32))
    is_new = np.diff(kmers, prepend=np.uint32(0)) > 0
    return [row[new] for row, new in zip(kmers, is_new, strict=True)]


def _build_incidence(kmers: list[NDArray[np.uint32]], spans: Indices) -> sparse.csr_array:
    """Return ``[k-mers, sequences]`` for the recurring k-mers within ``spans`` of each row."""
    slices = [row[start:stop] for row, start, stop in zip(kmers, *spans.T.tolist(), strict=True)]
    keys = np.concatenate(slices, dtype=np.int64)
    keys <<= _ROW_BITS
    keys |= np.arange(len(kmers), dtype=np.int32).repeat(spans[:, 1] - spans[:, 0])
    keys.sort()
    repeats = np.zeros(len(keys) + 1, dtype=bool)
    repeats[1:-1] = keys[1:] ^ keys[:-1] < 1 << _ROW_BITS
    shared = repeats[:-1] | repeats[1:]
    rows = (keys[shared] & (1 << _ROW_BITS) - 1).astype(np.int32)
    starts = np.flatnonzero(np.r_[~repeats[:-1][shared], True]).astype(np.int32)
    return sparse.csr_array((np.ones_like(rows), rows, starts), (len(starts) - 1, len(kmers)))


def cluster_sequences(links: sparse.csr_array) -> Indices:
    """Return each sequence's connected component in ``links``."""
    labels: Indices = connected_components(links, directed=False)[1].astype(np.intp)
    return labels


def select_representatives(
    links: sparse.csr_array, lengths: Indices, y: Indices
) -> NDArray[np.bool_]:
    """Homology reduction: by descending length, drop those linked to a kept one of their class."""
    kept = np.zeros(len(y), dtype=bool)
    for row in np.argsort(-lengths, kind="stable"):
        linked = links.indices[links.indptr[row] : links.indptr[row + 1]]
        kept[row] = not (kept[linked] & (y[linked] == y[row])).any()
    return kept
