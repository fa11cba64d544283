"""Features of every gene in a network, from gene sets and from proximity to known genes."""

from dataclasses import dataclass
from functools import cached_property
from math import log10

import torch
from torch import Tensor

from tbio.execution.runtime import Runtime
from tbio.kernels.graph.adjacency import Graph
from tbio.kernels.graph.propagation import propagate_scores
from tbio.kernels.sparse import SparseRows

SIGNIFICANCE_THRESHOLD = -log10(0.05)
DAMPINGS = (0.5, 0.85)
# These were chosen on the oncogenes of ONGene.
_MIN_MEMBER_SET, _MIN_ENRICHED_SET = 5, 10
_MEMBER_NORM_EXPONENT, _NEIGHBOUR_NORM_EXPONENT = 0.75, 0.6
_NEIGHBOUR_WEIGHT = 1.2
_WALK_TOLERANCE = 1e-5
_FIXED_POINT_SCALE = 2.0**32


def build_term_features(
    members: SparseRows, enrichment: SparseRows
) -> tuple[SparseRows, SparseRows]:
    """Return a gene's own terms and its neighbours' terms; all four are ``[terms, genes]``.

    Rare terms count more, the smallest are left out, and genes with many are scaled down.
    """
    sizes = members.lengths
    membership = _apply_idf_weights(members)
    membership = membership.filter_entries(members.repeat_per_entry(sizes >= _MIN_MEMBER_SET))
    large = enrichment.repeat_per_entry(sizes >= _MIN_ENRICHED_SET)
    enriched = enrichment.filter_entries(large & (enrichment.values > SIGNIFICANCE_THRESHOLD))
    enriched = enriched.with_values(enriched.values.log1p())
    member_features = _normalize_genes(membership, _MEMBER_NORM_EXPONENT)
    return member_features, _normalize_genes(enriched, _NEIGHBOUR_NORM_EXPONENT)


def build_neighbor_features(edges: SparseRows) -> SparseRows:
    """Return ``[neighbours, genes]``, weighted and scaled as in `build_term_features`."""
    linked = _normalize_genes(_apply_idf_weights(edges), _NEIGHBOUR_NORM_EXPONENT)
    linked.values.mul_(_NEIGHBOUR_WEIGHT)
    return linked


def _apply_idf_weights(sets: SparseRows) -> SparseRows:
    return sets.with_values(sets.values * sets.repeat_per_entry((sets.width / sets.lengths).log()))


def _normalize_genes(by_term: SparseRows, exponent: float) -> SparseRows:
    """Divide each gene's values by a power of their length, to a mean squared length of 1."""
    # Fixed-point sums are independent of their order, which varies on CUDA.
    terms = by_term.values.double().square_().mul_(_FIXED_POINT_SCALE).long()
    squares = terms.new_zeros(by_term.width).index_add_(0, by_term.columns, terms).double()
    squares /= _FIXED_POINT_SCALE
    factors = squares.pow(-exponent / 2).nan_to_num_(posinf=0.0)
    factors /= (squares * factors.square()).mean().sqrt().clamp(min=1e-12)
    return by_term.with_values(by_term.values * factors.float().index_select(0, by_term.columns))


@dataclass(frozen=True, eq=False)
class RandomWalkProximity:
    """Random walks with restart from each known gene, which never count for that gene itself."""

    graph: Graph
    known: Tensor
    walks: list[Tensor]  # for each damping, [known genes, genes]

    @classmethod
    def from_seeds(cls, graph: Graph, known: Tensor, runtime: Runtime) -> "RandomWalkProximity":
        def run_walks(task: tuple[float, Tensor]) -> Tensor:
            damping, seeds = task
            start = torch.zeros(len(seeds), graph.n_nodes, device=seeds.device)
            start.scatter_(1, seeds[:, None], 1)
            visits = propagate_scores(graph, start, damping, tolerance=_WALK_TOLERANCE)
            return visits.contiguous().scatter_(1, seeds[:, None], 0).clamp_(min=0)

        parts = known.split(graph.get_vectors_per_chunk(runtime.chunk_bytes))
        tasks = [(damping, part) for damping in DAMPINGS for part in parts]
        walks = iter(runtime.map(run_walks, tasks))
        return cls(graph, known, [torch.cat([next(walks) for _ in parts]) for _ in DAMPINGS])

    @cached_property
    def strength(self) -> Tensor:
        """Each gene's summed edge weights, ``[genes, 1]``, or 1 for a gene without edges."""
        strength = self.graph.sum_incoming(self.walks[0].new_ones(self.graph.n_nodes, 1))
        return strength.masked_fill_(strength == 0, 1)

    def compute_visits(self, train: Tensor, damping: float = DAMPINGS[0]) -> Tensor:
        """``[genes, fits]``: one walk from all the known genes of each ``train[genes, fits]``."""
        # A sparse product, so that a test gene's label does not even affect the rounding.
        seeds = SparseRows.from_dense(train[self.known].T.float())
        return seeds.multiply_dense(self.walks[DAMPINGS.index(damping)]).T

    def compute_features(self, train: Tensor) -> Tensor:
        """``[features, genes, fits]``, from the known genes of each ``train[genes, fits]``."""
        seeds = torch.zeros_like(train, dtype=torch.float32)
        seeds[self.known] = train[self.known].float()
        seed_weight = self.graph.sum_incoming(seeds)
        result = [seed_weight.log1p(), (seed_weight / self.strength).sqrt()]
        for damping in DAMPINGS:
            # Each seed counts once, and then by its edges, which is a walk from the gene to them.
            for starts, floor in ((seeds, 1e-5), (seeds * self.strength, 1e-3)):
                result.append((self.compute_visits(starts, damping) / self.strength + floor).log())
        return torch.stack(result)
