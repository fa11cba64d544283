"""The default method: the mean logit of three models on all the evidence.

A logistic regression and boosted trees are stacked on the columns of the evidence. A joint
regression takes the sparse blocks themselves in place of their logits.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import ThreadpoolController
from torch import Tensor

from tbio.execution.runtime import Runtime
from tbio.kernels.linear.sparse_logistic import CenteredFeatures, solve_sparse_logistic
from tbio.kernels.sparse import SparseRows
from tbio.studies.prioritize.evidence import FEATURES, EvidenceBuilder
from tbio.studies.prioritize.problem import (
    COVARIATE_SCALE,
    GeneRanking,
    PrioritizationProblem,
    standardize_columns,
)

# An outer fold's index, and the source of evidence that its model omits.
Task = tuple[int, str]

# These were chosen on repeats 1 and 2 of the driver-gene benchmark, and on ONGene.
_STACK_PENALTY = 20.0
_BOOSTING = {
    "max_iter": 200,
    "learning_rate": 0.06,
    "max_depth": 2,
    "max_features": 0.2,
    "max_bins": 32,
    "l2_regularization": 5.0,
    "early_stopping": False,
}
_MAX_TREE_FEATURES = 64
_SECONDS_PER_TASK = 0.3
_THREAD_POOLS = ThreadpoolController()


def rank_by_ensemble(problem: PrioritizationProblem, runtime: Runtime) -> GeneRanking:
    """Fit the models in each outer fold, and in the first repeat without each source too."""
    builder, outer = EvidenceBuilder(problem, runtime), problem.splits.outer
    sources = list(dict.fromkeys(item.source for item in builder.evidence if item.source))
    first_folds = [index for index, fold in enumerate(outer) if fold.repeat == 0]
    tasks = [(fold, "") for fold in range(len(outer))]
    tasks += [(fold, source) for source in sources for fold in first_folds]
    joint = _fit_joint_regressions(builder, tasks, runtime)
    if runtime.device.type != "cpu":  # The stacked models are small, and run on the host.
        runtime = replace(runtime, workers=torch.get_num_threads())
    runtime = runtime.plan_workers(_SECONDS_PER_TASK * len(tasks))
    stacked = runtime.map(partial(_fit_stack, builder), tasks)
    linear, boosted, inner_logits = zip(*stacked, strict=True)
    means = ((torch.stack(linear) + torch.stack(boosted) + joint) / 3)[:, None]

    logits = means.new_zeros(len(problem.splits.train), 1, len(problem.y))
    logits[problem.outer_fits] = means[: len(outer)]
    inner = [
        problem.build_fold_predictions(fold_logits[:, None], fold.inner)
        for fold, fold_logits in zip(outer, inner_logits, strict=False)
    ]
    tests = [outer[fold].test for fold in first_folds]
    ablations = {
        source: problem.build_fold_predictions(part, tests).select_candidates(0)
        for source, part in zip(sources, means[len(outer) :].split(len(tests)), strict=True)
    }
    return replace(
        problem.rank_genes(logits, inner),
        coefficients=builder.term_coefficients,
        feature_coefficients=builder.feature_coefficients,
        ablations=ablations,
    )


def _fit_joint_regressions(builder: EvidenceBuilder, tasks: list[Task], runtime: Runtime) -> Tensor:
    """Return the logits ``[tasks, genes]``. The features of an omitted source are scaled by 0."""
    problem, evidence = builder.problem, builder.evidence
    blocks = [(item.source, item.block) for item in evidence if item.block is not None]
    blocks = [(source, block.drop_empty_rows()) for source, block in blocks]
    is_kept = [[source != omitted for _, omitted in tasks] for source, _ in blocks]
    scales = problem.targets.new_tensor(np.repeat(is_kept, [len(part) for _, part in blocks], 0))
    dense = [item for item in evidence if item.block is None]

    def build_covariates(batch: slice) -> Tensor:
        matrices = [
            torch.cat([item.values[fold] * (item.source != omitted) for item in dense], 1)
            for fold, omitted in tasks[batch]
        ]
        values = standardize_columns(torch.stack(matrices, 2).to(runtime.device))
        return values.mul_(COVARIATE_SCALE).transpose(0, 1)

    block = SparseRows.stack_rows([part for _, part in blocks])
    fits = problem.outer_fits[[fold for fold, _ in tasks]]
    return problem.fit_regressions(block, build_covariates, fits, scales, runtime)[0]


def _fit_stack(builder: EvidenceBuilder, task: Task) -> tuple[Tensor, Tensor, Tensor]:
    """Return the logits ``[genes]`` of the regression and of the trees.

    The regression's logits in each inner fit, ``[inner folds, genes]``, calibrate a full model.
    """
    problem, (index, omitted) = builder.problem, task
    fold = problem.splits.outer[index]
    splits = [fold.test] if omitted else [fold.test, *fold.inner]
    train = problem.splits.train[[split.fit_index for split in splits]]
    is_training, y = train[0], problem.outcome.values[train[0]].float()
    x = torch.cat([item.values[index] for item in builder.evidence if item.source != omitted], 1)
    scaled = standardize_columns(x, is_training)
    cost, block = train.T[is_training].float(), CenteredFeatures.from_rows(scaled[is_training])
    scales = cost.new_full((1, len(train)), _STACK_PENALTY**-0.5)
    weights, _, intercepts = solve_sparse_logistic(
        block, y.new_zeros(0, len(y), 1), y, cost, scales
    )
    linear = (scaled @ weights + intercepts).T

    features, genes, draws = problem.features, problem.genes[:0], x[None, :0]
    if features is not None and builder.feature_coefficients is not None and omitted != FEATURES:
        # The trees take the features themselves too, and average over imputations of a test gene.
        count = features.table.shape[1] if features.table.shape[1] <= _MAX_TREE_FEATURES else 0
        values = features.impute_values(is_training)
        genes, drawn = features.draw_test_imputations(is_training)
        x, summary = torch.cat([x, values[:, :count]], 1), features.summarize_values(drawn)
        draws = x[genes].repeat(len(drawn), 1, 1)
        draws[..., 0] += (drawn - values[genes]) @ builder.feature_coefficients[index]
        draws[..., 1 : 1 + summary.shape[2]] = summary
        draws[..., x.shape[1] - count :] = drawn[..., :count]
    with _THREAD_POOLS.limit(limits=1, user_api="openmp"):
        model = HistGradientBoostingClassifier(**_BOOSTING, random_state=problem.seed % 2**32)
        model.fit(x[is_training].numpy(), y.numpy())
        # Only the genes outside training are scored.
        rows = torch.cat([x[~is_training], draws.flatten(0, 1)]).numpy()
        scores = torch.from_numpy(model.decision_function(rows)).float()
    boosted, test_count = torch.zeros_like(linear[0]), int((~is_training).sum())
    boosted[~is_training] = scores[:test_count]
    boosted[genes] = scores[test_count:].view(draws.shape[:2]).mean(0)
    return linear[0].clone(), boosted, linear[1:].clone()
