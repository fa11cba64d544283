"""The figure of sample quality: totals, missing values and principal components."""

from functools import partial
from itertools import batched, cycle, product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from tbio.data.calibration import Floats
from tbio.report.figures import MAX_VECTOR_POINTS, create_panels, truncate_label
from tbio.report.outcomes import group_rows
from tbio.report.page import COLOURS, Section
from tbio.report.scored import ScoredCohort

_MAX_FEATURES = 1000
_CELLS_PER_BLOCK = 1 << 21
_MAX_LEGEND_ENTRIES = 20
_MARKERS = "o^s"


def build_quality_section(scored: ScoredCohort, classes: NDArray[Any]) -> Section:
    cohort = scored.cohort
    text = (
        "Totals and missing values are those of the input. The principal components are of the "
        f"{min(_MAX_FEATURES, len(cohort.features)):,} most variable features on the log scale"
        f"{', before batch correction' * (cohort.uncorrected_values is not None)}. Look for "
        "outliers, and for groups that differ in a technical statistic. No sample was left out "
        "on account of this figure."
    )
    draw = partial(_plot_sample_quality, scored, classes)
    return Section("Sample quality", [text], ("sample_quality", draw))


def compute_leading_components(values: NDArray[Any]) -> tuple[Floats, Floats]:
    """Return two principal components of the most variable columns, and their variance fractions.

    A missing value takes its column's mean.
    """
    block_count = values.size // _CELLS_PER_BLOCK + 1
    blocks = np.array_split(values, min(block_count, values.shape[1]), axis=1)
    squares = np.concatenate([np.square(_center_columns(block)).sum(0) for block in blocks])
    x = _center_columns(values[:, np.argsort(-squares, kind="stable")[:_MAX_FEATURES]])
    left, singular_values, _ = randomized_svd(x, 2, n_iter=10, random_state=0)
    padding = 0, 2 - len(singular_values)
    fractions = singular_values**2 / (np.square(x).sum() or 1)
    return np.pad(left * singular_values, ((0, 0), padding)), np.pad(fractions, padding)


def _center_columns(values: NDArray[Any]) -> Floats:
    means = np.nansum(values, 0, dtype=float) / (~np.isnan(values)).sum(0).clip(min=1)
    return np.asarray(np.nan_to_num(values - means, copy=False))


def _plot_sample_quality(scored: ScoredCohort, classes: NDArray[Any]) -> Figure:
    """Plot a row of panels coloured by outcome and, if there are batches, one by batch."""
    cohort, is_used = scored.cohort, scored.row_of_sample >= 0
    values = cohort.values if cohort.uncorrected_values is None else cohort.uncorrected_values
    rows, sample_rows = np.unique(cohort.row_of_sample[is_used], return_inverse=True)
    values = values if len(rows) == len(values) else values[rows]
    components, fractions = compute_leading_components(values)
    statistics = cohort.technical_statistics[is_used]
    totals = np.sinh(statistics[:, 0]) * len(cohort.measured)
    points = np.c_[totals, 100 * statistics[:, 3], components[sample_rows]]
    codes, names = group_rows(scored.outcome, classes)
    groupings = {"Outcome": (codes[scored.row_of_sample[is_used]], names)}
    if cohort.batches is not None:
        codes, batches = pd.factorize(cohort.batches.iloc[cohort.row_of_sample[is_used]], sort=True)
        groupings["Batch"] = codes, batches.tolist()
    entry_counts = [min(len(names), _MAX_LEGEND_ENTRIES) for _, names in groupings.values()]
    heights = [max(2.2, 0.5 + 0.15 * count) for count in entry_counts]
    figure, all_panels = create_panels(sum(heights), 3 * len(heights), 3, height_ratios=heights)
    for (title, grouping), panels in zip(groupings.items(), batched(all_panels, 3), strict=True):
        _draw_panels(panels, points, title, *grouping)
        panels[2].set(xlabel=f"PC 1 ({fractions[0]:.0%})", ylabel=f"PC 2 ({fractions[1]:.0%})")
    return figure


def _draw_panels(
    panels: tuple[Axes, ...], points: Floats, title: str, codes: NDArray[np.intp], names: list[str]
) -> None:
    """Draw ``points[samples, 4]``: the total, the missing percentage and two components."""
    positions = codes.argsort(kind="stable").argsort()
    styles = cycle(product(_MARKERS, COLOURS))
    for (code, name), (marker, colour) in zip(enumerate(names), styles, strict=False):
        if (mask := codes == code).any():
            total, missing, *components = points[mask].T
            pairs = (positions[mask], total), (positions[mask], missing), components
            for axes, (x, y) in zip(panels, pairs, strict=True):
                (line,) = axes.plot(x, y, marker, color=colour, ms=3.2, mew=0, alpha=0.8)
                line.set(label=truncate_label(name, 20), rasterized=len(points) > MAX_VECTOR_POINTS)
    top, xlabel = max(1.1 * points[:, 1].max(), 1), f"Samples by {title.lower()}"
    panels[0].set(xlabel=xlabel, xticks=[], ylabel="Total")
    panels[0].ticklabel_format(axis="y", useOffset=False, scilimits=(-3, 5))
    panels[1].set(xlabel=xlabel, xticks=[], ylabel="Missing or zero (%)", ylim=(-0.04 * top, top))
    for axis in (*(axes.yaxis for axes in panels), panels[2].xaxis):
        axis.set_major_locator(MaxNLocator(3))
    if len(names) <= _MAX_LEGEND_ENTRIES:
        anchor: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
        panels[2].legend(title=title, fontsize=7, handletextpad=0, labelspacing=0.3, **anchor)
