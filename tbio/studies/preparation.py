"""The cohort and the pipeline that the signature and comparison studies start from."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from tbio.data.cohort import Cohort, prepare_cohort
from tbio.data.dataset import MAX_MISSING_FRACTION
from tbio.data.named_features import find_named_columns
from tbio.data.splits import check_folds
from tbio.data.targets import Target
from tbio.errors import DataError, InputError, format_preview
from tbio.evaluation.nested import SignaturePipeline
from tbio.evaluation.size import adapt_rule_to_formula, list_candidate_sizes
from tbio.models.base import create_classifier
from tbio.models.linear import LinearModel
from tbio.rankers.base import create_ranker
from tbio.rankers.distill import Distill
from tbio.settings.signature import SelectionSettings


def prepare_validated_cohort(
    X: ArrayLike, y: Target, settings: SelectionSettings, **arguments: Any
) -> Cohort:
    """Return `prepare_cohort`, if it has patients for the folds and features to rank."""
    cohort = prepare_cohort(X, y, **arguments, **vars(settings.data))
    check_folds(cohort.outcome, cohort.patients, cohort.classes.tolist(), settings.cv.folds)
    data, values = cohort.to_dataset("cpu"), cohort.values
    missing_counts = torch.from_numpy(np.isnan(values).sum(0))
    is_usable = data.find_usable_columns(data.all_rows_mask, missing_counts)[0].numpy()
    if not (is_usable & (np.fmin.reduce(values) < np.fmax.reduce(values))).any():
        raise DataError(
            f"No feature can be used: each is constant, missing in over {MAX_MISSING_FRACTION:.0%} "
            "of the samples, or too rarely counted. Check the matrix and `scale`."
        )
    return cohort


def find_forced_columns(cohort: Cohort, settings: SelectionSettings) -> tuple[int, ...]:
    """Return the columns of ``force_features``, if the other settings allow them."""
    features, rule = cohort.features, settings.ifs
    spellings = features.index, features["measured"], cohort.symbols
    columns = find_named_columns(settings.force_features, spellings, "force_features")
    if len(empty := features.index[columns][np.isnan(cohort.values[:, columns]).all(0)]):
        raise InputError(
            f"`force_features` names {format_preview(empty)}, which is excluded or has no values."
        )
    if len(columns) > (rule.fixed_size or rule.max_features):
        limit = f"size={rule.size}" if rule.fixed_size else f"max_features={rule.max_features}"
        raise InputError(f"`force_features` covers {len(columns)} features, more than `{limit}`.")
    return tuple(columns)


def build_pipeline(
    cohort: Cohort, ranker: Any, model: Any, settings: SelectionSettings
) -> SignaturePipeline:
    """Return unfitted copies of a ranker and a model, and the sizes that they try."""
    rule, grid = settings.ifs, settings.ifs.grid
    model, ranker = (
        settings.resolve_method("model", model),
        settings.resolve_method("ranker", ranker),
    )
    classifier = create_classifier(model, cohort.classes, balance=settings.balance_classes)
    ranker = create_ranker(ranker)
    ranker.check_outcome(cohort.outcome)
    classifier.check_outcome(cohort.outcome)
    if grid == "auto" and not classifier.shares_work_between_sizes:
        grid = "round"
    min_size = len(find_forced_columns(cohort, settings))
    if isinstance(classifier, LinearModel):
        rule = adapt_rule_to_formula(rule, cohort.outcome, cohort.patients)
        if rule.fixed_size != 1 and cohort.to_dataset("cpu").resolve_zero_sum(classifier.zero_sum):
            min_size = max(min_size, min(2, rule.max_features))
    max_size = min(max(rule.max_features, rule.fixed_size or 0, min_size), len(cohort.features))
    sizes = list_candidate_sizes(max_size, grid, len(cohort.rows), rule.fixed_size)
    if min_size > 1:
        sizes = (min(min_size, max_size), *(size for size in sizes if size > min_size))
    if isinstance(ranker, Distill):
        ranker.fill_defaults(picks=max_size)
    return SignaturePipeline(ranker, classifier, sizes, rule, settings.balance_classes)
