"""K-mers in rows of symbols numbered from 1. A 0 is padding or an unknown symbol."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.columns import get_smallest_int_dtype


def encode_kmers(bases: Tensor, size: int) -> Tensor:
    """Encode the non-overlapping k-mers of ``bases[rows, width]``, as ``[rows, width // size]``.

    Codes start at 1, in lexicographic order. A k-mer with an unknown base is 0.
    """
    stop = bases.shape[1] // size * size
    codes, *others = (bases[:, offset:stop:size].contiguous() for offset in range(size))
    for letter in others:
        codes = letter.add(codes - 1, alpha=4).mul_(codes.minimum(letter).sign_())
    return codes.long()


def count_kmers(symbols: Tensor, offsets: Sequence[int], alphabet: int) -> Tensor:
    """Count the gapped k-mers at ascending ``offsets`` in ``symbols[rows, width]``.

    The result is ``[rows, alphabet + 1, ...]``, with one axis per offset that starts at symbol 0.
    Summing over the last axis gives the counts without the last offset.
    """
    (n_rows, width), base = symbols.shape, alphabet + 1
    n_words = base ** len(offsets)
    padded = pad(symbols.to(get_smallest_int_dtype(n_words - 1)), (0, offsets[-1]))
    codes, *others = (padded[:, offset : offset + width] for offset in offsets)
    for letter in others:
        codes = letter.add(codes, alpha=base)
    ones = torch.ones((), dtype=torch.int32, device=codes.device).expand_as(codes)
    counts = ones.new_zeros(n_rows, n_words).scatter_add_(1, codes.long(), ones)
    return counts.view(n_rows, *[base] * len(offsets))


def compute_kmer_frequencies(counts: Tensor) -> Tensor:
    """Return the frequencies ``[rows, k-mers]`` of the known k-mers in `count_kmers`; 0 if none."""
    known = counts[:, *[slice(1, None)] * (counts.dim() - 1)].flatten(1).double()
    return known.div_(known.sum(1, keepdim=True).clamp_(min=1))


def encode_canonical_kmers(bases: Tensor, size: int) -> Tensor:
    """Encode the canonical k-mer at each position of ``bases[rows, width]``, or 0 if unknown.

    A k-mer and its reverse complement share a code, from 1. Each step doubles the k-mer length, so
    ``size`` must be a power of 2.
    """
    forward, complement, known = bases - 1, 4 - bases, bases.sign()
    for half in (1 << step for step in range(size.bit_length() - 1)):
        dtype = get_smallest_int_dtype(16**half - 1) if half < 8 else torch.int64
        forward, complement = forward.to(dtype), complement.to(dtype)
        forward = forward[:, half:].add(forward[:, :-half], alpha=4**half)
        complement = complement[:, :-half].add(complement[:, half:], alpha=4**half)
        known = known[:, half:] & known[:, :-half]
    return torch.minimum(forward, complement, out=forward).long().add_(1).mul_(known)


def encode_peptides(proteins: Tensor, size: int, alphabet: int) -> Tensor:
    """Return the code of the ``size``-mer at each position of ``proteins[sequences, length]``.

    Codes start at 1. A k-mer with an unknown symbol has code 0.
    """
    windows = pad(proteins.long(), (0, size - 1)).unfold(1, size, 1).unbind(2)
    codes, is_known = torch.zeros_like(windows[0]), torch.ones_like(windows[0], dtype=torch.bool)
    for symbols in windows:
        codes.mul_(alphabet).add_(symbols).sub_(1)
        is_known &= symbols > 0
    return codes.add_(1).mul_(is_known)
