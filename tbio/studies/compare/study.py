"""`compare_methods` and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import pandas as pd
import torch
from numpy.typing import ArrayLike

from tbio.data.measured_genes import Symbols
from tbio.data.ranking import Ranking
from tbio.data.splits import NestedSplits, draw_nested_splits
from tbio.data.targets import Target
from tbio.evaluation import leaderboard
from tbio.evaluation.corrected_folds import rank_folds_together
from tbio.evaluation.leaderboard import MethodResult
from tbio.execution.runtime import Curve, Runtime
from tbio.rankers.base import Ranker
from tbio.settings.signature import SelectionSettings, get_default_methods
from tbio.studies.compare.agreement import build_agreement_tables, get_feature_ranks
from tbio.studies.compare.methods import Methods, resolve_methods
from tbio.studies.entry import define_study
from tbio.studies.preparation import build_pipeline
from tbio.studies.presentation import plot_result
from tbio.studies.selection.baselines import evaluate_against_baselines, list_artefact_caveats
from tbio.studies.selection.context import SelectionContext, prepare_context
from tbio.studies.selection.result import SelectionResult
from tbio.studies.selection.tables import (
    build_held_out_table,
    build_ranking_table,
    join_curves,
    list_screening_notes,
    list_selection_caveats,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, repr=False, kw_only=True)
class ComparisonResult(SelectionResult):
    """The result of `compare_methods`; see `SelectionResult` for more fields.

    For ``held_out``, each outer fold selects the method from its inner folds.

    Attributes
    ----------
    league : pandas.DataFrame
        Each method's held-out metrics and its difference from the reference, best first.
    curves : pandas.DataFrame
        Each method's metrics at each signature size.
    cross_ranks, overlaps : pandas.DataFrame
        The reference's features under every ranker, and the intersections of the signatures.
    method_results : list of MethodResult
        Each ranker with each model, in the order of the arguments.
    best_method : MethodResult
        The first method of ``league``, whose features are ``signature``.
    """

    study = "compare"

    league: pd.DataFrame
    curves: pd.DataFrame
    cross_ranks: pd.DataFrame
    overlaps: pd.DataFrame
    method_results: list[MethodResult]
    best_method: MethodResult

    @property
    def reference(self) -> MethodResult:
        """The first ranker with the first model, against which the others are measured."""
        return self.method_results[0]

    @property
    def metric(self) -> str:
        """The metric that orders ``league``."""
        return self.reference.pipeline.size_rule.metric

    def plot_league(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each method's held-out metric with its 95% interval."""
        return plot_result("league", self, ax)

    def __repr__(self) -> str:
        leader = f"{self.best_method.name} leads {len(self.method_results)} methods"
        return f"<ComparisonResult: {leader}; selecting the best has {self.format_headline()}>"


@define_study(SelectionSettings)
def compare_methods(
    X: ArrayLike,
    y: Target,
    rankers: Methods = None,
    models: Methods = None,
    groups: ArrayLike | None = None,
    *,
    tissues: ArrayLike | None = None,
    genes: Symbols = None,
    settings: SelectionSettings,
    runtime: Runtime,
) -> ComparisonResult:
    """Score every ranker with every model by nested cross-validation, on the same folds.

    Parameters
    ----------
    X, y, groups, tissues, genes : array-like
        As for `find_signature`.
    rankers : list or dict of estimators or str, default=None
        The first is the reference. None is the seven filters and their aggregate. A
        `RankAggregate` without ``rankers`` takes the others, if there are two or more. For
        survival and continuous outcomes, None is "distill", "correlation" and "lasso".
    models : list or dict of estimators or str, default=None
        The first is the reference. None is "svm", "tree", "knn" and "naive_bayes"; for
        survival and continuous outcomes, "ridge".

    Returns
    -------
    ComparisonResult

    Examples
    --------
    >>> import tbio
    >>> X, y = tbio.load_golub()
    >>> result = tbio.compare_methods(X, y, ["correlation"], ["svm", "knn"], max_features=3)
    >>> sorted(result.league["model"])
    ['knn', 'svm']
    """
    with runtime.enter_stage("preparing"):
        context = prepare_context(
            X, y, settings, runtime, groups=groups, tissues=tissues, genes=genes
        )
        cohort = context.cohort
        default_rankers, default_models = get_default_methods(cohort.outcome.kind)
        methods = resolve_methods(
            default_rankers if rankers is None else rankers,
            default_models if models is None else models,
            settings,
        )
        splits = draw_nested_splits(
            cohort.outcome, cohort.patients, settings.cv.folds, settings.cv.repeats, context.seed
        )
    return run_comparison(context, splits, *methods, {}, runtime)


def run_comparison(
    context: SelectionContext,
    splits: NestedSplits,
    rankers: Mapping[str, Ranker],
    models: Mapping[str, Any],
    known_rankings: Mapping[Ranker, list[Ranking]],
    runtime: Runtime,
) -> ComparisonResult:
    """Compare the methods on ``splits``; see `rank_together` for ``known_rankings``."""
    data, settings = context.data, context.settings
    pipelines = {
        names: build_pipeline(context.cohort, rankers[names[0]], models[names[1]], settings)
        for names in product(rankers, models)
    }
    with runtime.enter_stage("ranking with each method") as stage:
        masks = torch.cat([splits.train, data.all_rows_mask])
        by_ranker = rank_folds_together([*rankers.values()], data, masks, stage, known_rankings)
        rankings = {
            name: [ranking.promote_columns(data.forced_columns) for ranking in by_mask]
            for name, by_mask in zip(rankers, by_ranker, strict=True)
        }
    with runtime.enter_stage("each ranker with each model") as stage:
        methods = leaderboard.evaluate_methods(
            pipelines, rankings, data, splits, settings.cv.published_folds, context.seed, stage
        )
        for method in methods:
            curve = method.curve[settings.ifs.metric].to_frame(f"{method.ranker}_{method.model}")
            stage.emit(Curve.from_frame(f"compare_{settings.ifs.metric}", curve))
    with runtime.enter_stage("league") as stage:
        return _build_result(context, methods, stage)


def _build_result(
    context: SelectionContext, methods: list[MethodResult], runtime: Runtime
) -> ComparisonResult:
    cohort, seed, rule = context.cohort, context.seed, context.settings.ifs
    reference, ordered = methods[0], leaderboard.sort_by_score(methods)
    best, fold_count = ordered[0], len(reference.nested.splits.outer)
    selected = [leaderboard.select_method_within_fold(methods, fold) for fold in range(fold_count)]
    nested = replace(
        best.nested,
        held_out=leaderboard.score_selected_methods(selected),
        signatures=[method.nested.signatures[fold] for fold, method in enumerate(selected)],
    )
    evaluation = evaluate_against_baselines(
        context, nested.held_out, best.pipeline, best.nested, runtime.to_silent()
    )
    peaks = [method.published.peak.summarize_metrics() for method in methods if method.published]
    curves = {(m.ranker, m.model): join_curves(m.curve, m.published) for m in methods}

    by_ranker = {method.ranker: method for method in methods if method.model == reference.model}
    rankings = {name: method.ranking for name, method in by_ranker.items()}
    ranks = get_feature_ranks(rankings, best.ranking.order).add_prefix("rank_")
    ranking = build_ranking_table(context, best.ranking, best.nested).join(ranks)
    cross_ranks, overlaps = build_agreement_tables(cohort.features, list(by_ranker.values()))
    method_of_row = [selected[fold] for fold in nested.held_out.predictions.fold.tolist()]
    caveats = list_artefact_caveats(evaluation["technical"], cohort.outcome.headline_metric)
    for method in by_ranker.values():
        caveats += list_selection_caveats(rule, method.ranking, method.nested, method.size)
    return ComparisonResult(
        **evaluation,
        published_protocol=max(
            peaks, key=lambda peak: peak[cohort.outcome.prediction_metric], default={}
        ),
        league=leaderboard.build_leaderboard(ordered, reference, selected, seed, runtime),
        curves=pd.concat(curves, names=["ranker", "model"]).reset_index(),
        cross_ranks=cross_ranks,
        overlaps=overlaps,
        signature=ranking.head(best.size),
        ranking=ranking,
        predictions=build_held_out_table(cohort, nested).assign(
            ranker=[method.ranker for method in method_of_row],
            model=[method.model for method in method_of_row],
        ),
        notes=[*cohort.notes, *list_screening_notes(reference.ranking)],
        caveats=list(dict.fromkeys(caveats)),
        seconds=runtime.seconds,
        cohort=cohort,
        method_results=methods,
        best_method=best,
    )
