"""Kaplan-Meier curves, and the sections that show them."""

from collections.abc import Mapping
from functools import partial
from math import ceil

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tbio.report.figures import FIGURE_WIDTH, assign_colours, create_panels, truncate_label
from tbio.report.page import Section
from tbio.report.verdict import SIGNIFICANCE
from tbio.studies.prognosis import MEDIAN_GROUPS, Prognosis

_GROUP_COLOURS = assign_colours(MEDIAN_GROUPS)
_PANELS_PER_ROW = 5
_MAX_PANELS = 50
_MAX_STEPS, _MAX_SMALL_PANEL_STEPS = 400, 60
_PANEL_HEIGHT, _MARGIN = 1.2, 0.54  # inches
_MEDIAN_SPLIT_METHOD = (
    "Patients above the median are compared with the rest by the log-rank test. The hazard ratio "
    "is high over low, from observed and expected events. Ticks mark censoring."
)


def describe_score_survival(prognosis: Prognosis, score: str) -> str:
    """Describe the log-rank test of a score; of several, the best after Bonferroni correction."""
    best, count = prognosis.tests.sort_values("p_value").iloc[0], len(prognosis.tests)
    p_value = min(best["p_value"] * count, 1)
    if np.isnan(p_value):
        return f"The {score} {best['feature']} does not split the patients into two groups."
    verb = "bears" if p_value <= SIGNIFICANCE else "is not shown to bear"
    correction = f", corrected for {count} classes" if count > 1 else ""
    return (
        f"The {score} {best['feature']} {verb} on survival: hazard ratio "
        f"{best['hazard_ratio']:.2f} above its median, log-rank p = {p_value:.2g}{correction}."
    )


def build_score_survival_section(prognosis: Prognosis, heading: str, text: list[str]) -> Section:
    """Show one large panel for a single score, or small ones for several."""
    tests = prognosis.tests
    plot = partial(_plot_survival_panels, prognosis, {name: name for name in tests["feature"]})
    if len(tests) == 1:
        title = f"{truncate_label(tests['feature'].item())}: p = {tests['p_value'].item():.2g}"
        plot = partial(plot_risk_groups, prognosis.curves, prognosis.time_name, title)
    paragraphs = [*text, _MEDIAN_SPLIT_METHOD]
    return Section(heading, paragraphs, ("survival_score", plot), _format_tests(tests))


def build_gene_survival_section(prognosis: Prognosis, labels: "pd.Series[str]") -> Section:
    tests = prognosis.tests.sort_values("p_value", kind="stable")
    titles = {name: labels[name] for name in tests["feature"].head(_MAX_PANELS)}
    text = (
        f"Split at its own median, {(tests['p_value'] < SIGNIFICANCE).sum()} of the {len(tests)} "
        f"features have p < 0.05, and {(tests['fdr'] < SIGNIFICANCE).sum()} a false discovery "
        "rate below 0.05. A gene that follows the label inherits the label's link to survival, so "
        "these tests do not show that it adds to the label."
    )
    if len(titles) < len(tests):
        text += f" The figure shows the {len(titles)} smallest p-values."
    figure = "survival_genes", partial(_plot_survival_panels, prognosis, titles)
    return Section("Survival by gene", [text], figure, _format_tests(tests))


def format_median_time(time: float, spec: str = "g") -> str:
    return "not reached" if np.isnan(time) else format(time, spec)


def _format_tests(tests: pd.DataFrame) -> pd.DataFrame:
    medians = tests[["median_low", "median_high"]].map(format_median_time)
    hidden = ["chi_squared", *(["feature"] if "gene" in tests else [])]
    return tests.assign(**medians).drop(columns=hidden)


def plot_risk_groups(curves: pd.DataFrame, time_name: str, title: str = "Held-out risk") -> Figure:
    """Plot the Kaplan-Meier curves of the two groups, above their numbers at risk."""
    figure, (axes, counts) = create_panels(3.9, 2, 1, width=5, sharex=True, height_ratios=[7, 1])
    max_time = curves["time"].to_numpy().max(initial=0)
    times = [time for time in MaxNLocator(7).tick_values(0, max_time) if 0 <= time <= max_time]
    _draw_curves(axes, curves, bands=True)
    axes.set(xlabel=truncate_label(time_name), ylabel="Event-free fraction", xticks=times)
    axes.set(title=title, xlim=(-0.04 * max_time, 1.03 * max_time or 1))
    axes.tick_params(labelbottom=True)
    axes.legend()
    for row, (group, colour) in enumerate(_GROUP_COLOURS.items()):
        curve = curves[curves["group"] == group]
        for time in times:
            at_risk = curve["at_risk"][curve["time"] >= time].to_numpy().max(initial=0)
            counts.text(time, row, f"{at_risk:.0f}", color=colour, ha="center", va="center", size=8)
    counts.set_yticks([0, 1], MEDIAN_GROUPS, size=8)
    counts.set(ylim=(1.5, -0.5), frame_on=False)
    counts.set_title("Number at risk", loc="left", size=8, pad=2)
    counts.tick_params(length=0, labelbottom=False)
    return figure


def _plot_survival_panels(prognosis: Prognosis, titles: Mapping[str, str]) -> Figure:
    """Plot a small panel for each feature on a fixed grid, since constrained layout is slow."""
    column_count = min(len(titles), _PANELS_PER_ROW)
    height = _PANEL_HEIGHT * ceil(len(titles) / column_count) + 1.25 * _MARGIN
    width = FIGURE_WIDTH * (max(column_count, 2) + 0.4) / (_PANELS_PER_ROW + 0.4)
    grid = {"left": _MARGIN / width, "right": 0.99, "wspace": 0.12, "hspace": 0.45}
    grid |= {"top": 1 - _MARGIN / height, "bottom": 0.85 * _MARGIN / height}
    figure, panels = create_panels(height, len(titles), column_count, width, gridspec_kw=grid)
    figure.set_layout_engine("none")
    curves, p_values = prognosis.curves, prognosis.tests.set_index("feature")["p_value"]
    size = min(7, 145 / max(len(truncate_label(title)) for title in titles.values()))
    for index, (axes, name) in enumerate(zip(panels, titles, strict=True)):
        _draw_curves(axes, curves[curves["feature"] == name], bands=False)
        title = f"{truncate_label(titles[name])}\np = {p_values[name]:.2g}"
        axes.set_title(title, size=size, pad=2)
        axes.set_xlim(0, 1.02 * curves["time"].max() or 1)
        axes.set_yticks([] if index % column_count else [0, 0.5, 1])
        axes.xaxis.set_major_locator(MaxNLocator(3))
        axes.tick_params(labelsize=7)
    for axes in panels[:-column_count]:
        axes.set_xticks([])
    lines = list(panels[0].lines)
    figure.legend(lines, MEDIAN_GROUPS[: len(lines)], loc="upper center", ncols=2, borderaxespad=0)
    figure.supxlabel(truncate_label(prognosis.time_name), y=0.05 / height)
    figure.supylabel("Event-free fraction", x=0.005)
    return figure


def _draw_curves(axes: Axes, curves: pd.DataFrame, *, bands: bool) -> None:
    for group, steps in curves.groupby("group", sort=False):
        colour, patient_count = _GROUP_COLOURS[str(group)], steps["at_risk"].iloc[0]
        label = f"{group} ({patient_count:.0f} patients)"
        curve = _downsample_curve(steps, _MAX_STEPS if bands else _MAX_SMALL_PANEL_STEPS)
        time, survival = np.r_[0, curve["time"]], np.r_[1, curve["survival"]]
        (line,) = axes.step(time, survival, "-|", where="post", color=colour, label=label, mew=0.6)
        line.set(markevery=np.r_[False, curve["censored"] > 0], lw=0.9, ms=3)
        if bands:
            line.set(lw=1.4, ms=5)
            lower, upper = (np.r_[1, curve[end]] for end in ("lower", "upper"))
            axes.fill_between(time, lower, upper, step="post", color=colour, alpha=0.12, lw=0)
    axes.set_ylim(0, 1.04)


def _downsample_curve(curve: pd.DataFrame, max_steps: int) -> pd.DataFrame:
    """Merge steps into ``max_steps`` time bins, to bound the size of the SVG."""
    if len(curve) <= max_steps:
        return curve
    bins = curve.groupby(pd.cut(curve["time"], max_steps, labels=False))
    return bins.tail(1).assign(censored=bins["censored"].sum().to_numpy())
