"""The layout and the elements that figures share. A figure is at most 7 inches wide."""

from collections.abc import Iterable, Mapping, Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from numpy.typing import ArrayLike
from sklearn.metrics import roc_curve

from tbio.evaluation.predictions import FoldPredictions
from tbio.report.page import COLOURS

FIGURE_WIDTH = 7.0
DOTTED: dict[str, Any] = {"color": "#777777", "ls": ":", "lw": 1}
DASHED: dict[str, Any] = DOTTED | {"ls": "--"}
MAX_VECTOR_POINTS = 2000
_MAX_LABEL_LENGTH = 36
_MAX_LEGEND_COLUMNS = 5
_ROW_HEIGHT, _MIN_ROWS = 0.17, 3


def create_panels(
    height: float, count: int = 1, max_columns: int = 3, width: float = FIGURE_WIDTH, **options: Any
) -> tuple[Figure, list[Axes]]:
    """Return a figure and its ``count`` panels, in rows. ``options`` go to `Figure.subplots`."""
    figure, column_count = Figure(figsize=(width, height)), min(count, max_columns)
    figure.subplots(ceil(count / column_count), column_count, **options)
    for axes in figure.axes[count:]:
        axes.remove()
    for axes in figure.axes[-column_count:]:
        axes.tick_params(labelbottom=True)
    return figure, figure.axes


def compute_height(row_count: int, margin: float = 0.7) -> float:
    """Return the height, in inches, of a figure with ``row_count`` labelled rows."""
    return margin + _ROW_HEIGHT * max(row_count, _MIN_ROWS)


def add_legend(figure: Figure, handles: Sequence[Any], side: str = "lower") -> None:
    """Add one legend for all panels, on the ``"lower"`` or ``"upper"`` side."""
    location: Any = f"outside {side} center"
    figure.legend(handles=handles, loc=location, ncols=min(len(handles), _MAX_LEGEND_COLUMNS))


def move_legend(figure: Figure, side: str = "lower") -> None:
    """Replace the panels' legends, which are all alike, by one for the figure."""
    for axes in figure.axes:
        axes.legend().remove()
    add_legend(figure, axes.get_legend_handles_labels()[0], side)


def set_log_axis(axes: Axes, multiples: Sequence[float] = (1,)) -> None:
    """Make the x-axis logarithmic, with ticks at ``multiples`` of each power of ten."""
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=multiples))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.minorticks_off()  # Minor ticks would double the rendering time.


def set_row_labels(axes: Axes, labels: Iterable[str], max_length: int = _MAX_LABEL_LENGTH) -> None:
    """Label the rows 0, 1, ... from the top."""
    texts = [truncate_label(label, max_length) for label in labels]
    axes.tick_params(axis="y", left=False, length=0, labelsize=7.5)
    axes.set_yticks(range(len(texts)), texts)
    axes.set_ylim(len(texts) - 0.5, -0.5)
    # A fixed label position stops Matplotlib from measuring every tick label at each draw.
    axes.yaxis.set_label_coords(0, 0.5)


def truncate_label(label: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def assign_colours[Key](keys: Iterable[Key]) -> dict[Key, str]:
    """Return a colour for each of the distinct ``keys``."""
    return {key: COLOURS[index % len(COLOURS)] for index, key in enumerate(keys)}


def draw_intervals(axes: Axes, rows: ArrayLike, colours: Sequence[str]) -> None:
    """Draw a point and an interval for each of ``rows[n, 3]``: estimate, low and high."""
    values, low, high = np.asarray(rows, float).T
    axes.hlines(range(len(values)), low, high, colours, lw=1.2)
    axes.scatter(values, range(len(values)), c=colours, s=14, zorder=3)


def draw_roc_curve(axes: Axes, name: str, predictions: FoldPredictions, positive: int = 1) -> None:
    """Average the folds' curves vertically, so that the area is the mean of their areas."""
    grid, rates = np.linspace(0, 1, 1001), []
    for group in predictions.ranking_groups:
        truth = (predictions.y[group] == positive).numpy()
        if truth.any() and not truth.all():
            curve = roc_curve(truth, predictions.scores[group, positive].numpy())
            rates.append(np.interp(grid, *curve[:2]))
    x, y = np.r_[0, grid], np.r_[0, np.mean(rates, axis=0)]
    axes.plot(x, y, label=f"{truncate_label(name)}: {np.trapezoid(y, x):.2f}")


def label_roc_axes(axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **DOTTED)
    axes.set(xlabel="1 - specificity", ylabel="Sensitivity", aspect="equal")
    axes.legend(loc="lower right", title="AUROC")


def plot_paired_bars(labels: Sequence[str], panels: Mapping[str, ArrayLike]) -> Figure:
    """Plot two bar panels, keyed by axis label, with a row for each of ``labels``."""
    figure, (left, right) = create_panels(compute_height(len(labels)), 2)
    for axes, title, colour in zip((left, right), panels, COLOURS[::2], strict=False):
        axes.barh(range(len(labels)), panels[title], color=colour, height=0.75)
        axes.set_xlabel(title)
    set_row_labels(left, labels)
    right.set(ylim=left.get_ylim(), yticks=[])
    return figure
