"""Several signature pipelines on the same folds: their leaderboard, and selection among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.ranking import Ranking
from tbio.data.splits import NestedSplits
from tbio.evaluation.corrected_folds import score_folds
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.nested import (
    NestedSelection,
    SignaturePipeline,
    build_fold_batch,
    select_scored,
)
from tbio.evaluation.predictions import FoldPredictions
from tbio.evaluation.published import PublishedProtocol, draw_published_batch
from tbio.evaluation.selection import HeldOutPredictions
from tbio.execution.runtime import Progress, Runtime
from tbio.models.base import FoldBatch

Names = tuple[str, str]  # of a ranker and a model
_Scores = dict[Names, list[Tensor]]
_Selection = tuple[NestedSelection, pd.DataFrame, PublishedProtocol | None, int]

_DECIMALS = 9
_SECONDS_PER_SCORE = 8e-7
_SECONDS_PER_RESAMPLED_ROW = 3e-4


@dataclass(frozen=True)
class MethodResult:
    """One ranker with one model, within the folds and on all samples."""

    ranker: str
    model: str
    pipeline: SignaturePipeline
    ranking: Ranking
    nested: NestedSelection
    curve: pd.DataFrame
    published: PublishedProtocol | None
    size: int

    @property
    def name(self) -> str:
        return f"{self.ranker} + {self.model}"

    @property
    def signature(self) -> Tensor:
        return self.ranking.order[: self.size]


def evaluate_methods(
    pipelines: Mapping[Names, SignaturePipeline],
    rankings: Mapping[str, list[Ranking]],
    data: Dataset,
    splits: NestedSplits,
    published_folds: int | str,
    seed: int,
    runtime: Runtime,
) -> list[MethodResult]:
    """Score ``pipelines``, given each ranker's ranking for each training mask and for all rows."""
    nested_scores, published_scores = _Scores(), _Scores()
    published_batches: dict[Names, FoldBatch] = {}
    models = {name: pipeline.model for (_, name), pipeline in pipelines.items()}
    for index, (name, model) in enumerate(models.items()):
        runtime.emit(Progress(runtime.stage_name, index, len(models)))
        group = {names: pipeline for names, pipeline in pipelines.items() if names[1] == name}
        batches = {
            names: build_fold_batch(pipeline, data, splits, rankings[names[0]][:-1])
            for names, pipeline in group.items()
        }
        nested_scores |= _score_batches(partial(score_folds, model, data), batches, runtime)
        if published_folds != "none":
            batches = {
                key: draw_published_batch(each, data, rankings[key[0]][-1], published_folds, seed)
                for key, each in group.items()
            }
            published_batches |= batches
            published_scores |= _score_batches(partial(model.score_batch, data), batches, runtime)

    # A forked worker must not touch the device, nor send the large rankings back.
    on_host = replace(data, outcome=data.outcome.to("cpu"))

    def select_sizes(names: Names) -> _Selection:
        pipeline, (*within_folds, final) = pipelines[names], rankings[names[0]]
        nested = select_scored(pipeline, on_host, splits, within_folds, nested_scores[names])
        selected, curve = nested.select_final(pipeline, final)
        published = None
        if batch := published_batches.get(names):
            published = PublishedProtocol.from_scores(on_host, batch, published_scores[names])
        return replace(nested, rankings=[]), curve, published, pipeline.sizes[selected.index]

    score_count = sum(part.numel() for scores in nested_scores.values() for part in scores)
    runtime = runtime.to_host().plan_workers(_SECONDS_PER_SCORE * score_count)
    results, methods = runtime.map(select_sizes, list(pipelines)), []
    for names, (nested, curve, published, size) in zip(pipelines, results, strict=True):
        *within_folds, final = rankings[names[0]]
        pipeline, nested = pipelines[names], replace(nested, rankings=within_folds)
        methods.append(MethodResult(*names, pipeline, final, nested, curve, published, size))
    return methods


def _score_batches(
    score: Callable[[FoldBatch, Runtime], list[Tensor]],
    batches: Mapping[Names, FoldBatch],
    runtime: Runtime,
) -> _Scores:
    """Score the folds of all ``batches`` that have the same sizes in one call."""
    scores, runtime = _Scores(), runtime.to_silent()
    for sizes in dict.fromkeys(batch.sizes for batch in batches.values()):
        group = {names: batch for names, batch in batches.items() if batch.sizes == sizes}
        parts = [(batch.train, batch.test, batch.columns) for batch in group.values()]
        train, test, columns = map(torch.cat, zip(*parts, strict=True))
        # A view would be pickled with the scores of all other methods.
        by_fold = map(torch.clone, score(FoldBatch(train, test, columns, sizes), runtime))
        scores |= {names: list(islice(by_fold, len(each.train))) for names, each in group.items()}
    return scores


def _compute_sort_key(
    pipeline: SignaturePipeline, predictions: FoldPredictions, calibrated: Tensor
) -> tuple[float, float]:
    """Return the negated metric and the calibrated loss, which breaks ties. Lower is better."""
    outcome = predictions.outcome
    metric = predictions.compute_metrics()[outcome.resolve_metric(pipeline.size_rule.metric)]
    loss = outcome.compute_calibrated_loss(calibrated, pipeline.balance_classes)
    return -round(float(metric.nan_to_num()), _DECIMALS), float(loss)


def sort_by_score(methods: Sequence[MethodResult]) -> list[MethodResult]:
    """Sort ``methods`` by their held-out scores, best first."""

    def compute_key(method: MethodResult) -> tuple[float, float]:
        held_out = method.nested.held_out
        return _compute_sort_key(method.pipeline, held_out.predictions, held_out.probabilities)

    return sorted(methods, key=compute_key)


def select_method_within_fold(methods: Sequence[MethodResult], fold: int) -> MethodResult:
    """Return the method that scores best in the inner folds of one outer fold."""

    def compute_key(method: MethodResult) -> tuple[float, float]:
        nested, selected = method.nested, method.nested.held_out.selected_candidates[fold]
        inner = nested.fits.concatenate_splits(nested.splits.outer[fold].inner)
        inner = inner.select_candidates(selected.index)
        calibrated, predicted = selected.calibrate(inner.scores)
        return _compute_sort_key(method.pipeline, replace(inner, predicted=predicted), calibrated)

    return min(methods, key=compute_key)


def score_selected_methods(fold_methods: Sequence[MethodResult]) -> HeldOutPredictions:
    """Return each outer fold's rows as scored by the method that it selected."""
    outer = fold_methods[0].nested.held_out.predictions
    several_models = len({method.model for method in fold_methods}) > 1
    scores, probabilities, predicted, candidates = [], [], [], []
    for fold, method in enumerate(fold_methods):
        held_out, rows = method.nested.held_out, outer.fold == fold
        candidates.append(held_out.selected_candidates[fold])
        # Leave-one-out pools the folds' scores, so those of different models need one scale.
        slope = candidates[-1].calibration.slope if several_models else 1
        scores.append(held_out.predictions.scores[rows] * slope)
        probabilities.append(held_out.probabilities[rows])
        predicted.append(held_out.predictions.predicted[rows])
    outer = replace(outer, scores=torch.cat(scores), predicted=torch.cat(predicted))
    return HeldOutPredictions(outer, torch.cat(probabilities), candidates)


def compute_selection_stability(signatures: Sequence[Tensor], feature_count: int) -> float:
    """Nogueira's index: 1 if all folds chose the same features, 0 if they chose at random."""
    fold_count = len(signatures)
    counts = torch.cat(list(signatures)).bincount(minlength=feature_count)
    frequencies = counts.double() / fold_count
    variance = float((frequencies * (1 - frequencies)).mean()) * fold_count / (fold_count - 1)
    null_variance = float(frequencies.mean() * (1 - frequencies.mean()))
    return 1 - variance / null_variance if variance else 1.0


def build_leaderboard(
    methods: Sequence[MethodResult],
    reference: MethodResult,
    fold_methods: Sequence[MethodResult],
    seed: int,
    runtime: Runtime,
) -> pd.DataFrame:
    """Return each method's held-out metrics, with intervals in the metric of the size rule."""
    fits = reference.nested.fits
    baseline = Bootstrap(reference.nested.held_out.predictions, fits.patients, seed)
    metric = fits.outcome.resolve_metric(reference.pipeline.size_rule.metric)

    def build_row(method: MethodResult) -> dict[str, object]:
        nested, published = method.nested, method.published
        metrics = nested.held_out.summarize_metrics()
        bootstrap = baseline.with_predictions(nested.held_out.predictions)
        paired, (low, high) = bootstrap.compare(baseline, metric), bootstrap.intervals[metric]
        row: dict[str, object] = {
            "ranker": method.ranker,
            "model": method.model,
            metric: metrics.pop(metric),
            "low": low,
            "high": high,
            "difference": paired.difference,
            "difference_low": np.nan if method is reference else paired.low,
            "difference_high": np.nan if method is reference else paired.high,
            "size": method.size,
            "stability": compute_selection_stability(nested.signatures, len(method.ranking.order)),
            "picked": sum(selected is method for selected in fold_methods),
            **metrics,
        }
        if published:
            peak_metric = fits.outcome.prediction_metric
            row[f"published_{peak_metric}"] = published.peak.summarize_metrics()[peak_metric]
            row["published_size"] = published.size
        return row

    seconds = _SECONDS_PER_RESAMPLED_ROW * len(baseline.predictions.rows) * len(methods)
    rows = runtime.to_host().plan_workers(seconds).map(build_row, methods)
    return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="rank")).reset_index()
