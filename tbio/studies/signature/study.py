"""`find_signature` and its stages."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from tbio.data.gene_names import MatchedGenes
from tbio.data.measured_genes import Symbols
from tbio.data.ranking import Ranking
from tbio.data.targets import Target
from tbio.evaluation.nested import SignaturePipeline
from tbio.evaluation.published import score_as_published
from tbio.execution.runtime import Curve, Runtime
from tbio.io.gene_lists import GeneList
from tbio.io.gene_names import Names
from tbio.io.gene_sets import GeneSetsLike
from tbio.io.network import NetworkLike
from tbio.rankers.base import create_ranker
from tbio.rankers.listed import ListedFirst
from tbio.settings.signature import SignatureSettings
from tbio.studies.compare.methods import Methods, resolve_alternatives
from tbio.studies.compare.study import run_comparison
from tbio.studies.entry import define_study
from tbio.studies.explain.inputs import prepare_explanation_inputs
from tbio.studies.explain.study import build_explanation
from tbio.studies.preparation import build_pipeline
from tbio.studies.selection.baselines import evaluate_against_baselines, list_artefact_caveats
from tbio.studies.selection.context import SelectionContext, prepare_context
from tbio.studies.selection.tables import (
    build_held_out_table,
    build_ranking_table,
    join_curves,
    list_screening_notes,
    list_selection_caveats,
)
from tbio.studies.signature.batches import (
    check_batches,
    correct_context,
    draw_headline_splits,
    select_on_splits,
)
from tbio.studies.signature.confounders import check_covariates
from tbio.studies.signature.listed_genes import find_listed_columns
from tbio.studies.signature.permutations import compute_permutation_p_value
from tbio.studies.signature.predictor import fit_predictor
from tbio.studies.signature.reliability import assess_reliability
from tbio.studies.signature.result import SignatureResult
from tbio.studies.signature.survival import analyze_survival


@define_study(SignatureSettings)
def find_signature(
    X: ArrayLike,
    y: Target,
    ranker: Any = None,
    model: Any = None,
    groups: ArrayLike | None = None,
    *,
    tissues: ArrayLike | None = None,
    genes: Symbols = None,
    gene_list: GeneList | None = None,
    names: Names = None,
    batches: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
    gene_sets: GeneSetsLike | None = None,
    network: NetworkLike | None = None,
    time: ArrayLike | None = None,
    event: ArrayLike | None = None,
    event_label: object = None,
    rankers: Methods = None,
    models: Methods = None,
    settings: SignatureSettings,
    runtime: Runtime,
) -> SignatureResult:
    """Find a small set of features that predicts ``y``, scored by nested cross-validation.

    Parameters
    ----------
    X, y : array-like
        Samples in rows, and their classes, `Survival` or `Continuous`. Series are matched by id.
    ranker, model : estimator or str, default="distill", "ridge"
        Estimators of tbio or scikit-learn, or registered names.
    groups : array-like or "none", default=None
        Each sample's patient, whose samples share a fold; by default inferred from TCGA barcodes.
    tissues : array-like, default=None
        Each sample's tissue, to combine a patient's samples into one row.
    genes : Series or mapping, default=None
        Gene symbols by feature name.
    gene_list : list or path, default=None
        Genes to evaluate instead of ranking.
    batches : array-like, default=None
        Each sample's batch, to correct, and to leave out in turn for ``held_out``.
    covariates : DataFrame, default=None
        Clinical variables, to score alone and with the signature.
    names, gene_sets, network, time, event, event_label : default=None
        As for `explain_signature`; they fill ``result.explanation``. NetRank uses ``network``.
    rankers, models : list or dict, default=None
        Alternatives to ``ranker`` and ``model``; they fill ``result.comparison``.

    Returns
    -------
    SignatureResult

    Examples
    --------
    >>> import tbio
    >>> result = tbio.find_signature(*tbio.load_golub(), size=5, max_features=5, random_draws=5)
    >>> len(result.signature), result.held_out["auroc"] > 0.9
    (5, True)
    """
    # Every input is validated here, before any ranking.
    with runtime.enter_stage("preparing"):
        context = prepare_context(
            X, y, settings, runtime,
            groups=groups, tissues=tissues, genes=genes, batches=batches, covariates=covariates,
        )  # fmt: skip
        context = correct_context(context) if settings.correct_batches else context
        cohort = context.cohort
        inputs = prepare_explanation_inputs(
            cohort, gene_sets, network, names, time, event, event_label
        )
        alternatives = resolve_alternatives(
            ranker, model, rankers, models, settings, inputs.network
        )
        ranker = create_ranker(settings.resolve_method("ranker", ranker), network=inputs.network)
        pipeline, listed = _build_signature_pipeline(context, ranker, model, gene_list, names)
    with runtime.enter_stage("ranking all samples") as stage:
        ranking = pipeline.ranker.fit_dataset(context.data, stage)
    result = replace(_evaluate_pipeline(context, pipeline, ranking, runtime), listed=listed)
    nested = result.nested
    with runtime.enter_stage("reliability") as stage:
        size = len(result.signature)
        reliability = assess_reliability(context, settings, pipeline.ranker, size, stage)
    result = replace(
        result,
        reliability=reliability,
        ranking=reliability.annotate_ranking(result.ranking, ranking.order),
        signature=reliability.annotate_ranking(result.signature, ranking.order[:size]),
    )
    if settings.permutations:
        with runtime.enter_stage("label permutations") as stage:
            observed, count = result.held_out[result.headline_metric], settings.permutations
            p_value = compute_permutation_p_value(context, pipeline, observed, count, stage)
        result = replace(result, p_value=p_value)
    if cohort.batches is not None:
        with runtime.enter_stage("batches") as stage:
            batch = check_batches(context, pipeline, nested, stage)
        result = replace(result, batch=batch, baselines=result.baselines | {"batch": batch.alone})
    if cohort.covariates is not None:
        with runtime.enter_stage("covariates") as stage:
            check = check_covariates(context, nested, stage)
        baselines = result.baselines | {"covariates": check.alone}
        result = replace(result, covariates=check, baselines=baselines)
    if cohort.outcome.kind == "survival":
        with runtime.enter_stage("hazard ratios"):
            survival = analyze_survival(cohort, nested)
        predictions = result.predictions.assign(risk_group=survival.risk_groups)
        result = replace(result, survival=survival, predictions=predictions)
    with runtime.enter_stage("explaining") as stage:
        explanation = build_explanation(
            result, inputs, settings.explain, context.seed, stage.to_silent()
        )
    result = replace(result, explanation=explanation, notes=[*result.notes, *explanation.notes])
    if alternatives:
        known = {pipeline.ranker: [*nested.rankings, ranking]}
        comparison = run_comparison(context, nested.splits, *alternatives, known, runtime)
        result = replace(result, comparison=comparison)
    return result


def _build_signature_pipeline(
    context: SelectionContext, ranker: Any, model: Any, gene_list: GeneList | None, names: Names
) -> tuple[SignaturePipeline, MatchedGenes | None]:
    """Return the pipeline; with ``gene_list``, one that selects exactly the matched genes."""
    if gene_list is None:
        return build_pipeline(context.cohort, ranker, model, context.settings), None
    listed, columns = find_listed_columns(context.cohort, gene_list, names)
    settings = context.settings.with_keywords({"size": len(columns)})
    pipeline = build_pipeline(context.cohort, ListedFirst(columns), model, settings)
    return replace(pipeline, sizes=(len(columns),)), listed


def _evaluate_pipeline(
    context: SelectionContext, pipeline: SignaturePipeline, ranking: Ranking, runtime: Runtime
) -> SignatureResult:
    """Score both protocols and the baselines, and fit the final model on ``ranking``."""
    cohort, data = context.cohort, context.data
    with runtime.enter_stage("published protocol") as stage:
        published = score_as_published(
            pipeline, data, ranking, context.settings.cv.published_folds, context.seed, stage
        )
    if published:
        runtime.emit(Curve.from_frame("ifs_published_protocol", published.curve))

    nested = select_on_splits(
        context, pipeline, draw_headline_splits(context, cohort.outcome), runtime
    )
    candidate, curve = nested.select_final(pipeline, ranking)
    size = pipeline.sizes[candidate.index]
    runtime.emit(Curve.from_frame("ifs_held_out", curve))

    with runtime.enter_stage("baselines") as stage:
        evaluation = evaluate_against_baselines(context, nested.held_out, pipeline, nested, stage)
    with runtime.enter_stage("final model") as stage:
        predictor = fit_predictor(cohort, pipeline, nested, ranking.order[:size], candidate, stage)
    table = build_ranking_table(context, ranking, nested, **pipeline.ranker.get_feature_details())
    return SignatureResult(
        **evaluation,
        published_protocol=published.peak.summarize_metrics() if published else {},
        signature=table.head(size).assign(**predictor.get_formula_columns()),
        ranking=table,
        ifs=join_curves(curve, published),
        predictions=build_held_out_table(cohort, nested),
        predictor=predictor,
        notes=[*cohort.notes, *list_screening_notes(ranking)],
        caveats=[
            *list_artefact_caveats(evaluation["technical"], cohort.outcome.headline_metric),
            *list_selection_caveats(pipeline.size_rule, ranking, nested, size),
        ],
        seconds=runtime.seconds,
        cohort=cohort,
        pipeline=pipeline,
        nested=nested,
        published=published,
    )
