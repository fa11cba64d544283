"""Discrimination, calibration, net benefit, the confusion matrix and accuracy by subgroup."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray

from tbio.evaluation.intervals import compute_confidence_intervals
from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.evaluation.predictions import FoldPredictions
from tbio.report.axes import draw_calibration, draw_decision_curve, draw_roc
from tbio.report.figures import FIGURE_WIDTH, create_panels
from tbio.report.page import Section
from tbio.report.patients import collect_variables
from tbio.report.scored import ScoredCohort, ScoredResult, build_risk_predictions
from tbio.report.verdict import join_sentences
from tbio.studies.signature.result import SignatureResult

_MIN_SUBGROUP_PATIENTS = 10
_CURVE_METHOD = (
    "The calibration curve compares predicted and observed risks in groups of equal size; the "
    "diagonal is ideal, and bars are 95% intervals. The decision curve gives the net benefit of "
    "treating those above a risk threshold, in true positives per sample: the signature is of use "
    "where it lies above treating all (dashed) and treating none (dotted)."
)


def build_performance_sections(result: ScoredResult, scored: ScoredCohort) -> Iterator[Section]:
    """Yield the sections that apply to the outcome and to the metrics of ``result``."""
    yield from _build_curve_sections(result)
    predictions, outcome = scored.predictions, scored.outcome
    if "accuracy" in result.held_out:
        text = (
            "Rows are true classes, and columns are predicted ones. The rates are for the row's "
            "class against the rest. The positive and negative predictive values (PPV, NPV) hold "
            "at this cohort's class frequencies only."
        )
        if len(predictions.rows.unique()) < len(predictions.rows):
            text += " A sample counts once in each repeat of the cross-validation."
        labels = predictions.y.numpy(), predictions.predicted.numpy()
        table = build_confusion_table(*labels, result.classes)
        yield Section("Confusion matrix", [text], table=table)
    metrics = dict.fromkeys([outcome.headline_metric, outcome.prediction_metric])
    if rows := [*_score_subgroups(scored, [name for name in metrics if name in result.held_out])]:
        text = (
            "The same predictions, scored within each subgroup, with 95% intervals. A measurement "
            f"is split at its median. A blank is undefined, or has under {_MIN_SUBGROUP_PATIENTS} "
            "patients. Some subgroups will differ by chance."
        )
        table = pd.DataFrame(rows).rename(columns=METRIC_NAMES)
        yield Section("Accuracy by subgroup", [text], table=table)


def _build_curve_sections(result: ScoredResult) -> Iterator[Section]:
    is_internal, risks = isinstance(result, SignatureResult), build_risk_predictions(result)
    risk_panels = [draw_calibration, draw_decision_curve] if risks else []
    if "r2" in result.held_out:
        text = (
            "Each point is a held-out prediction, and the dotted line is perfect calibration. "
            "Predictions shrink towards the mean as far as the signature is uncertain."
        )
        figure = "predicted_observed", partial(_plot_curves, result, draw_calibration)
        yield Section("Predicted against observed", [text], figure)
    elif "auroc" in result.held_out:
        text = join_sentences(
            "ROC curves are averaged over the folds; leave-one-out pools its scores." * is_internal,
            "Each class stands against the rest." * (len(result.classes) > 2),
        )
        heading = "ROC, calibration and decision curves" if risks else "ROC curve"
        figure = "roc", partial(_plot_curves, result, draw_roc, *risk_panels)
        yield Section(heading, [text, _CURVE_METHOD if risks else ""], figure)
    elif risks:
        source = "each fold's training patients" if is_internal else "the training cohort"
        text = (
            f"The risk is that of an {next(iter(risks))}, near the median event time, with the "
            f"baseline hazard of {source}. Observed risks are Kaplan-Meier estimates."
        )
        figure = "calibration", partial(_plot_curves, result, *risk_panels)
        yield Section("Calibration and decision curves", [_CURVE_METHOD, text], figure)


def _plot_curves(result: ScoredResult, *draw_functions: Callable[..., None]) -> Figure:
    """Plot a square panel for each of ``draw_functions``, with its legend below it."""
    is_multiclass, count = len(result.classes) > 2, len(draw_functions)
    side = FIGURE_WIDTH / max(count, 2)
    legend_height = 0.18 * (1 + (len(result.classes) + 2) // 3) if is_multiclass else 0.5
    figure, panels = create_panels(side + legend_height, count, width=side * count)
    for draw, axes in zip(draw_functions, panels, strict=True):
        draw(axes, result)
        axes.set_aspect("auto")
        if legend := axes.get_legend():
            legend.remove()
            title = legend.get_title().get_text()
            if not is_multiclass:
                axes.legend(title=title, loc="upper center", bbox_to_anchor=(0.5, -0.5 / side))
            elif draw is draw_roc:
                figure.legend(title=title, loc="outside lower center", ncols=3)
    return figure


def build_confusion_table(
    y: NDArray[np.intp], predicted: NDArray[np.intp], classes: NDArray[Any]
) -> pd.DataFrame:
    """Return the counts, and each class's rates, which are NaN where undefined."""
    cells = np.bincount(y * len(classes) + predicted, minlength=len(classes) ** 2)
    counts = cells.reshape(len(classes), -1)
    positives, calls, correct = counts.sum(1), counts.sum(0), pd.Series(counts.diagonal())
    true_negatives = correct + len(y) - positives - calls
    table = pd.DataFrame(counts, columns=[f"Predicted {name}" for name in classes])
    table.insert(0, "True class", classes.astype(str))
    return table.assign(
        Sensitivity=correct / positives,
        Specificity=true_negatives / (len(y) - positives),
        PPV=correct / calls,
        NPV=true_negatives / (len(y) - calls),
    )


def _score_subgroups(scored: ScoredCohort, metrics: list[str]) -> Iterator[dict[str, object]]:
    """Yield ``metrics`` for each level of each covariate and batch that has predictions."""
    predictions = scored.predictions
    for variable in collect_variables(scored):
        if isinstance(variable.dtype, pd.CategoricalDtype):
            masks = {str(level): variable == level for level in variable.cat.categories}
        else:
            median = variable.median()
            masks = {f"≤ {median:.4g}": variable <= median, f"> {median:.4g}": variable > median}
        for level, mask in [*masks.items(), ("missing", variable.isna())]:
            subset = predictions.select_rows(torch.tensor(mask.to_numpy())[predictions.rows])
            if count := len(scored.patients[subset.rows].unique()):
                cells = dict.fromkeys(metrics, "")
                if count >= _MIN_SUBGROUP_PATIENTS:
                    cells |= _format_metrics(subset, scored.patients, metrics)
                yield {"Subgroup": f"{variable.name}: {level}", "Patients": count, **cells}


def _format_metrics(
    subset: FoldPredictions, patients: torch.Tensor, metrics: list[str]
) -> dict[str, str]:
    subset = replace(subset, fold=subset.fold.unique(return_inverse=True)[1])
    metrics = [name for name in metrics if subset.outcome.is_comparable or name == "accuracy"]
    if not metrics:
        return {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # undefined metrics
        values = subset.summarize_metrics()
        intervals = compute_confidence_intervals(subset, patients, seed=0)
    return {
        name: "{:.2f} ({:.2f} to {:.2f})".format(values[name], *intervals[name])
        for name in metrics
        if np.isfinite(values[name])
    }
