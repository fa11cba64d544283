"""Tables of metrics."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from tbio.evaluation.intervals import Intervals
from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.report.verdict import format_interval
from tbio.studies.result import Metrics, StudyResult

MetricsWithIntervals = tuple[Metrics, Intervals]
MetricRows = Mapping[str, Metrics | MetricsWithIntervals]

_CALIBRATION_NAMES = {"brier": "Brier", "calibration_slope": "Calibration slope"}


def build_metrics_table(
    rows: MetricRows, headings: Mapping[str, str] = METRIC_NAMES
) -> pd.DataFrame:
    """Return a row for each name that has metrics, followed by a row of any intervals.

    A metric gets a column if any row has it.
    """
    lines: list[dict[str, object]] = []
    for name, row in rows.items():
        metrics, intervals = row if isinstance(row, tuple) else (row, {})
        texts = {key: format_interval(*bounds) for key, bounds in intervals.items()}
        lines += [{"": name, **metrics}, {"": "95% interval", **texts}]
    headings = {"": "", **headings, **_CALIBRATION_NAMES}
    table = pd.DataFrame([line for line in lines if len(line) > 1])
    return table.filter([*headings]).rename(columns=headings)


def build_protocol_table(result: StudyResult, labels: Mapping[str, str]) -> pd.DataFrame:
    """Return a row for each key of ``labels``: ``held_out``, a baseline, or ``published``."""
    protocols = {"held_out": (result.held_out, result.held_out_interval)}
    rows: MetricRows = {**protocols, **result.baselines, "published": result.published_protocol}
    return build_metrics_table({label: rows[key] for key, label in labels.items()})


def describe_metrics(classes: NDArray[Any]) -> str:
    if len(classes) == 2:
        return f"Sensitivity and AUPRC are for '{classes[1]}'."
    return "AUROC, AUPRC, sensitivity and specificity are one-versus-rest means over the classes."
