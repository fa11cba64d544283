"""A model's held-out metrics and verdict, from the summary of its run."""

import html
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.execution.run_directory import SUMMARY_FILE
from tbio.serve.messages import remove_option_advice

_BASELINES = {
    "majority": "Majority class",
    "random": "Random signatures",
    "length": "Length alone",
    "length_gc": "Length and GC content",
}


@dataclass(frozen=True)
class ModelSummary:
    """A table of held-out figures and the run's verdict; empty for a model saved on its own."""

    headings: list[str] = field(default_factory=list)
    rows: dict[str, list[str]] = field(default_factory=dict)
    verdict: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    title: str | None = None
    sequence_count: int | None = None


def read_model_summary(model_directory: Path) -> ModelSummary:
    directory = model_directory.resolve()
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = json.loads((directory.parent / SUMMARY_FILE).read_bytes())
        # A model that was merely saved inside a run's directory is not described by its summary.
        if directory.name == "model":
            names = [name for name in METRIC_NAMES if name in summary["held_out"]]
            intervals = [summary["held_out_interval"][name] for name in names]
            rows = {
                "Held out": [f"{summary['held_out'][name]:.2f}" for name in names],
                "95% interval": [f"{low:.2f} to {high:.2f}" for low, high in intervals],
            }
            for key, label in _BASELINES.items():
                if key in summary["baselines"]:
                    rows[label] = [f"{summary['baselines'][key][name]:.2f}" for name in names]
            headings = [METRIC_NAMES[name] for name in names]
            verdict, caveats = (
                list(map(remove_option_advice, summary[key])) for key in ("verdict", "caveats")
            )
            title = _read_report_title(directory.parent / "report.html")
            return ModelSummary(headings, rows, verdict, caveats, title, summary.get("n_sequences"))
    return ModelSummary()


def _read_report_title(path: Path) -> str | None:
    """The title names the run's outcome and its input file, without the directory."""
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    match = re.search("<title>([^<]*)</title>", text)
    return html.unescape(match[1]) if match else None
