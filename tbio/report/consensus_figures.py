"""The consensus study's figures."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.figure import Figure

from tbio.report import figures
from tbio.report.axes import draw_cohorts
from tbio.report.figures import FIGURE_WIDTH, create_panels, set_row_labels, truncate_label
from tbio.report.page import COLOURS
from tbio.studies.consensus.study import ConsensusResult

_MAX_LABELS = 45
_MAX_GENES = 60


def plot_cohorts(result: ConsensusResult, labels: Mapping[str, str]) -> Figure:
    figure, (axes,) = create_panels(figures.compute_height(len(result.performance), margin=1.0))
    draw_cohorts(axes, result, labels)
    figures.move_legend(figure, "upper")
    return figure


def plot_overlaps(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot square tables of overlaps as adjacent heat maps with one colour scale."""
    figure, panels = create_panels(4.2, len(tables), width=FIGURE_WIDTH if len(tables) > 1 else 5)
    off_diagonal = [table.mask(np.eye(len(table), dtype=bool)) for table in tables.values()]
    scale = PowerNorm(0.6, 0, max(1, *(table.fillna(0).to_numpy().max() for table in off_diagonal)))
    for axes, title, table in zip(panels, tables, off_diagonal, strict=True):
        image = axes.imshow(table, cmap="Blues", norm=scale, interpolation="none")
        axes.set(title=title, yticks=[], facecolor="#bbbbbb")
        _label_columns(axes, table.columns)
        if axes is panels[0] and len(table) <= _MAX_LABELS:
            set_row_labels(axes, table.index)
        axes.tick_params(labelsize=min(7.5, 170 / len(table)))
    figure.colorbar(image, ax=panels, label="Shared genes", shrink=0.5)
    return figure


def plot_membership(genes: "pd.Series[str]", members: pd.DataFrame, column: str) -> Figure:
    """Plot the first ``genes`` by the values of ``column``, filled where ``members`` pairs them."""
    counts = pd.crosstab(members["gene"], members[column])
    counts = counts.reindex(genes.head(_MAX_GENES), fill_value=0)
    label_length = max(len(truncate_label(name)) for name in counts.columns)
    height = 0.4 + 0.06 * label_length + 0.14 * max(len(counts), 4)
    figure, (axes,) = create_panels(height, width=min(FIGURE_WIDTH, 2.2 + 0.25 * counts.shape[1]))
    x, y = (np.arange(size + 1) - 0.5 for size in counts.shape[::-1])
    colours = ListedColormap(["#f0f0f0", COLOURS[0]])
    axes.pcolormesh(x, y, counts, cmap=colours, vmin=0, vmax=1, ec="white", lw=0.5)
    axes.spines[:].set_visible(False)
    set_row_labels(axes, counts.index)
    _label_columns(axes, counts.columns)
    return figure


def _label_columns(axes: Axes, labels: pd.Index) -> None:
    texts = [*map(truncate_label, labels)] if len(labels) <= _MAX_LABELS else []
    axes.set_xticks(range(len(texts)), texts, fontsize=7.5, rotation=90)
    axes.tick_params(axis="x", length=0)
