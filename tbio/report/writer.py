"""The one writer of a study's outputs: tables, predictor, figures, page and summary."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, cast

from tbio import __version__
from tbio.errors import InputError
from tbio.execution.run_directory import FORMAT_VERSION, open_run_directory, write_summary
from tbio.execution.runtime import Runtime
from tbio.io.delimited import FilePath
from tbio.io.tables import write_tables
from tbio.predictor.storage import Predictor, save_predictor
from tbio.report.page import ReportFragment, Section, write_page
from tbio.studies.presentation import Reportable, load_report_module


@dataclass(frozen=True)
class Report:
    """The content that a study's ``build_report`` derives from its result."""

    default_title: str
    fragments: Sequence[ReportFragment]
    methods: Sequence[str]
    predictor: Predictor | None = None

    @property
    def tables(self) -> dict[str, Any]:
        return {name: table for part in self.fragments for name, table in part.tables.items()}


def build_report(result: Reportable) -> Report:
    """Return the report of ``result``, from the module of this package named after its study."""
    return cast(Report, load_report_module(result.study).build_report(result))


def format_verdict_html(result: Reportable) -> str:
    """Return the title, verdict and caveats of ``result`` as HTML, with all text escaped."""
    report = build_report(result)
    verdict, caveats = _collect_findings(result, report)
    parts = [f"<p><strong>{escape(result.title or report.default_title)}</strong></p>"]
    parts += [f"<p>{escape(sentence)}</p>" for sentence in verdict]
    parts += [f"<p><em>Caveat:</em> {escape(sentence)}</p>" for sentence in caveats]
    # These classes stop MathJax from typesetting the text between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _collect_findings(result: Reportable, report: Report) -> tuple[list[str], list[str]]:
    """Return the sentences of the verdict, and the caveats."""
    verdict = [sentence for part in report.fragments for sentence in part.verdict if sentence]
    caveats = [sentence for part in report.fragments for sentence in part.caveats]
    return verdict, list(dict.fromkeys([*result.caveats, *caveats]))


def write_outputs(
    result: Reportable, report: Report, directory: Path, runtime: Runtime | None = None
) -> dict[str, Any]:
    """Write all outputs but ``summary.json`` into ``directory``, and return the summary."""
    fragments = report.fragments
    write_tables(report.tables, directory)
    if report.predictor is not None:
        save_predictor(report.predictor, directory / "model")
    verdict, caveats = _collect_findings(result, report)
    sections = [section for part in fragments for section in part.sections]
    sections += [Section("Methods", report.methods), Section("Inputs", items=result.notes)]
    title = result.title or report.default_title
    # A memory budget does not account for the processes that draw the figures.
    workers = runtime.to_host().workers if runtime and not runtime.memory_budget else 1
    write_page(directory, sections, workers, title=title, verdict=verdict, caveats=caveats)
    return {
        "format": FORMAT_VERSION,
        "tbio": __version__,
        **result.to_summary(),
        **{key: value for part in fragments for key, value in part.summary.items()},
        "verdict": verdict,
        "caveats": caveats,
    }


def require_no_model(directory: Path) -> None:
    """Reject a run directory with a model, for a report that only describes that model."""
    if (directory / "model").is_dir():
        raise InputError(
            f"{directory} holds a model, whose results would be lost. Choose another directory."
        )


def write_report(result: Reportable, directory: FilePath, *, overwrite: bool = False) -> Path:
    """Write a study's tables, predictor, figures, summary and HTML report.

    Parameters
    ----------
    result : StudyResult
        The result of any study.
    directory : str or path
        The run directory, which is created if necessary.
    overwrite : bool, default=False
        Replace a run that ``directory`` already holds.

    Returns
    -------
    pathlib.Path
        The path of ``report.html``.

    Examples
    --------
    >>> import tempfile, tbio
    >>> result = tbio.find_signature(*tbio.load_golub(), max_features=5, random_draws=5)
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     tbio.write_report(result, directory).name
    'report.html'
    """
    directory, report = Path(directory).expanduser(), build_report(result)
    if result.study in ("validate", "explanation"):
        require_no_model(directory)
    with open_run_directory(directory, tuple(report.tables), overwrite=overwrite) as staging:
        write_summary(write_outputs(result, report, staging), staging)
    return directory / "report.html"
