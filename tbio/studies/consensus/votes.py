"""Majority votes: from cohorts' signatures to cancer types', and from those to one for all.

A signature is an array of gene indices, best first. Genes are indexed in alphabetical order.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tbio.data.splits import Indices

TIE_RULE = (
    "Ties go to the gene in more cohorts' signatures, then to the one with the better ranks in "
    "them, then to the alphabet."
)


class VoteCounts(NamedTuple):
    """Genes from best to worst, with the cancer types and the cohorts that voted for each.

    A cohort also gives ``points``: the signature size to its first gene, and one less to each next.
    """

    genes: Indices
    types: Indices
    cohorts: Indices
    points: Indices


VotesByType = dict[str, VoteCounts]


def _count_votes(ballots: Iterable[VoteCounts], size: int) -> VoteCounts:
    genes, *counts = map(np.concatenate, zip(*ballots, strict=True))
    genes, codes = np.unique(genes, return_inverse=True)
    totals = np.array([np.bincount(codes, count) for count in counts], dtype=np.intp)
    best = np.lexsort(-totals[::-1])[:size]
    return VoteCounts(genes[best], *totals[:, best])


def select_type_signatures(
    signatures: Sequence[Indices], types: Iterable[str], size: int
) -> VotesByType:
    """Return, for each cancer type, the genes that most of its cohorts' signatures hold."""
    ballots = defaultdict(list)
    for genes, name in zip(signatures, types, strict=True):
        ones = np.ones_like(genes)
        ballots[name].append(VoteCounts(genes, ones, ones, size - np.arange(len(genes))))
    counts = {name: _count_votes(ballots[name], size) for name in sorted(ballots)}
    return {name: votes._replace(types=votes.types.clip(max=1)) for name, votes in counts.items()}


def select_universal_signature(
    signatures: Sequence[Indices], types: Iterable[str], size: int
) -> Indices:
    """Return the genes that most of the cancer types' signatures hold, given each cohort's."""
    return _count_votes(select_type_signatures(signatures, types, size).values(), size).genes
