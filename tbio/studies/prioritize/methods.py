"""The methods that score every gene from the training genes' labels, all on the same splits."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from tbio.data.dataset import as_tensor
from tbio.data.splits import EvaluationSplit
from tbio.execution.runtime import Curve, Runtime
from tbio.kernels.linear.sparse_logistic import CenteredFeatures
from tbio.studies.prioritize.ensemble import rank_by_ensemble
from tbio.studies.prioritize.inputs import UNLABELLED
from tbio.studies.prioritize.key_terms import collect_key_terms, partition_genes
from tbio.studies.prioritize.problem import COVARIATE_SCALE, GeneRanking, PrioritizationProblem

PENALTIES = (3.0, 1.0, 0.33)
_EMBEDDING_SIZE, _EMBEDDING_PASSES = 256, 2
_COUNT_SIZE_GROWTH = 1.5


def rank_by_logistic_regression(problem: PrioritizationProblem, runtime: Runtime) -> GeneRanking:
    """Ridge regression on all of a gene's features and its proximity to known genes."""
    annotated, local = problem.annotated_network, problem.local_features
    fit_count = len(problem.splits.train)
    fits = np.arange(fit_count).repeat(len(PENALTIES))
    feature_count = problem.impute_features(0).shape[1]
    feature_scale = max(feature_count, 1) ** -0.5

    def build_covariates(batch: slice) -> Tensor:
        measured = torch.stack([problem.impute_features(fit).T for fit in fits[batch]], 2)
        return torch.cat([measured * feature_scale, local[:, :, fits[batch]] * COVARIATE_SCALE])

    scales = local.new_tensor([PENALTIES * fit_count]).rsqrt()
    logits, weights, covariate_weights = problem.fit_regressions(
        annotated.features, build_covariates, fits, scales, runtime
    )
    ranking = problem.rank_genes(logits.unflatten(0, (fit_count, -1)))
    penalties = [candidate.index for candidate in ranking.held_out.selected_candidates]
    selected = problem.outer_fits * len(PENALTIES) + penalties
    return replace(
        ranking,
        coefficients=weights[selected, : 2 * len(annotated.terms)],
        feature_coefficients=covariate_weights[selected, :feature_count].cpu() * feature_scale,
    )


def rank_by_graph_network(problem: PrioritizationProblem, runtime: Runtime) -> GeneRanking:
    """A graph convolution over the leading components of the same features."""
    from tbio.models.graph_network import build_mean_adjacency, train_graph_network

    embedded = _embed_genes(problem)
    adjacency = build_mean_adjacency(problem.annotated_network.graph.incoming_float32)
    y, local = problem.targets, problem.local_features

    def train_fit(fit: int) -> tuple[Tensor, list[float]]:
        features, rows = local[:, :, fit].T, problem.train[:, fit]
        messages = torch.cat([embedded, problem.impute_features(fit)], 1)
        return train_graph_network(adjacency, messages, features, y, rows, problem.seed)

    logits, losses = zip(*runtime.map(train_fit, range(len(problem.splits.train))), strict=True)
    mean_loss = np.mean(losses, axis=0).tolist()
    runtime.emit(Curve("graph_network", range(1, len(mean_loss) + 1), {"loss": mean_loss}))
    return problem.rank_genes(torch.stack(logits)[:, None])


def _embed_genes(problem: PrioritizationProblem) -> Tensor:
    """Project the genes onto the leading subspace of their features, by power iteration."""
    columns, device = problem.annotated_network.features, problem.train.device
    features = CenteredFeatures.from_columns(columns)
    shape = len(columns), min(_EMBEDDING_SIZE, len(columns), columns.width)
    basis = as_tensor(np.random.default_rng(problem.seed).normal(size=shape), device).float()
    for _ in range(_EMBEDDING_PASSES):
        basis = torch.linalg.qr(features.multiply_transposed(features.multiply_dense(basis))).Q
    embedded = features.multiply_dense(basis)
    return embedded / (2 * embedded.std()).clamp(min=1e-6)


def rank_by_key_term_count(problem: PrioritizationProblem, runtime: Runtime) -> GeneRanking:
    """The paper's count, of key terms that each outer fold selects anew on a coarse IFS grid."""
    selector, serial = problem.selector, replace(runtime.to_silent(), workers=1)
    fits, train = problem.outer_fits, problem.splits.train
    labels = np.where(train, problem.y, UNLABELLED)
    subsets = {fit: partition_genes(selector.settings, labels[fit], problem.seed) for fit in fits}
    tasks = list(chain.from_iterable(subsets.values()))
    select_terms = partial(selector.select_terms, runtime=serial, size_growth=_COUNT_SIZE_GROWTH)
    selections = iter(runtime.map(select_terms, tasks))
    counts = torch.zeros(len(train), 1, len(problem.y), device="cpu")
    for fit, parts in subsets.items():
        key_terms = collect_key_terms([next(selections) for _ in parts])
        counts[fit] = problem.annotated_network.count_enriched_terms(key_terms).log1p()
    # Selecting again in inner folds would triple the time, so the training genes set the threshold.
    splits = [EvaluationSplit(fit, np.flatnonzero(train[fit])) for fit in fits]
    inner = [problem.build_fold_predictions([counts[split.fit_index]], [split]) for split in splits]
    return problem.rank_genes(counts, inner)


METHODS: dict[str, Callable[[PrioritizationProblem, Runtime], GeneRanking]] = {
    "ensemble": rank_by_ensemble,
    "logistic": rank_by_logistic_regression,
    "gnn": rank_by_graph_network,
    "count": rank_by_key_term_count,
}
