"""How far several rankers agree on which features matter."""

from collections.abc import Mapping
from itertools import combinations
from math import prod

import pandas as pd
import torch
from torch import Tensor

from tbio.data.ranking import Ranking
from tbio.evaluation.leaderboard import MethodResult
from tbio.kernels.statistics.intersection import compute_intersection_score

_MAX_SETS_COMBINED = 8


def get_feature_ranks(rankings: Mapping[str, Ranking], columns: Tensor) -> pd.DataFrame:
    """Return the rank, from 1, of each of ``columns`` under each ranker."""
    ranks = {name: ranking.order.argsort()[columns].numpy() for name, ranking in rankings.items()}
    return pd.DataFrame(ranks) + 1


def build_agreement_tables(
    features: pd.DataFrame, methods: list[MethodResult]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the cross ranks and the overlaps of ``methods``, whose first is the reference.

    The cross ranks are each ranker's rank of the reference's signature, and the best other rank.
    """
    reference = methods[0]
    # An aggregate agrees with its members by construction.
    members = [method for method in methods if not method.pipeline.ranker.list_members()]
    rankings = {method.ranker: method.ranking for method in (reference, *members)}
    ranks = get_feature_ranks(rankings, reference.signature)
    others, table = ranks.drop(columns=reference.ranker), features.iloc[reference.signature.numpy()]
    table = table.drop(columns="measured").reset_index(names="feature")
    if len(others.columns):
        table = table.assign(best_other=others.idxmin(axis=1), best_other_rank=others.min(axis=1))
    population = max(max(method.ranking.n_usable, method.size) for method in methods)
    overlaps = build_overlap_table({each.ranker: each.signature for each in members}, population)
    return pd.concat([ranks[[reference.ranker]], table, others], axis=1), overlaps


def build_overlap_table(sets: Mapping[str, Tensor], population: int) -> pd.DataFrame:
    """Test the intersection of every two or more sets; beyond eight, of each pair and of all."""
    members = {name: set(columns.tolist()) for name, columns in sets.items()}
    degrees = range(2, len(sets) + 1) if len(sets) <= _MAX_SETS_COMBINED else (2, len(sets))
    rows = []
    for names in (names for degree in degrees for names in combinations(sets, degree)):
        sizes = [len(members[name]) for name in names]
        overlap = len(set.intersection(*(members[name] for name in names)))
        expected = population * prod(size / population for size in sizes)
        # Each test is too small to repay a GPU's launches.
        score = compute_intersection_score(overlap, sizes, population, torch.device("cpu"))
        description = " & ".join(names), len(names), " & ".join(map(str, sizes))
        rows.append((*description, overlap, expected, overlap / expected, 10**-score, score))
    columns = "rankers n_sets sizes overlap expected fold_enrichment p_value minus_log10_p"
    return pd.DataFrame(rows, columns=columns.split())
