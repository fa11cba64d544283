"""One self-contained HTML page, and the figure files beside it, for any study."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.rcsetup import cycler

from tbio import __version__
from tbio.execution.processes import can_fork, map_in_processes

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")
STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "axes.titley": 1,  # An automatic position measures the axes at each draw.
    "figure.constrained_layout.use": True,
    "figure.labelsize": "medium",
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tbio",
    "text.hinting": "no_hinting",
    "text.parse_math": False,  # A class name may hold dollar signs.
}
_PNG_OPTIONS: dict[str, Any] = {"dpi": 300, "pil_kwargs": {"compress_level": 3}}
_NO_METADATA = dict.fromkeys(("Date", "Creator", "Type", "Format"))
_LIBRARIES = ("torch", "numpy", "pandas", "scikit-learn")
_HEADINGS = {
    "own_terms": "Its own terms",
    "neighbor_terms": "Its neighbours' terms",
    "known_neighbors": "Known neighbours",
    "expected_at_like_degree": "Expected for degree-matched genes",
    "best_other": "Best other rank",
    "p_value": "p-value",
    "q_value": "q-value",
    "cramers_v": "Cramér's V",
}
_ACRONYMS = re.compile(r"\b(auroc|auprc|auc|fdr|mcc|rmse|mae)\b")


@dataclass(frozen=True)
class Section:
    """A heading, then text, a figure saved under ``figure``'s name, a table and a list.

    Empty paragraphs are omitted. A section with ``is_appendix`` follows all others.
    """

    heading: str
    text: Sequence[str] = ()
    figure: tuple[str, Callable[[], Figure]] | None = None
    table: pd.DataFrame | None = None
    items: Sequence[str] = ()
    is_appendix: bool = False


@dataclass(frozen=True)
class ReportFragment:
    """The contribution of one analysis to a run's page, tables and summary."""

    verdict: Sequence[str] = ()
    caveats: Sequence[str] = ()
    sections: Sequence[Section] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    summary: Mapping[str, object] = field(default_factory=dict)


def write_page(
    directory: Path, sections: list[Section], workers: int = 1, **header: str | list[str]
) -> None:
    """Write ``report.html``, and ``figures/`` in up to ``workers`` processes. Text is escaped.

    ``header`` holds the ``title``, and the sentences of the ``verdict`` and of the ``caveats``.
    """
    figures = dict(section.figure for section in sections if section.figure)
    job = _save_figure, [*figures.values()], [directory / "figures" / name for name in figures]
    # `Runtime.map` would fall back to threads, which would share Matplotlib's global rcParams.
    workers = min(workers, len(figures)) if can_fork() else 1
    with map_in_processes(workers, *job) if workers > 1 else nullcontext(map(*job)) as results:
        images = dict(zip(figures, results, strict=True))
    versions = [f"tbio {__version__}", f"Python {python_version()}"]
    versions += [f"{name} {version(name)}" for name in _LIBRARIES]
    templates = Environment(loader=PackageLoader("tbio.report", "."), autoescape=True)
    templates.filters |= {"cell": _format_cell, "heading": _format_heading}
    template = templates.get_template("page.html")
    html = template.render(header, sections=sections, images=images, versions=versions)
    (directory / "report.html").write_text(html, encoding="utf-8")


def _save_figure(draw: Callable[[], Figure], stem: Path) -> str:
    """Save as SVG and PNG, and return the SVG in base 64."""
    stem.parent.mkdir(exist_ok=True)
    # Figure.savefig would draw an extra time for each file.
    with mpl.rc_context(STYLE), ThreadPoolExecutor(1) as executor:
        figure = draw()
        figure.set_dpi(_PNG_OPTIONS["dpi"])
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        pixels = np.asarray(canvas.buffer_rgba())
        png = executor.submit(imsave, stem.with_suffix(".png"), pixels, **_PNG_OPTIONS)
        figure.set_layout_engine("none")
        FigureCanvasSVG(figure).print_svg(stem.with_suffix(".svg"), metadata=_NO_METADATA)
        png.result()
    return base64.b64encode(stem.with_suffix(".svg").read_bytes()).decode()


def _format_cell(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return ""
    return f"{value:.1e}" if 0 < abs(value) < 0.001 else f"{value:.3f}"


def _format_heading(name: object) -> str:
    """Return a column name as words: ``fold_enrichment`` becomes ``Fold enrichment``.

    A name that does not start with a lower-case word, such as a class or a gene, is unchanged.
    """
    text = str(name)
    if text in _HEADINGS or not re.match(r"[a-z]{2,}($| )|[a-z][a-z\d]*_", text):
        return _HEADINGS.get(text, text)
    text = _ACRONYMS.sub(lambda match: match[0].upper(), text.replace("_", " "))
    return text[0].upper() + text[1:]
