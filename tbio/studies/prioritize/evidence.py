"""The ensemble's first level: a few columns for each source of evidence and outer fold.

A wide block of features becomes one column, the logit of a ridge regression on it. A training
gene's logit comes from the inner fit that left it out, so that it resembles a test gene's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tbio.data.dataset import as_tensor
from tbio.data.gene_features import GeneFeatures
from tbio.data.splits import OuterFold
from tbio.execution.runtime import Runtime
from tbio.kernels.graph.adjacency import Graph
from tbio.kernels.graph.embedding import (
    average_neighbors,
    compute_spectral_embedding,
    smooth_symmetrically,
)
from tbio.kernels.sparse import SparseRows
from tbio.preprocessing.genes import RandomWalkProximity, build_neighbor_features
from tbio.studies.prioritize.problem import (
    COVARIATE_SCALE,
    PrioritizationProblem,
    standardize_columns,
)

FEATURES, NEIGHBOR_FEATURES, NETWORK = "features", "neighbor_features", "network"
ANNOTATIONS, NEIGHBOR_ENRICHMENT = "annotations", "neighbor_enrichment"

# These were chosen on repeats 1 and 2 of the driver-gene benchmark, and on ONGene.
_TERM_PENALTY, _ENRICHMENT_PENALTY, _NEIGHBOR_PENALTY = 0.25, 0.5, 0.25
_EMBEDDING_PENALTY, _FEATURE_PENALTY = 1.0, 2.0
_EMBEDDING_SIZE = 256


@dataclass(frozen=True)
class Evidence:
    """Columns ``[outer folds, genes, columns]`` of ``source``, on the host.

    A source of None belongs to every model. If ``values`` is the logit of a regression on sparse
    features ``[columns, genes]``, ``block`` holds those.
    """

    source: str | None
    values: Tensor
    block: SparseRows | None = None


class EvidenceBuilder:
    """Collects the `Evidence` of a problem, and the coefficients that explain a gene's score."""

    term_coefficients: Tensor | None = None
    feature_coefficients: Tensor | None = None

    def __init__(self, problem: PrioritizationProblem, runtime: Runtime) -> None:
        self.problem, self.runtime, annotated = problem, runtime, problem.annotated_network
        self.evidence: list[Evidence] = []
        self._log_degree = annotated.graph.incoming.lengths.float().clamp(min=1).log()[:, None]
        graphs = problem.graphs or [annotated.graph]
        if problem.features is not None:
            self._add_features(problem.features, graphs)
        self._add_columns(None, self._log_degree)
        for number, graph in enumerate(graphs, 1):
            self._add_network(f"{NETWORK}_{number}" if problem.graphs else NETWORK, graph)
        if not annotated.terms.empty:
            self._add_gene_sets()

    def _add_columns(self, source: str | None, *columns: Tensor) -> None:
        """Add ``columns``, each ``[genes, n]``, which all folds share."""
        values = torch.cat(columns, 1).cpu().expand(len(self.problem.splits.outer), -1, -1)
        self.evidence.append(Evidence(source, values))

    def _add_features(self, features: GeneFeatures, graphs: Sequence[Graph]) -> None:
        """Add the gene's own features, as the first evidence, and those of its neighbours."""
        outer, device = self.problem.splits.outer, self.runtime.device

        def encode_folds(folds: list[OuterFold]) -> tuple[Tensor, Tensor, Tensor]:
            """Return both sources' columns, and the coefficients, for folds that impute alike."""
            is_training = self.problem.splits.train[folds[0].test.fit_index]
            values, shape = features.impute_values(is_training), (len(folds), -1, -1)
            logits, coefficients = self._fit_features(values.to(device), folds)
            summary = features.summarize_values(values)
            genes, draws = features.draw_test_imputations(is_training)
            summary[genes] = features.summarize_values(draws).mean(0)
            direct, propagated = torch.cat([logits, summary.expand(shape)], 2), []

            # A two-step walk returns to the gene, and would reveal a mean in place of a draw.
            values = features.draw_imputations(is_training, self.problem.genes)[0]
            values, summary = values.to(device), features.summarize_values(values).to(device)
            for graph in graphs:
                block = standardize_columns(_average_two_steps(graph, values))
                columns = _average_two_steps(graph, summary), smooth_symmetrically(graph, summary)
                propagated.append(self._fit_features(block, folds)[0])
                propagated.append(torch.cat(columns, 1).cpu().expand(shape))
            return direct, torch.cat(propagated, 2), coefficients

        groups = [[fold] for fold in outer] if features.is_missing.any() else [outer]
        parts = zip(*map(encode_folds, groups), strict=True)
        direct, propagated, self.feature_coefficients = map(torch.cat, parts)
        self.evidence += [Evidence(FEATURES, direct), Evidence(NEIGHBOR_FEATURES, propagated)]

    def _fit_features(self, values: Tensor, folds: list[OuterFold]) -> tuple[Tensor, Tensor]:
        scale = values.shape[1] ** -0.5
        logits, weights = self._fit_ridge(values * scale, _FEATURE_PENALTY, values[:, :0], folds)
        return logits, weights.cpu() * scale

    def _add_network(self, source: str, graph: Graph) -> None:
        problem, proximity = self.problem, self.problem.proximity
        if graph is not proximity.graph:
            proximity = RandomWalkProximity.from_seeds(graph, proximity.known, self.runtime)
        log_degree = graph.incoming.lengths.float().clamp(min=0.5).log()[:, None]
        self._add_columns(source, proximity.strength.log1p(), _average_two_steps(graph, log_degree))

        train, targets = problem.train[:, problem.outer_fits], problem.targets[:, None]
        known, others = (graph.sum_incoming(train * y) for y in (targets, 1 - targets))
        ratios = torch.stack([others.log1p(), ((known + 0.5) / (others + 0.5)).log()])
        labels = torch.cat([proximity.compute_features(train), ratios])
        self.evidence.append(Evidence(source, labels.permute(2, 1, 0).cpu()))

        self._add_ridge(source, build_neighbor_features(graph.incoming_float32), _NEIGHBOR_PENALTY)
        embedding = compute_spectral_embedding(graph, _EMBEDDING_SIZE, problem.seed)
        self._add_ridge(source, embedding, _EMBEDDING_PENALTY)

    def _add_gene_sets(self) -> None:
        annotated = self.problem.annotated_network
        counts = as_tensor(annotated.annotation_counts, self.runtime.device).float()[:, None]
        log_counts, (terms, enrichment) = counts.log1p(), annotated.term_features
        weights = [
            self._add_ridge(ANNOTATIONS, terms, _TERM_PENALTY, log_counts, (counts == 0).float()),
            self._add_ridge(NEIGHBOR_ENRICHMENT, enrichment, _ENRICHMENT_PENALTY),
        ]
        self.term_coefficients = torch.cat(weights, 1)
        self._add_columns(ANNOTATIONS, log_counts)
        self._add_columns(NEIGHBOR_ENRICHMENT, average_neighbors(annotated.graph, log_counts))

    def _add_ridge(
        self, source: str, block: Tensor | SparseRows, penalty: float, *covariates: Tensor
    ) -> Tensor:
        """Add the logit of a regression that is adjusted for degree, and return its weights."""
        adjusted = standardize_columns(torch.cat([self._log_degree, *covariates], 1))
        logits, weights = self._fit_ridge(block, penalty, adjusted, self.problem.splits.outer)
        self.evidence.append(Evidence(source, logits, None if torch.is_tensor(block) else block))
        return weights

    def _fit_ridge(
        self, block: Tensor | SparseRows, penalty: float, covariates: Tensor, folds: list[OuterFold]
    ) -> tuple[Tensor, Tensor]:
        """Return out-of-fold logits ``[folds, genes, 1]``, and the weights ``[folds, columns]``."""
        # Outer folds may share inner fits.
        fits = np.unique([split.fit_index for fold in folds for split in (fold.test, *fold.inner)])
        outer = fits.searchsorted([fold.test.fit_index for fold in folds])
        indices = np.repeat(outer[:, None], len(covariates), 1)
        for fold_indices, fold in zip(indices, folds, strict=True):
            for split in fold.inner:
                fold_indices[split.rows] = fits.searchsorted(split.fit_index)
        dense = (covariates * COVARIATE_SCALE).T[:, :, None]
        scales = dense.new_full((1, len(fits)), penalty**-0.5)
        logits, weights, _ = self.problem.fit_regressions(
            block, lambda _: dense, fits, scales, self.runtime
        )
        return logits.gather(0, torch.from_numpy(indices))[..., None], weights[outer.tolist()]


def _average_two_steps(graph: Graph, values: Tensor) -> Tensor:
    """Return the means of ``values[genes, n]`` over one and over two steps: ``[genes, 2 * n]``."""
    one_step = average_neighbors(graph, values)
    return torch.cat([one_step, average_neighbors(graph, one_step)], 1)
