"""Encoding of DNA strings as tensors, in blocks of similar length, and coding-region extraction."""

import re
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from Bio.Data.CodonTable import standard_dna_table
from numpy.typing import NDArray
from torch import Tensor

from tbio.errors import InputError
from tbio.execution.runtime import Runtime
from tbio.io.fasta import clean_sequence
from tbio.kernels.columns import gather_flat
from tbio.kernels.sequence.kmers import count_kmers, encode_kmers

# One text, a list, an array or Series of them, a table of one column, or a mapping from ids.
Sequences = Any

AMINO_ACIDS = "ACDEFGHIKLMNPQRSTVWY"
_BASE_CODES = bytes(b"ACGT".find(letter) + 1 for letter in range(256))
_BYTES_PER_BASE = 64
_MIN_ROW_BASES = 1024  # accounts for the memory of a row's features
_STOP_CODONS = b"TAA", b"TAG", b"TGA"
_NEXT_READING_FRAME = re.compile(rb"(?:(?!ATG)...)*+(ATG(?:(?!TAA|TAG|TGA)...)*+(?:...)?)?")


def parse_sequences(sequences: Sequences) -> tuple[pd.Index, list[bytes]]:
    """Return the identifiers (by default the positions), and the validated bases."""
    if isinstance(sequences, Mapping):
        sequences = pd.Series(dict(sequences), dtype=object)
    labelled = isinstance(sequences, pd.Series | pd.DataFrame)
    texts = np.atleast_1d(np.asarray(sequences, dtype=object))
    if not texts.size or texts.size != len(texts):
        raise InputError(f"Give one or more sequences as a list of texts, not shape {texts.shape}.")
    ids = sequences.index if labelled else pd.RangeIndex(len(texts))
    return ids, list(map(clean_sequence, texts.ravel().tolist(), ids.tolist()))


def map_sequence_blocks(
    function: Callable[[list[bytes]], Sequence[Any] | NDArray[Any]],
    sequences: Sequence[bytes],
    runtime: Runtime,
) -> list[Any]:
    """Apply ``function`` to blocks sorted by length, and return the results in input order."""
    lengths = np.array([len(sequence) for sequence in sequences])
    order = lengths.argsort(kind="stable")
    row_bytes = _BYTES_PER_BASE * lengths[order].clip(min=_MIN_ROW_BASES)
    blocks, stop = [], len(order)
    while stop:
        start = max(stop - max(int(runtime.chunk_bytes // row_bytes[stop - 1]), 1), 0)
        blocks.append([sequences[index] for index in order[start:stop].tolist()])
        stop = start
    results = [row for block in runtime.map(function, blocks)[::-1] for row in block]
    return [results[index] for index in order.argsort().tolist()]


def encode_bases(block: Sequence[bytes], device: torch.device, width: int = 1) -> Tensor:
    """A row for each sequence, at least ``width`` long: A, C, G, T are 1 to 4 and the rest 0."""
    width = max(width, *map(len, block))
    joined = bytearray().join(sequence.ljust(width) for sequence in block).translate(_BASE_CODES)
    return torch.frombuffer(joined, dtype=torch.uint8).view(len(block), width).to(device)


def extract_coding_regions(block: list[bytes], device: torch.device) -> tuple[list[bytes], Tensor]:
    """Return each sequence if it has no internal stop codon, else its longest reading frame.

    A transcript thus gives its coding sequence. Also returns the codons, from `encode_kmers`.
    """
    codons = encode_kmers(encode_bases(block, device, 3), 3)
    stops = encode_kmers(encode_bases(_STOP_CODONS, device), 3)[:, 0]
    n_stops = count_kmers(codons, [0], 64)[:, stops].sum(1).tolist()
    parts = [
        _find_longest_frame(bases)
        if n > (len(bases) % 3 == 0 and bases.endswith(_STOP_CODONS))
        else bases
        for bases, n in zip(block, n_stops, strict=True)
    ]
    return parts, codons if parts == block else encode_kmers(encode_bases(parts, device, 3), 3)


def translate_codons(codons: Tensor, groups: Sequence[str] = AMINO_ACIDS) -> Tensor:
    """Return the number from 1 of each codon's amino acid group; 0 for a stop or no codon."""
    number = {letter: index for index, group in enumerate(groups, 1) for letter in group}
    acids = map(standard_dna_table.forward_table.get, list_kmers(3))
    table = [0, *(number.get(acid, 0) for acid in acids)]
    return gather_flat(codons.new_tensor(table, dtype=torch.uint8), codons)


def list_kmers(size: int, letters: Sequence[str] = "ACGT", separator: str = "") -> list[str]:
    return [separator.join(word) for word in product(letters, repeat=size)]


def _find_longest_frame(bases: bytes) -> bytes:
    frames = (part for start in range(3) for part in _NEXT_READING_FRAME.findall(bases, start))
    return max(frames, key=len, default=b"") or bases
