"""The permutation test of a whole nested selection."""

from dataclasses import replace
from functools import partial
from math import ceil

import numpy as np
import torch
from torch import Tensor

from tbio.data.splits import NestedSplits
from tbio.evaluation.corrected_folds import CorrectedDataset, rank_folds, score_folds
from tbio.evaluation.nested import SignaturePipeline, build_fold_batch, select_scored
from tbio.execution.runtime import Runtime
from tbio.studies.selection.context import SelectionContext
from tbio.studies.signature.batches import draw_headline_splits

# The rounding of a matrix product depends on its shape, so tasks do not follow the chunk size.
_CPU_PERMUTATIONS_PER_TASK, _GPU_PERMUTATIONS_PER_TASK = 3, 25
_MIN_SECONDS_PER_PERMUTATION = 0.05
_ROUNDING = 1e-12


def compute_permutation_p_value(
    context: SelectionContext,
    pipeline: SignaturePipeline,
    observed: float,
    count: int,
    runtime: Runtime,
) -> float:
    """Return the p-value of the ``observed`` headline metric, by ``count`` permuted outcomes."""
    data, task_size = context.data, 1
    methods = pipeline.ranker, pipeline.model
    if all(m.accepts_fold_outcomes for m in methods) and not isinstance(data, CorrectedDataset):
        task_size = _CPU_PERMUTATIONS_PER_TASK if data.x.is_cpu else _GPU_PERMUTATIONS_PER_TASK
    rng = np.random.default_rng(context.seed)
    permutations = context.cohort.outcome.draw_permutations(data.patients, count, rng)
    runtime = runtime.plan_workers(_MIN_SECONDS_PER_PERMUTATION * count)
    inner = replace(runtime.to_silent(), workers=ceil(runtime.workers * task_size / count))
    score = partial(_score_permutations, context, pipeline, replace(inner, use_processes=False))
    values = np.concatenate(runtime.map(score, permutations.split(task_size)))
    return (1 + int((values >= observed - _ROUNDING).sum())) / (1 + count)


def _score_permutations(
    context: SelectionContext, pipeline: SignaturePipeline, runtime: Runtime, permutations: Tensor
) -> list[float]:
    """Return the held-out metric of each of ``permutations``, whose folds form one batch."""
    data = context.data
    outcomes = [context.cohort.outcome.reorder_rows(rows) for rows in permutations]
    splits = [draw_headline_splits(context, outcome) for outcome in outcomes]
    joined = NestedSplits(torch.cat([part.train for part in splits]), [])
    by_fit = permutations.repeat_interleave(torch.tensor([len(part.train) for part in splits]), 0)
    stacked = replace(data, outcome=data.outcome.reorder_rows(by_fit if splits[1:] else by_fit[0]))
    rankings = rank_folds(pipeline.ranker, stacked, joined.train, runtime)
    batch = build_fold_batch(pipeline, data, joined, rankings)
    scores, values, start = score_folds(pipeline.model, stacked, batch, runtime), [], 0
    for outcome, part in zip(outcomes, splits, strict=True):
        fits = slice(start, start + len(part.train))
        permuted, start = replace(data, outcome=outcome), fits.stop
        nested = select_scored(pipeline, permuted, part, rankings[fits], scores[fits])
        values.append(nested.held_out.predictions.summarize_metrics()[outcome.headline_metric])
    return values
