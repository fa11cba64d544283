"""The tables, notes and caveats of a selected signature."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from tbio.data.cohort import Cohort
from tbio.data.ranking import Ranking
from tbio.evaluation.nested import NestedSelection
from tbio.evaluation.published import PublishedProtocol
from tbio.kernels.statistics.moderated import compute_group_means
from tbio.kernels.statistics.moments import count_block_items
from tbio.predictor.predictions import build_prediction_table
from tbio.settings.signature import SizeRule
from tbio.studies.selection.context import SelectionContext


def build_ranking_table(
    context: SelectionContext, ranking: Ranking, nested: NestedSelection, **details: Any
) -> pd.DataFrame:
    """Return all features, best first. ``details`` are further columns, in feature order."""
    features = context.cohort.features
    selection_counts = torch.cat(nested.signatures).bincount(minlength=len(features)).numpy()
    table = features.assign(
        feature=features.index,
        score=ranking.scores.numpy(),
        stability=selection_counts / len(nested.signatures),
        **_summarize_effects(context),
        **details,
    )
    table = table.iloc[ranking.order.numpy()].assign(rank=range(1, len(table) + 1))
    leading_columns = ["rank", "feature", "gene", "score"]
    return table[
        [*leading_columns, *table.columns.drop([*leading_columns, "measured"])]
    ].reset_index(drop=True)


def _summarize_effects(context: SelectionContext) -> dict[str, NDArray[Any]]:
    """Return the direction and size of each feature's univariate association with the outcome."""
    data = context.data
    if len(context.cohort.classes):
        return _compare_class_means(context)
    associations = data.outcome.compute_associations(data.x).double().cpu().numpy()
    if data.outcome.kind == "survival":
        return {"cox_z": associations * len(data.y) ** 0.5}
    return {"correlation": associations}


def _compare_class_means(context: SelectionContext) -> dict[str, NDArray[Any]]:
    """Return each feature's class with the highest mean, and the range of its class means."""
    data, classes = context.data, context.cohort.classes
    blocks = data.x.split(count_block_items(data.x, len(data.x)), dim=1)
    means = np.hstack([compute_group_means(x, data.y, len(classes)).cpu() for x in blocks])
    return {
        "highest_in": classes[np.nan_to_num(means, nan=-np.inf).argmax(0)],
        "log2_difference": np.fmax.reduce(means) - np.fmin.reduce(means),
    }


def build_held_out_table(cohort: Cohort, nested: NestedSelection) -> pd.DataFrame:
    predictions = nested.held_out.predictions
    fold = predictions.fold.numpy()
    outcome, predicted = predictions.outcome, predictions.predicted.numpy()
    table = pd.DataFrame({outcome.prediction_name: predicted})
    if len(cohort.classes):
        probabilities = nested.held_out.probabilities.numpy()
        table = build_prediction_table(probabilities, cohort.classes, predicted)
    table.insert(0, "id", cohort.rows[predictions.rows.numpy()])
    return table.assign(
        **outcome.to_columns(cohort.classes),
        **nested.splits.get_fold_numbers(fold),
        n_features=np.array([len(signature) for signature in nested.signatures])[fold],
    )


def join_curves(held_out: pd.DataFrame, published: PublishedProtocol | None) -> pd.DataFrame:
    curves = [published.curve.add_prefix("published_")] if published else []
    return pd.concat([held_out.add_prefix("held_out_"), *curves], axis=1)


def list_screening_notes(ranking: Ranking) -> list[str]:
    feature_count = len(ranking.order)
    if ranking.n_usable == feature_count:
        return []
    return [
        f"{feature_count - ranking.n_usable:,} of {feature_count:,} features are mostly missing or "
        "too rarely counted, and are left out of the final ranking."
    ]


def list_selection_caveats(
    rule: SizeRule, ranking: Ranking, nested: NestedSelection, size: int
) -> list[str]:
    """Return the rankers' caveats, and one if ``size`` is below a fixed size."""
    rankings = [*nested.rankings, ranking]
    counts = Counter(ranking.caveat for ranking in rankings if ranking.caveat)
    caveats = [
        f"In {count} of the {len(rankings)} rankings, {caveat}." for caveat, count in counts.items()
    ]
    if rule.fixed_size and size < rule.fixed_size:
        caveats.append(f"{rule.fixed_size} features were asked for, but only {size} can be used.")
    return caveats
