"""The study's null distributions: degree-matched scores for genes, permuted labels for sets."""

from itertools import batched

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse

from tbio.data.dataset import as_tensor
from tbio.data.outcome import SurvivalOutcome
from tbio.data.splits import Indices
from tbio.evaluation.degree_matched import (
    compute_permutation_p_values,
    draw_degree_matched_permutations,
)
from tbio.evaluation.overrepresentation import mark_genes
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.moments import compute_column_means
from tbio.kernels.statistics.permuted_cox import compute_permuted_cox_scores
from tbio.settings.consensus import ConsensusSettings
from tbio.studies.consensus.collection import CohortCollection
from tbio.studies.consensus.ranking import Signatures
from tbio.studies.consensus.votes import select_universal_signature

_DRAWS_PER_SEED = 32
_BYTES_PER_VALUE = 48
_SECONDS_PER_SCORE = 3e-7
_ASSOCIATION_GRID = np.linspace(0, 4, 40_001)


def _plan_draws(
    collection: CohortCollection, settings: ConsensusSettings, runtime: Runtime
) -> tuple[int, Runtime]:
    """Return how many draws to rescore in one call, and a runtime for all of them."""
    gene_count = len(collection.genes)
    seed_count = runtime.chunk_bytes // (_BYTES_PER_VALUE * _DRAWS_PER_SEED * gene_count)
    seconds = _SECONDS_PER_SCORE * gene_count * len(collection.members) * settings.permutations
    return max(seed_count, 1) * _DRAWS_PER_SEED, runtime.plan_workers(seconds)


def compute_degree_matched_p_values(
    collection: CohortCollection,
    signatures: list[Signatures],
    settings: ConsensusSettings,
    runtime: Runtime,
) -> NDArray[np.float64]:
    """Test each gene's score, summed over cohorts, by permuting degree-matched associations."""
    if not settings.permutations:
        return np.full(len(collection.genes), np.nan)
    base_scores = [each.details.base_scores.cpu().numpy() for each in signatures]
    type_sizes = (collection.types == collection.types[:, None]).sum(1)

    def sum_scores(draws: tuple[int, ...]) -> NDArray[np.float64]:
        """Return ``[draws, genes]``, where draw -1 is unpermuted. Cancer types weigh equally."""
        totals = np.zeros((len(draws), len(collection.genes)))
        cohorts = zip(collection.members, signatures, base_scores, type_sizes, strict=True)
        for member, observed, associations, type_size in cohorts:
            usable = np.flatnonzero(np.isfinite(associations))
            if not (deviation := associations[usable].std(ddof=1)) > 0:
                continue
            orders = [np.arange(len(usable))] * (draws[0] < 0)
            for group in batched(draws[len(orders) :], _DRAWS_PER_SEED):
                rng = member.create_rng(settings.random_state, f"permutations from {group[0]}")
                degrees = collection.degree[member.genes[usable]]
                orders += list(draw_degree_matched_permutations(degrees, len(group), rng))
            permuted = np.tile(associations, (len(draws), 1))
            permuted[:, usable] = associations[usable][orders]
            scores = observed.details.rescore(as_tensor(permuted, runtime.device))
            weight = 1 / (float(deviation) * type_size)
            totals[:, member.genes] += weight * scores.nan_to_num_(0, 0, 0).cpu().numpy()
        return totals

    step, runtime = _plan_draws(collection, settings, runtime)
    first, *others = batched(range(settings.permutations), step)
    totals = runtime.map(sum_scores, [(-1, *first), *others])
    return compute_permutation_p_values(np.concatenate(totals), collection.degree)


def select_null_lists(
    collection: CohortCollection,
    signatures: list[Signatures],
    max_p: float,
    settings: ConsensusSettings,
    runtime: Runtime,
) -> sparse.csr_array:
    """Mark the universal signature ``[permutations, genes]`` under permuted outcomes.

    Unlike a random list, such a signature keeps co-expressed genes together and favours hubs.
    Correlation substitutes for rankers other than NetRank, which are too slow to repeat.
    """
    size, (step, runtime) = settings.signature.size, _plan_draws(collection, settings, runtime)

    def select_null_signatures(index: int) -> list[Indices]:
        member, observed = collection.members[index], signatures[index]
        cohort, mask, details = member.cohort, observed.row_mask, observed.details
        x = as_tensor(cohort.values[mask.numpy()], runtime.device)
        outcome, ranked = cohort.outcome[mask], details.association.is_spearman
        if ranked:  # Otherwise centring imputes the same means.
            x = compute_column_means(x).where(x.isnan(), x)
        rng = member.create_rng(settings.random_state, "null signatures")
        orders = outcome.draw_permutations(cohort.patients[mask], settings.permutations, rng)
        # The p-value decreases with the association, so one critical value replaces all the tests.
        p_values = outcome.compute_p_values(torch.from_numpy(_ASSOCIATION_GRID))
        critical_value = int((p_values >= max_p).sum()) * _ASSOCIATION_GRID[1]
        null_signatures, outcome = [], outcome.to(x.device)
        for batch in orders.to(x.device).split(step):
            if isinstance(outcome, SurvivalOutcome):
                survival = outcome.values, outcome.events
                z = compute_permuted_cox_scores(x, *survival, batch, runtime.chunk_bytes)
                signed = z.div_(len(x) ** 0.5)
            else:
                signed = outcome[batch].compute_associations(x, ranked=ranked)
            associations = signed.abs_().masked_fill_(details.association.scores.isnan(), torch.nan)
            scores = details.rescore(associations).nan_to_num_(-torch.inf)
            scores.masked_fill_(associations < critical_value, -torch.inf)
            top_scores, columns = scores.topk(min(size, len(member.genes)))
            selected = columns.masked_fill_(top_scores.isinf(), -1).cpu().numpy()
            null_signatures += [member.genes[row[row >= 0]] for row in selected]
        return null_signatures

    by_draw = zip(*runtime.map(select_null_signatures, range(len(signatures))), strict=True)
    selected = [select_universal_signature(ballots, collection.types, size) for ballots in by_draw]
    return mark_genes(selected, len(collection.genes))
