"""The classification problem that every prioritisation method solves, and a method's result."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import EllipsisType

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.data.dataset import as_tensor
from tbio.data.gene_features import GeneFeatures
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import EvaluationSplit, Indices, NestedSplits
from tbio.estimator import create_nested_executor
from tbio.evaluation.predictions import FoldPredictions, PredictionsByFit
from tbio.evaluation.selection import HeldOutPredictions, select_within_folds
from tbio.execution.runtime import Runtime
from tbio.kernels.graph.adjacency import Graph
from tbio.kernels.linear.sparse_logistic import CenteredFeatures, solve_sparse_logistic
from tbio.kernels.sparse import SparseRows
from tbio.preprocessing.genes import RandomWalkProximity
from tbio.settings.signature import SizeRule
from tbio.studies.prioritize.annotated_network import AnnotatedNetwork
from tbio.studies.prioritize.key_terms import TermSelector

# The scale of a standardised covariate beside sparse features, chosen on ONGene.
COVARIATE_SCALE = 0.3
_FITS_PER_TASK = 32
_BASELINES = {"degree": "degree", "annotations": "annotation_count"}
_BEST_AUPRC = SizeRule("near_best", "auprc", 0.0)


@dataclass(frozen=True)
class GeneRanking:
    """A method's held-out predictions, with each gene's probability of being a known gene."""

    held_out: HeldOutPredictions
    # [genes]: the mean over the outer folds that tested a gene, or over all if it is unlabelled.
    scores: NDArray[np.float64]
    # For each outer fold, the weight of each row of `AnnotatedNetwork.term_features`, and of each
    # column of `GeneFeatures.values`.
    coefficients: Tensor | None = None
    feature_coefficients: Tensor | None = None
    # For each source of evidence, the first repeat's predictions by a model without it.
    ablations: dict[str, FoldPredictions] | None = None


@dataclass(frozen=True, eq=False)
class PrioritizationProblem:
    """The classification of genes as known (``y`` = 1) or other (0). The rest (-1) are ranked."""

    annotated_network: AnnotatedNetwork
    y: Indices
    splits: NestedSplits
    proximity: RandomWalkProximity
    selector: TermSelector
    seed: int
    features: GeneFeatures | None = None
    # The networks whose union is ``annotated_network``, if there are several.
    graphs: Sequence[Graph] = ()

    @cached_property
    def train(self) -> Tensor:
        """``[genes, fits]``, on the device."""
        return self.splits.train.T.to(self.proximity.known.device)

    @cached_property
    def targets(self) -> Tensor:
        """``[genes]``, on the device: 1.0 for a known gene, and otherwise 0.0."""
        return as_tensor(self.y > 0, self.train.device).float()

    @cached_property
    def genes(self) -> Tensor:
        return torch.arange(len(self.y), device="cpu")

    @cached_property
    def outcome(self) -> ClassOutcome:
        return ClassOutcome(torch.from_numpy(self.y.clip(min=0)))

    @cached_property
    def local_features(self) -> Tensor:
        """``[features, genes, fits]``: proximity to a fit's known genes, and study bias."""
        annotated = self.annotated_network
        degree, counts = annotated.network.degree.clip(min=1), annotated.annotation_counts
        mean_weight = self.proximity.strength[:, 0].cpu().numpy() / degree
        study_bias = np.stack([np.log(degree), np.log1p(counts), np.log(mean_weight), counts == 0])
        fixed = self.targets.new_tensor(study_bias)[:, :, None].expand(-1, *self.train.shape)
        features = torch.cat([self.proximity.compute_features(self.train), fixed])
        return standardize_columns(features.transpose(0, 1)).transpose(0, 1)

    @cached_property
    def outer_fits(self) -> Indices:
        return np.array([split.fit_index for split in self.splits.test_splits])

    def impute_features(self, fit: int) -> Tensor:
        """Return the `GeneFeatures` of a fit as ``[genes, columns]``, on the device."""
        if self.features is None:
            return self.targets.new_zeros(len(self.y), 0)
        return self.features.impute_values(self.splits.train[fit]).to(self.targets.device)

    def fit_regressions(
        self,
        block: Tensor | SparseRows,
        build_covariates: Callable[[slice], Tensor],
        fits: Indices,
        scales: Tensor,
        runtime: Runtime,
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Fit a ridge logistic regression on the training genes of each of ``fits``.

        ``block`` is dense ``[genes, columns]`` or sparse ``[columns, genes]``. A slice of the fits
        has the covariates ``[covariates, genes, fits or 1]``. `solve_sparse_logistic` describes
        ``scales``. Returns the logits ``[fits, genes]`` on the host, and the weights
        ``[fits, columns]`` and ``[fits, covariates]``.
        """
        rows = as_tensor(np.flatnonzero(self.y >= 0), runtime.device)
        step = _FITS_PER_TASK if rows.is_cpu else len(fits)
        batches = [slice(start, start + step) for start in range(0, len(fits), step)]
        if isinstance(block, SparseRows):
            labelled = block if len(rows) == block.width else block.select_columns(rows)
            executor = create_nested_executor(runtime, len(batches))
            shared, block = CenteredFeatures.from_columns(labelled, executor), block.transposed
        else:
            shared = CenteredFeatures.from_rows(block[rows])
        costs, y = self.train[rows][:, fits].float(), self.targets[rows]

        def solve_batch(batch: slice) -> tuple[Tensor, Tensor, Tensor]:
            dense = build_covariates(batch)
            weights, dense_weights, intercepts = solve_sparse_logistic(
                shared, dense[:, rows], y, costs[:, batch], scales[:, batch]
            )
            logits = block @ weights + (dense * dense_weights[:, None]).sum(0) + intercepts
            return logits.T.cpu(), weights.T, dense_weights.T

        logits, weights, dense_weights = zip(*runtime.map(solve_batch, batches), strict=True)
        return torch.cat(logits), torch.cat(weights), torch.cat(dense_weights)

    def build_fold_predictions(
        self, logits: Iterable[Tensor], splits: Sequence[EvaluationSplit]
    ) -> FoldPredictions:
        """Return one fold for each ``logits[candidates, genes]``, limited to its split's rows."""
        rows = [torch.from_numpy(split.rows) for split in splits]
        scores = [_to_class_scores(part[:, kept]) for part, kept in zip(logits, rows, strict=True)]
        return FoldPredictions.from_folds(scores, rows, self.outcome, self.genes)

    def rank_genes(self, logits: Tensor, inner: list[FoldPredictions] | None = None) -> GeneRanking:
        """Select and calibrate each outer fold's candidate of ``logits[fits, candidates, genes]``.

        ``inner`` replaces the predictions of its inner folds.
        """
        logits, train = logits.cpu(), self.splits.train
        left_out = [_to_class_scores(fit[:, ~train[index]]) for index, fit in enumerate(logits)]
        fits = PredictionsByFit(left_out, train, self.outcome, self.genes)
        held_out = select_within_folds(fits, self.splits, True, _BEST_AUPRC, inner=inner)
        probabilities = [
            selected.calibrate(_to_class_scores(logits[fit, selected.index]))[0][:, 1]
            for fit, selected in zip(self.outer_fits, held_out.selected_candidates, strict=True)
        ]
        is_scored = self.splits.test_masks.numpy() | (self.y < 0)
        return GeneRanking(held_out, np.mean(probabilities, axis=0, where=is_scored))

    def score_baselines(self) -> dict[str, FoldPredictions]:
        measures, tests = self.annotated_network.study_bias_measures, self.splits.test_splits
        scores = {_BASELINES[name]: torch.from_numpy(values) for name, values in measures.items()}
        visits = self.proximity.compute_visits(self.train).T.cpu()
        scores["random_walk"] = visits[self.outer_fits, None]
        shape = len(tests), 1, -1
        return {
            name: self.build_fold_predictions(values.expand(shape), tests).select_candidates(0)
            for name, values in scores.items()
        }


def standardize_columns(values: Tensor, rows: Tensor | EllipsisType = ...) -> Tensor:
    """Return the z-scores of ``values[genes, ...]``, relative to the genes ``rows``."""
    return (values - values[rows].mean(0)) / values[rows].std(0).clamp_(min=1e-3)


def _to_class_scores(logits: Tensor) -> Tensor:
    return torch.stack([-logits, logits], -1).double() / 2
