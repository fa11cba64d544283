"""The one path from a study or its result to `tbio.report`, which is the layer above."""

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def load_report_module(name: str) -> Any:
    """Import ``tbio.report.<name>`` on first use, so that a study alone loads no Matplotlib."""
    return import_module(f"tbio.report.{name}")


def plot_result(plot_name: str, result: object, ax: "Axes | None") -> "Axes":
    """Call ``draw_<plot_name>`` of `tbio.report.axes` on ``ax``, or on a new figure."""
    module = load_report_module("axes")
    return cast("Axes", module.plot_result(getattr(module, f"draw_{plot_name}"), result, ax))


class Reportable:
    """A result that has a report, whose verdict a notebook displays."""

    # The name of the module of `tbio.report` that builds the report.
    study: ClassVar[str]

    notes: list[str]
    caveats: list[str]
    title: str | None = None

    def to_summary(self) -> dict[str, Any]:
        """Return the result's own fields of ``summary.json``."""
        return {}

    def write_report(self, directory: str | PathLike[str], *, overwrite: bool = False) -> Path:
        """Write a run directory as `tbio.write_report` does, and return the report's path."""
        path: Path = load_report_module("writer").write_report(self, directory, overwrite=overwrite)
        return path

    def _repr_html_(self) -> str:
        return str(load_report_module("writer").format_verdict_html(self))


class PredictionPlots:
    """The plots of a result that holds a signature's held-out predictions.

    Each method draws on ``ax``, or on a new figure, and returns the axes. It raises `InputError`
    if the outcome has no such curve.
    """

    def plot_roc(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the held-out ROC curve of the positive class, or of each class against the rest."""
        return plot_result("roc", self, ax)

    def plot_calibration(self, ax: "Axes | None" = None) -> "Axes":
        """Plot observed against predicted risks or, for a continuous outcome, values."""
        return plot_result("calibration", self, ax)

    def plot_decision_curve(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the net benefit by risk threshold, for classes or survival."""
        return plot_result("decision_curve", self, ax)
