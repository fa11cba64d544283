"""The main plots of a result, on given axes: for the report, and for ``result.plot_*``."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tbio.errors import InputError
from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.evaluation.risks import RiskPredictions
from tbio.report import figures
from tbio.report.figures import DASHED, DOTTED, truncate_label
from tbio.report.page import STYLE
from tbio.report.scored import ScoredResult, build_risk_predictions, get_predictions, list_positives
from tbio.report.verdict import INTERNAL, LEAKY
from tbio.studies.signature.result import SignatureResult

if TYPE_CHECKING:
    from tbio.studies.compare.study import ComparisonResult
    from tbio.studies.consensus.study import ConsensusResult
    from tbio.studies.prioritize.study import PrioritizationResult
    from tbio.studies.sequence.study import SequenceResult

COHORT_LABELS = {
    "held_out": "Held out",
    "random": "Degree-matched random genes",
    "hubs": "Hubs",
    "correlation": "Correlation consensus",
}
SEQUENCE_LABELS = {
    "held_out": "Held out",
    "majority": "Majority class",
    "length": "Length alone",
    "length_gc": "Length and GC content",
}
MAX_MARKED_SIZES = 19
_MAX_ORDINAL_LEVELS = 10
_THRESHOLDS = np.arange(1, 100) / 100


def plot_result(draw: Callable[[Axes, Any], None], result: object, axes: Axes | None) -> Axes:
    """Call ``draw`` on ``axes``, or on a new figure of pyplot, which notebooks display."""
    from matplotlib import pyplot

    # A notebook's backend sets its rcParams with the first figure, and the context would undo that.
    figure = axes.figure if axes else pyplot.figure(layout="constrained")
    with mpl.rc_context(STYLE):
        axes = axes or figure.subplots()
        draw(axes, result)
    return axes


def draw_roc(axes: Axes, result: ScoredResult) -> None:
    """Draw the held-out ROC curve of the positive class, or of each class against the rest."""
    if "auroc" not in result.held_out:
        raise InputError("A ROC curve needs an outcome of classes, and samples of at least two.")
    for name, label in list_positives(result):
        figures.draw_roc_curve(axes, name, get_predictions(result), label)
    figures.label_roc_axes(axes)


def draw_calibration(axes: Axes, result: ScoredResult) -> None:
    """Draw observed against predicted risks or, for a continuous outcome, values."""
    if "r2" in result.held_out:
        _draw_continuous_predictions(axes, result)
        return
    risks_by_name = _require_risks(result)
    for name, risks in risks_by_name.items():
        curve, label = risks.compute_calibration_curve(), truncate_label(name)
        (line,) = axes.plot(curve["predicted"], curve["observed"], "-o", lw=1.2, ms=3, label=label)
        if len(risks_by_name) == 1:
            axes.vlines(curve["predicted"], curve["low"], curve["high"], line.get_color(), lw=0.8)
    axes.plot([0, 1], [0, 1], **DOTTED)
    axes.set(xlabel="Predicted risk", ylabel="Observed risk", aspect="equal")
    axes.legend(loc="upper left")


def draw_decision_curve(axes: Axes, result: ScoredResult) -> None:
    """Draw the net benefit of treating by the signature, of treating all and of treating none."""
    risks_by_name, max_benefit = _require_risks(result), 0.01
    is_single = len(risks_by_name) == 1
    for name, risks in risks_by_name.items():
        benefit = risks.compute_net_benefit(_THRESHOLDS)
        label = "Signature" if is_single else truncate_label(name)
        (line,) = axes.plot(benefit["model"], label=label)
        style = {"label": "Treat all"} if is_single else {"color": line.get_color()}
        axes.plot(benefit["all"], **DASHED | style)
        max_benefit = max(max_benefit, benefit.to_numpy().max())
    axes.axhline(0, label="Treat none", **DOTTED)
    axes.set(xlabel="Risk threshold", ylabel="Net benefit", xlim=(0, 1))
    axes.set_ylim(-0.15 * max_benefit, 1.1 * max_benefit)
    axes.legend()


def _require_risks(result: ScoredResult) -> dict[str, RiskPredictions]:
    if risks_by_name := build_risk_predictions(result):
        return risks_by_name
    raise InputError(
        "This result has no risks to compare with the outcome: the outcome is continuous or "
        "constant, or the cohort was rescaled, after which scores only rank its samples."
    )


def _draw_continuous_predictions(axes: Axes, result: ScoredResult) -> None:
    """Draw the columns ``prediction`` and ``truth``. A few ordinal levels are jittered."""
    x, y = result.predictions[["truth", "prediction"]].to_numpy().T
    levels, name = np.unique(x), truncate_label(result.cohort.outcome_name or "value")
    if 1 < len(levels) <= _MAX_ORDINAL_LEVELS:
        x = x + np.random.default_rng(0).uniform(-0.15, 0.15, len(x)) * np.diff(levels).min()
        axes.set_xticks(levels)
    axes.scatter(x, y, s=9, alpha=0.55, lw=0, rasterized=len(x) > figures.MAX_VECTOR_POINTS)
    axes.plot(levels[[0, -1]], levels[[0, -1]], **DOTTED)
    axes.set(xlabel=f"Observed {name}", ylabel=f"Predicted {name}")


def draw_sizes(axes: Axes, result: SignatureResult, metric: str | None = None) -> None:
    """Draw ``metric``, by default the headline metric, against the size of the signature."""
    metric, size = metric or result.headline_metric, len(result.signature)
    curves = result.ifs.filter([f"held_out_{metric}", f"published_{metric}"])
    marker = "o" if len(curves) <= MAX_MARKED_SIZES else ""
    for column, label, order in zip(curves, (INTERNAL, LEAKY), (3, 2), strict=False):
        axes.plot(curves[column], label=label, lw=1.3, marker=marker, zorder=order)
    baseline = result.baselines["majority"][metric]
    axes.axhline(baseline, label="Trivial baseline", **DOTTED)
    axes.axvline(size, label=f"Chosen size ({size})", **DASHED)
    axes.set(xlabel="Number of features", ylabel=METRIC_NAMES[metric])
    axes.set_ylim(min(curves.min().min(), baseline) - 0.04, 1.02)
    figures.set_log_axis(axes, (1, 2, 5) if curves.index[-1] < 100 else (1,))
    axes.legend()


def draw_league(axes: Axes, result: "ComparisonResult", columns: Sequence[str] = ()) -> None:
    """Draw each method's held-out metric and interval, or else three ``columns``, by model."""
    league = result.league
    colours = league["model"].map(figures.assign_colours(sorted(set(league["model"]))))
    figures.draw_intervals(axes, league[[*columns] or [result.metric, "low", "high"]], [*colours])
    figures.set_row_labels(axes, league["ranker"] + " + " + league["model"], max_length=55)
    axes.set_xlabel(f"Held-out {METRIC_NAMES[result.metric]}")


def draw_cohorts(
    axes: Axes, result: "ConsensusResult", labels: Mapping[str, str] = COHORT_LABELS
) -> None:
    """Draw a row for each cohort, and a marker for each column that ``labels`` names."""
    from tbio.studies.consensus.study import SUCCESS_THRESHOLD

    table = result.performance
    for column, marker, size in zip(labels, "oxD^", (6, 4, 4, 4), strict=False):
        axes.plot(table[column], range(len(table)), marker, label=labels[column], ms=size)
    axes.axvline(SUCCESS_THRESHOLD, **DASHED)
    axes.axvline(0.5, **DOTTED)
    names = [name for metric, name in METRIC_NAMES.items() if metric in set(table["metric"])]
    axes.set(xlabel=", or ".join(names), axisbelow=True)
    axes.grid(axis="y", color="#eeeeee")
    figures.set_row_labels(axes, table["cohort"])
    axes.legend()


def draw_precision_recall(axes: Axes, result: "PrioritizationResult") -> None:
    draw_precision_curves(axes, result.precision_recall, result.baselines["majority"]["auprc"])


def draw_precision_curves(axes: Axes, precisions: pd.DataFrame, prevalence: float) -> None:
    """Draw one curve for each column of ``precisions``, which is indexed by recall."""
    for label, precision in precisions.items():
        axes.plot(precision, label=label)
    axes.axhline(prevalence, label="Chance", **DOTTED)
    axes.set(xlabel="Recall", ylabel="Precision", ylim=(0, 1.02))
    axes.legend()


def draw_sequence_roc(axes: Axes, result: "SequenceResult") -> None:
    """Draw the ROC curves of the model, of the baselines and of the user's predictors."""
    for name, predictions in result.curves.items():
        figures.draw_roc_curve(axes, SEQUENCE_LABELS[name], predictions)
    for name, predictions in result.other_curves.items():
        figures.draw_roc_curve(axes, f"{name} (given)", predictions)
    figures.label_roc_axes(axes)
